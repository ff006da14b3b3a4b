"""Gathers the stored results into a candidate for publishing, and runs the guards on it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

from conv_assets.audiences.withdrawal import lists_users
from conv_assets.features import profiles
from conv_assets.features.stage import SETTINGS
from conv_assets.project import Project
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact
from conv_assets.publishing import feed, refresh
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
from conv_assets.stages.frozen import is_frozen

GUARDS = {
    "input_has_no_error": "`conv-assets check` finds no error in the input.",
    "feed_is_fresh": "The logs reach the day of the run, which is no earlier than that of the run in service.",
    "feed_is_whole": "No table has shrunk much, or lost its opt-outs or consent, since the run in service.",
    "models_hold_up": "No model is clearly worse than the one in service, on rows that neither learned from. "
    "In a refresh, the models are not too old.",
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


def _judge_volume(project: Project, logs: feed.Feed, as_of: int, served: Run) -> Verdict:
    """Compare the feed with that of the run in service, and with the standard that refreshes have passed on."""
    verdict = feed.judge_volume(project, logs, as_of, served)
    standard = served.standard
    if not verdict.passed or standard["number"] == served.number:
        return verdict
    return feed.judge_volume(project, logs, as_of, replace(served, number=standard["number"], facts=standard))


def _judge_new_models(project: Project, artifacts: dict[str, Artifact], served: Run) -> Verdict:
    """Compare the new models with those in service, on all the days since those were trained."""
    if lost := damaged_models(project, served):
        return Verdict(True, f"Not compared, since {abridged(lost)} of run {served.number} is damaged.")
    return judge_models(
        project, artifacts, replace(served, facts={**served.facts, "as_of": served.trained_as_of})
    )


def _run_guards(
    project: Project,
    artifacts: dict[str, Artifact],
    facts: dict[str, Any],
    served: Run | None,
    scheduled_for: date | None,
) -> dict[str, Verdict]:
    """Return the verdict of each of the `GUARDS`. `facts` are the candidate's."""
    logs, as_of, is_refresh = facts["feed"], facts["as_of"], facts.get("refresh")
    verdicts = dict.fromkeys(GUARDS, Verdict(True, "Nothing is in service to compare with."))
    if served:
        # Files may come less often than refreshes do, so only a training needs logs that reach its scheduled day.
        due = None if is_refresh else scheduled_for
        verdicts["feed_is_fresh"] = feed.judge_age(project, logs, as_of, served, due)
        verdicts["feed_is_whole"] = _judge_volume(project, logs, as_of, served)
        if is_refresh:
            verdicts["models_hold_up"] = refresh.judge_model_age(project, as_of, served)
        else:
            verdicts["models_hold_up"] = _judge_new_models(project, artifacts, served)
    verdicts["input_has_no_error"] = feed.judge_input(project)
    return verdicts


Gathered = tuple[dict[str, Artifact], dict[str, Any]]
"""A candidate's artifacts by name, and those of its facts that depend on the kind of run."""


def _targets(project: Project, keys: Collection[str]) -> dict[str, str]:
    """Return, by key, what the models of these campaigns are being trained to predict."""
    campaigns = read_roster(project).active
    return {
        campaign.key: refresh.target_of(project, campaign) for campaign in campaigns if campaign.key in keys
    }


def _gather_full_run(project: Project) -> Gathered:
    roster = read_roster(project)
    return gather(project.store, roster, roster.campaigns), {"targets": _targets(project, roster.campaigns)}


def _gather_backfill(project: Project, keys: Collection[str], served: Run | None) -> Gathered:
    served = require_basis_in_service(project.store, served)
    facts: dict[str, Any] = {}
    if "targets" in served.facts:
        facts["targets"] = served.facts["targets"] | _targets(project, keys)
    trained = []
    if "trained_as_of" in served.facts:  # The profiles in service are those of a refresh.
        facts["trained_as_of"] = served.trained_as_of
        facts["waiting"] = {key: reason for key, reason in served.waiting.items() if key not in keys}
        trained = [
            name
            for name, served_id in served.ids.items()
            if is_frozen(name) and (stored := project.store.find(name)) and stored.id == served_id
        ]
    left_alone = {*served.withheld_keys, *served.waiting}.difference(keys)
    return gather(project.store, read_roster(project), keys, left_alone, trained), facts


def _gather_refresh(project: Project) -> Gathered:
    served, roster = refresh.run_to_refresh(project), read_roster(project)
    refresh.require_data_still_shared(project, served)
    waiting = refresh.waiting_campaigns(project, served)
    store = refresh.refreshing(project, served, waiting).store
    artifacts = gather(store, roster, roster.campaigns, waiting, set(filter(is_frozen, served.artifacts)))
    facts = {"refresh": True, "trained_as_of": served.trained_as_of, "targets": served.facts["targets"]}
    return artifacts, facts | {"waiting": waiting}


def _has_refreshed_profiles(project: Project) -> bool:
    """Return whether the stored profiles are a refresh's, and the stored models older than they."""
    stored_profiles, fit = map(project.store.find, (profiles.NAME, graph.pooled_fit.name))
    return bool(stored_profiles and fit and profiles.is_refreshed_for(stored_profiles, fit))


@dataclass(frozen=True)
class Candidate:
    """A consistent set of stored results that may be published, and what the guards say of it.

    Attributes:
        artifacts: The results, by name. All are of one as-of day, but for the models of a refresh.
        facts: What the run will record: see `Run`. It has `leaks` once they are screened.
        verdicts: The result of each of the `GUARDS`.
        served: The run in service, unless it was made from an example that the input has replaced.
    """

    artifacts: dict[str, Artifact]
    facts: dict[str, Any]
    verdicts: dict[str, Verdict]
    served: Run | None

    @staticmethod
    def review(
        project: Project,
        backfill: Collection[str] | None = None,
        scheduled_for: date | None = None,
        is_refresh: bool = False,
    ) -> "Candidate":
        """Gather the stored results and run the guards. A guard that fails raises nothing here.

        Args:
            project: The project whose store holds the results.
            backfill: The keys of the only campaigns that may change, or None for a full run.
            scheduled_for: The day of a scheduled run, which the logs must reach.
            is_refresh: Whether the stored lists are to go out with the models in service. That also holds if they
                were materialized by hand on the profiles of a refresh.

        Raises:
            Blocked: The stored results are incomplete, or do not belong together.
        """
        as_of = read_roster(project).as_of
        served = History.read(project).in_service
        if served and not feed.continues(project, served):
            require_no_own_results(project)
            if is_refresh:
                raise Blocked("The models in service were trained on other input. Do `conv-assets run`.")
            served = None
        if backfill is not None:
            project = backfilling(project, backfill)
            artifacts, facts = _gather_backfill(project, backfill, served)
        elif is_refresh or _has_refreshed_profiles(project):
            artifacts, facts = _gather_refresh(project)
        else:
            artifacts, facts = _gather_full_run(project)
        if served and "refresh" not in facts:
            _require_settings_applied(project, artifacts, served)
        facts |= {"as_of": as_of, "backfill": backfill and sorted(backfill)}
        facts["feed"] = feed.describe_feed(project, as_of)
        return Candidate(
            artifacts, facts, _run_guards(project, artifacts, facts, served, scheduled_for), served
        )

    @property
    def is_refresh(self) -> bool:
        """Whether its models are those in service."""
        return self.facts.get("refresh", False)

    @property
    def ids(self) -> dict[str, str]:
        """Each artifact's id, by name."""
        return {name: artifact.id for name, artifact in self.artifacts.items()}

    def withholding_leaks(self, project: Project, force: bool) -> "Candidate":
        """Return the candidate without the new lists that have a likely leak. See `screen_for_leaks`."""
        drawn = self.facts["backfill"]
        if self.is_refresh:
            drawn = read_roster(project).campaigns.keys() - self.facts["waiting"].keys()
        screening = screen_for_leaks(project, self.artifacts, self.served, drawn, force, self.is_refresh)
        leaks = {key: notice.model_dump() for key, notice in screening.notices.items()}
        screened = replace(self, artifacts=screening.artifacts, facts=self.facts | {"leaks": leaks})
        if leaks and self.served and not screened.is_new:
            # The run in service has its own versions of these, which already describe the lists that went out.
            for name in (graph.report.name, graph.audience_overlap.name):
                if repair_artifact(project, self.served.artifacts[name]):
                    screened.artifacts[name] = self.served.artifacts[name]
        return screened

    def unless_unchanged(self, project: Project) -> "Candidate":
        """Return the results in service in place of a refresh's, if they have the same input, settings and lists.

        The ids can differ all the same. After a backfill, for one, a refresh builds on a roster with more campaigns.
        """
        served = self.served
        if not (served and self.is_refresh and self.is_new and served.as_of == self.facts["as_of"]):
            return self
        today = Run(served.number, self.facts | self._provenance(project), self.artifacts)
        if _substance(today) != _substance(served):
            return self
        return replace(self, artifacts={name: served.artifacts[name] for name in served.ids})

    def _provenance(self, project: Project) -> dict[str, Any]:
        if self.served and self.is_refresh:
            project = refresh.with_trained_settings(project, self.served)
        return provenance(project)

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
        facts = self.facts | self._provenance(project)
        if self.served and facts["backfill"]:
            facts["inputs"]["activity"] = self.served.facts["inputs"]["activity"]
            facts["settings"]["response"] = self.served.facts["settings"]["response"]
        is_between_trainings = facts["as_of"] > facts.get("trained_as_of", facts["as_of"])
        if self.served and is_between_trainings and "feed_is_whole" not in overridden:
            facts["standard"] = self.served.standard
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


def _substance(run: Run) -> object:
    """Return what two runs with the same models and as-of day must share to be the same to a user."""
    tables = {name: table["id"] for name, table in run.facts["inputs"].items()}
    lists = {name: artifact.digests for name, artifact in run.artifacts.items() if lists_users(artifact)}
    return tables, run.facts["settings"], run.leaks, lists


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
