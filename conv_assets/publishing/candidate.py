"""The stored results on their way into service, and what the guards say of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

from conv_assets.features import profiles
from conv_assets.features.stage import SETTINGS
from conv_assets.project import Project
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact
from conv_assets.publishing import feed
from conv_assets.publishing.backfill import backfilling, require_basis_in_service
from conv_assets.publishing.comparison import judge_models
from conv_assets.publishing.contents import Blocked, gather, some
from conv_assets.publishing.feed import Verdict
from conv_assets.publishing.history import History, Run
from conv_assets.publishing.provenance import provenance
from conv_assets.publishing.repair import damaged_models, mend
from conv_assets.publishing.withholding import screen_for_leaks
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import read_roster
from conv_assets.stages import graph

GUARDS = {
    "input_has_no_error": "`conv-assets check` finds no error in the input.",
    "feed_is_fresh": "The logs reach the day of the run, which is no earlier than that of the run in service.",
    "feed_is_whole": "No table has shrunk much, or lost its opt-outs or consent, since the run in service.",
    "models_hold_up": "No model is clearly worse than the one in service, on rows that neither learned from.",
}
"""What must hold for a run to be published, by the name of its asset check."""


def _sharing(project: Project, seeds: SeedSettings) -> dict[str, bool]:
    return {each.id: each.settings(seeds).share_data for each in read_roster(project).campaigns.values()}


def _require_applied(project: Project, found: dict[str, Artifact], served: Run) -> None:
    """Refuse to record settings, such as blocked terms, that the profiles in service were not built with."""
    if found[profiles.NAME].id != served.ids.get(profiles.NAME):
        return
    now = project.settings.features.model_dump(mode="json", include=set(SETTINGS))
    then = served.facts["settings"]
    changed = [f"features.{key}" for key, value in now.items() if then["features"].get(key, value) != value]
    if not served.artifacts[ROSTER].damaged_files():
        shared = _sharing(served.seen_from(project), SeedSettings(share_data=then["seeds"]["share_data"]))
        shares = _sharing(project, project.settings.seeds)
        changed += [f"share_data of {id_}" for id_ in shares if shared.get(id_) and not shares[id_]]
    if changed:
        raise Blocked(
            f"{some(changed)} changed since the profiles in service were built, and a backfill keeps those. "
            "Do `conv-assets run` for all campaigns."
        )


@dataclass(frozen=True)
class Candidate:
    """The stored results, found to be of one week, and what the guards say of them."""

    artifacts: dict[str, Artifact]
    facts: dict[str, Any]
    verdicts: dict[str, Verdict]
    served: Run | None
    """The run in service, unless it was made from another example."""

    @staticmethod
    def review(
        project: Project, backfill: Collection[str] | None = None, scheduled_for: date | None = None
    ) -> "Candidate":
        roster, served = read_roster(project), History.read(project).in_service
        if served and not feed.continues(project, served):
            require_no_own_results(project)
            served = None
        if backfill is not None:
            require_basis_in_service(project.store, served.ids if served else {})
            project = backfilling(project, backfill)
        if backfill is None:
            found = gather(project.store, roster, roster.campaigns)
        else:
            withheld = set(served.withheld_keys if served else ()).difference(backfill)
            found = gather(project.store, roster, backfill, withheld)
        if served:
            _require_applied(project, found, served)
        now = feed.describe_feed(project, roster.as_of)
        compared = [Verdict(True, "Nothing is in service to compare with.")] * (len(GUARDS) - 1)
        if served:
            lost = damaged_models(project, served)
            compared = [
                feed.judge_age(project, now, roster.as_of, served, scheduled_for),
                feed.judge_volume(project, now, roster.as_of, served),
                Verdict(True, f"Not compared, since {some(lost)} of run {served.number} is damaged.")
                if lost
                else judge_models(project, found, served),
            ]
        verdicts = dict(zip(GUARDS, [feed.judge_input(project), *compared], strict=True))
        facts = {"as_of": roster.as_of, "backfill": backfill and sorted(backfill), "feed": now}
        return Candidate(found, facts, verdicts, served)

    @property
    def ids(self) -> dict[str, str]:
        return {name: artifact.id for name, artifact in self.artifacts.items()}

    def withholding_leaks(self, project: Project, force: bool) -> "Candidate":
        """Return the candidate without the new lists that have a likely leak. See `screen_for_leaks`."""
        screening = screen_for_leaks(project, self.artifacts, self.served, self.facts["backfill"], force)
        leaks = {key: notice.model_dump() for key, notice in screening.notices.items()}
        screened = replace(self, artifacts=screening.artifacts, facts=self.facts | {"leaks": leaks})
        if leaks and self.served and not screened.is_new:
            # The run in service has its own versions of these, which already describe the lists that went out.
            for name in (graph.report.name, graph.audience_overlap.name):
                if mend(project, self.served.artifacts[name]):
                    screened.artifacts[name] = self.served.artifacts[name]
        return screened

    @property
    def is_new(self) -> bool:
        """Whether publishing it makes a new run, because its results or its overrides are not those in service."""
        if self.served is None or self.served.ids != self.ids:
            return True
        return self.facts.get("leaks", {}) != self.served.facts.get("leaks", {})

    def as_run(self, project: Project, number: int, overridden: list[str]) -> Run:
        """The record of a new run. A backfill's keeps what is said of whatever it did not build."""
        facts = self.facts | provenance(project)
        if self.served and facts["backfill"]:
            facts["inputs"]["activity"] = self.served.facts["inputs"]["activity"]
            facts["settings"]["response"] = self.served.facts["settings"]["response"]
        if any(notice["action"] == "forced" for notice in facts.get("leaks", {}).values()):
            overridden = [*overridden, "no_likely_leak"]
        facts |= {"published_at": datetime.now(UTC).isoformat(timespec="seconds"), "overridden": overridden}
        return Run(number, facts, self.artifacts)

    def renewing(self, served: Run) -> Run:
        """The run in service, which has these same results, with the stored copies of them.

        That replaces what was damaged and built again, and brings back those who have opted in again.
        """
        if all(served.artifacts.get(name) == artifact for name, artifact in self.artifacts.items()):
            return served
        return replace(served, artifacts={**served.artifacts, **self.artifacts}, screened=None, file=None)


def require_no_own_results(project: Project) -> None:
    """An example starts the history afresh, so it must not come where the user's own data was published."""
    runs = History.read(project).runs
    is_own = any(run.facts["feed"]["example"] is None for run in runs)
    if is_own or (not runs and project.output.exists("manifest.json") and not project.example()):
        raise Blocked(
            f"{project.output.url()} holds results of your own data, which an example would replace. "
            "Give the example a folder of its own with `--data`."
        )
