"""Gathers the stored results into a candidate for publishing, and runs the guards on it."""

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
from conv_assets.publishing.contents import Blocked, abridged, gather
from conv_assets.publishing.feed import Verdict
from conv_assets.publishing.history import History, Run
from conv_assets.publishing.provenance import provenance
from conv_assets.publishing.repair import damaged_models, repair_artifact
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


def _share_data_by_campaign(project: Project, seeds: SeedSettings) -> dict[str, bool]:
    return {
        campaign.id: campaign.settings(seeds).share_data
        for campaign in read_roster(project).campaigns.values()
    }


def _require_settings_applied(project: Project, artifacts: dict[str, Artifact], served: Run) -> None:
    """Refuse to record settings, such as blocked terms, that the profiles in service were not built with."""
    if artifacts[profiles.NAME].id != served.ids.get(profiles.NAME):
        return
    now = project.settings.features.model_dump(mode="json", include=set(SETTINGS))
    then = served.facts["settings"]
    changed = [f"features.{key}" for key, value in now.items() if then["features"].get(key, value) != value]
    if not served.artifacts[ROSTER].damaged_files():
        shared_then = _share_data_by_campaign(
            served.seen_from(project), SeedSettings(share_data=then["seeds"]["share_data"])
        )
        shares_now = _share_data_by_campaign(project, project.settings.seeds)
        changed += [
            f"share_data of {campaign_id}"
            for campaign_id in shares_now
            if shared_then.get(campaign_id) and not shares_now[campaign_id]
        ]
    if changed:
        raise Blocked(
            f"{abridged(changed)} changed since the profiles in service were built, and a backfill keeps those. "
            "Do `conv-assets run` for all campaigns."
        )


def _run_guards(
    project: Project,
    artifacts: dict[str, Artifact],
    logs: feed.Feed,
    as_of: int,
    served: Run | None,
    scheduled_for: date | None,
) -> dict[str, Verdict]:
    """Return the verdict of each of the `GUARDS`."""
    verdicts = dict.fromkeys(GUARDS, Verdict(True, "Nothing is in service to compare with."))
    if served:
        verdicts["feed_is_fresh"] = feed.judge_age(project, logs, as_of, served, scheduled_for)
        verdicts["feed_is_whole"] = feed.judge_volume(project, logs, as_of, served)
        if lost := damaged_models(project, served):
            reason = f"Not compared, since {abridged(lost)} of run {served.number} is damaged."
            verdicts["models_hold_up"] = Verdict(True, reason)
        else:
            verdicts["models_hold_up"] = judge_models(project, artifacts, served)
    verdicts["input_has_no_error"] = feed.judge_input(project)
    return verdicts


@dataclass(frozen=True)
class Candidate:
    """A consistent set of stored results that may be published, and what the guards say of it.

    Attributes:
        artifacts: The results, by name. All are of one as-of day.
        facts: What the run will record: `as_of`, `backfill`, `feed` and, once they are screened, `leaks`.
        verdicts: The result of each of the `GUARDS`.
        served: The run in service, unless it was made from an example that the input has replaced.
    """

    artifacts: dict[str, Artifact]
    facts: dict[str, Any]
    verdicts: dict[str, Verdict]
    served: Run | None

    @staticmethod
    def review(
        project: Project, backfill: Collection[str] | None = None, scheduled_for: date | None = None
    ) -> "Candidate":
        """Gather the stored results and run the guards. A guard that fails raises nothing here.

        Args:
            project: The project whose store holds the results.
            backfill: The keys of the only campaigns that may change, or None for a full run.
            scheduled_for: The day of a scheduled run, which the logs must reach.

        Raises:
            Blocked: The stored results are incomplete, or do not belong together.
        """
        roster = read_roster(project)
        served = History.read(project).in_service
        if served and not feed.continues(project, served):
            require_no_own_results(project)
            served = None
        if backfill is None:
            artifacts = gather(project.store, roster, roster.campaigns)
        else:
            require_basis_in_service(project.store, served.ids if served else {})
            project = backfilling(project, backfill)
            withheld = set(served.withheld_keys if served else ()).difference(backfill)
            artifacts = gather(project.store, roster, backfill, withheld)
        if served:
            _require_settings_applied(project, artifacts, served)
        logs = feed.describe_feed(project, roster.as_of)
        verdicts = _run_guards(project, artifacts, logs, roster.as_of, served, scheduled_for)
        facts = {"as_of": roster.as_of, "backfill": backfill and sorted(backfill), "feed": logs}
        return Candidate(artifacts, facts, verdicts, served)

    @property
    def ids(self) -> dict[str, str]:
        """Each artifact's id, by name."""
        return {name: artifact.id for name, artifact in self.artifacts.items()}

    def withholding_leaks(self, project: Project, force: bool) -> "Candidate":
        """Return the candidate without the new lists that have a likely leak. See `screen_for_leaks`."""
        screening = screen_for_leaks(project, self.artifacts, self.served, self.facts["backfill"], force)
        leaks = {key: notice.model_dump() for key, notice in screening.notices.items()}
        screened = replace(self, artifacts=screening.artifacts, facts=self.facts | {"leaks": leaks})
        if leaks and self.served and not screened.is_new:
            # The run in service has its own versions of these, which already describe the lists that went out.
            for name in (graph.report.name, graph.audience_overlap.name):
                if repair_artifact(project, self.served.artifacts[name]):
                    screened.artifacts[name] = self.served.artifacts[name]
        return screened

    @property
    def is_new(self) -> bool:
        """Whether publishing it makes a new run, because its results or its overrides are not those in service."""
        if self.served is None or self.served.ids != self.ids:
            return True
        return self.facts.get("leaks", {}) != self.served.facts.get("leaks", {})

    def as_run(self, project: Project, number: int, overridden: list[str]) -> Run:
        """Return the record of a new run. `overridden` names the guards that `force` has overridden.

        A backfill's record keeps what the run in service says of the input and settings that the backfill did not read.
        """
        facts = self.facts | provenance(project)
        if self.served and facts["backfill"]:
            facts["inputs"]["activity"] = self.served.facts["inputs"]["activity"]
            facts["settings"]["response"] = self.served.facts["settings"]["response"]
        if any(notice["action"] == "forced" for notice in facts.get("leaks", {}).values()):
            overridden = [*overridden, "no_likely_leak"]
        facts |= {"published_at": datetime.now(UTC).isoformat(timespec="seconds"), "overridden": overridden}
        return Run(number, facts, self.artifacts)

    def renewing(self, served: Run) -> Run:
        """Return the run in service, which has these same results, with the stored copies of them.

        That replaces what was damaged and built again, and brings back those who have opted in again.
        """
        if all(served.artifacts.get(name) == artifact for name, artifact in self.artifacts.items()):
            return served
        return replace(served, artifacts={**served.artifacts, **self.artifacts}, screened=None, file=None)


def require_no_own_results(project: Project) -> None:
    """Raise `Blocked` if the output folder holds results of the user's own data.

    An example starts the history afresh, so it must not be published there.
    """
    runs = History.read(project).runs
    is_own = any(run.facts["feed"]["example"] is None for run in runs)
    if is_own or (not runs and project.output.exists("manifest.json") and not project.example()):
        raise Blocked(
            f"{project.output.url()} holds results of your own data, which an example would replace. "
            "Give the example a folder of its own with `--data`."
        )
