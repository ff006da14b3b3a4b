"""A refresh's view of the project: the models and training settings in service, and today's input.

The store may hold newer models, of a run that failed, was blocked or was rolled back. A refresh never reads those. It
takes every frozen asset (see `stages.frozen`) from the run in service, and builds the others in the store as usual.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from conv_assets import __version__
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.overrides import audience_settings
from conv_assets.audiences.uplift.experiments import uplift_campaigns
from conv_assets.features.profiles import NAME as PROFILES
from conv_assets.features.profiles import ProfileFacts
from conv_assets.features.refreshing import TrainedFeatures
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.store import Artifact, Store
from conv_assets.project.tables import goals
from conv_assets.publishing.contents import PER_CAMPAIGN, SHARED, Blocked, abridged
from conv_assets.publishing.feed import Verdict
from conv_assets.publishing.history import History, Run
from conv_assets.publishing.repair import damaged_models
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import Campaign, read_roster
from conv_assets.stages import graph
from conv_assets.stages.frozen import FROZEN, is_frozen

_TRAINING_TABLES = ("features", "seeds", "models", "response")
"""The tables of `settings.toml` that a refresh takes from the run in service."""
_APPLIED_WITHOUT_TRAINING = {"features.taxonomy", "seeds.repeat", "seeds.share_data"}
"""The keys in those tables that describe the input, or say who may be listed or learned from."""
_LIST_RULES = ("only", "holdout_share", "destinations")
"""The keys of `[audience]` that say who may be on a list, or where it may go."""
_HOW_TO_TRAIN = "Do `conv-assets run`."


def run_to_refresh(project: Project) -> Run:
    """Return the run in service. Raises `Blocked` if there is none, or if its models may not draw new lists."""
    if (run := History.read(project).in_service) is None:
        raise Blocked(f"There are no models in service to refresh with. {_HOW_TO_TRAIN}")
    # Another release may encode profiles otherwise than the weights expect. One that knew no refresh did not record
    # the `targets` either, which say what each model predicts.
    if "targets" not in run.facts or run.facts["versions"]["conv-assets"] != __version__:
        raise Blocked(
            "The models in service were trained by another release of conv-assets. Do `conv-assets run` once, and "
            "refresh from then on."
        )
    if lost := [
        name for name in (PROFILES, ROSTER, *FROZEN.intersection(SHARED)) if name not in run.artifacts
    ]:
        raise Blocked(f"Run {run.number} has lost {abridged(sorted(lost))}. {_HOW_TO_TRAIN}")
    blocked_then = run.facts["settings"]["features"]["blocked_terms"]
    if terms := sorted(set(project.settings.features.blocked_terms).difference(blocked_then)):
        raise Blocked(
            f"The models in service were trained before features.blocked_terms had {abridged(terms)}, so they may "
            f"use them. {_HOW_TO_TRAIN}"
        )
    return run


def require_intact_models(project: Project) -> None:
    """Raise `Blocked` unless the run in service can be refreshed, and what a refresh takes from it is undamaged."""
    run = run_to_refresh(project)
    needed = {
        name: kept for name, kept in run.artifacts.items() if is_frozen(name) or name in (PROFILES, ROSTER)
    }
    if lost := damaged_models(project, replace(run, artifacts=needed)):
        raise Blocked(f"{abridged(lost)}: damaged in the store. {_HOW_TO_TRAIN}")


def require_data_still_shared(project: Project, run: Run) -> None:
    """Raise `Blocked` if a campaign that the models in service learned from has stopped sharing its data."""
    learned_from = set(ProfileFacts.of(run.artifacts[PROFILES]).campaigns)
    private = [
        campaign.id
        for campaign in read_roster(project).campaigns.values()
        if campaign.id in learned_from and not campaign.settings(project.settings.seeds).share_data
    ]
    if private:
        raise Blocked(
            f"share_data of {abridged(private)} is off now, but the models in service learned from its data. "
            f"{_HOW_TO_TRAIN}"
        )


def _pending(project: Project, run: Run, table: str) -> dict[str, object]:
    """Return the trained values of this table's keys that have changed since, and that wait for a training."""
    today = getattr(project.settings, table).model_dump(mode="json")
    return {
        key: value
        for key, value in run.facts["settings"][table].items()
        if today.get(key, value) != value and f"{table}.{key}" not in _APPLIED_WITHOUT_TRAINING
    }


def pending_settings(project: Project, run: Run) -> list[str]:
    """Name the settings that have changed since the run's models were trained, and that a refresh does not apply."""
    return [f"{table}.{key}" for table in _TRAINING_TABLES for key in _pending(project, run, table)]


def with_trained_settings(project: Project, run: Run) -> Project:
    """Return the project with the settings that the run's models were trained with, and today's for all else."""
    trained = {
        table: getattr(project.settings, table).overridden(values)
        for table in _TRAINING_TABLES
        if (values := _pending(project, run, table))
    }
    return replace(project, settings=project.settings.model_copy(update=trained))


def trained_features(run: Run) -> TrainedFeatures:
    """Return the features that the run's models read.

    The run's own profiles may be those of a refresh, so the id of the training's is taken from the pooled fit.
    """
    profiles_id = run.artifacts[graph.pooled_fit.name].built_from[PROFILES]
    return TrainedFeatures(run.artifacts[PROFILES], profiles_id, run.trained_as_of)


def target_of(project: Project, campaign: Campaign) -> str:
    """Return a fingerprint of what the campaign's model is to predict: which conversions, within how many days."""
    goal = [campaign.columns.get(column) for column in (*goals.COLUMNS, "conversion_id")]
    return fingerprint([goal, campaign.settings(project.settings.seeds).horizon_days])


def waiting_campaigns(project: Project, run: Run) -> dict[str, str]:
    """Return the active campaigns for which the run's models cannot draw a list: each one's reason, by its key."""
    roster, project = read_roster(project), with_trained_settings(project, run)
    by_uplift = {campaign.key for campaign in uplift_campaigns(roster, project.settings.audience)}
    uplift_files = set(run.artifacts[graph.uplift_model.name].folder.files())  # one for each campaign
    waiting = {}
    for campaign in roster.active:
        if graph.evaluation.artifact_name(campaign) not in run.artifacts:
            waiting[campaign.key] = "it has no model yet"
        elif run.facts["targets"].get(campaign.key) != target_of(project, campaign):
            waiting[campaign.key] = "its goal or horizon has changed since it was trained"
        elif campaign.key in by_uplift and f"{campaign.key}.arrow" not in uplift_files:
            waiting[campaign.key] = "it has no uplift model yet"
    return waiting


@dataclass(frozen=True)
class _RefreshStore(Store):
    """Reads `base`, except that frozen artifacts and all those of the `waiting` campaigns come from `run`."""

    base: Store
    run: Run
    waiting: frozenset[str]

    def find(self, name: str) -> Artifact | None:
        stage, _, key = name.partition("/")
        is_from_run = stage in FROZEN or (stage in PER_CAMPAIGN and key in self.waiting)
        return self.run.artifacts.get(name) if is_from_run else self.base.find(name)


def _lapsed_lists(project: Project, run: Run, waiting: Collection[str]) -> Iterator[str]:
    """Yield the names of those lists of the waiting campaigns that may no longer stay in service."""
    roster, earlier_roster = read_roster(project), read_roster(run.seen_from(project))
    earlier_settings = AudienceSettings(**run.facts["settings"]["audience"])
    for key in waiting:
        if (audience := run.artifacts.get(f"{graph.audience.name}/{key}")) is None:
            continue
        facts = AudienceFacts.of(audience)
        then = earlier_roster.campaigns[key].settings(earlier_settings, "audience_")
        now = audience_settings(project, roster.campaigns[key])
        has_expired = roster.as_of >= facts.as_of + (facts.horizon_days or 0)
        if has_expired or any(getattr(then, rule) != getattr(now, rule) for rule in _LIST_RULES):
            yield audience.name


def refreshing(project: Project, run: Run, waiting: Collection[str] = ()) -> Project:
    """Return the project as a refresh of this run sees it.

    The `waiting` campaigns keep their lists in service, so that their ads go on, until a list's horizon has passed or
    one of its `_LIST_RULES` has changed.
    """
    lapsed = set(_lapsed_lists(project, run, waiting)) if waiting else set()
    artifacts = {name: artifact for name, artifact in run.artifacts.items() if name not in lapsed}
    store = _RefreshStore(
        project.store.root, project.store, replace(run, artifacts=artifacts), frozenset(waiting)
    )
    return replace(with_trained_settings(project, run), store=store)


def describe_age(trained_as_of: int, as_of: int) -> str:
    """Say in a sentence how old the models are on the as-of day."""
    days = as_of - trained_as_of
    return f"The models were trained as of {day_date(trained_as_of)}, and are {days} day{'' if days == 1 else 's'} old."


def judge_model_age(project: Project, as_of: int, served: Run) -> Verdict:
    """Fail if the models in service are more than `publishing.max_model_age_days` old on the as-of day."""
    age, limit = describe_age(served.trained_as_of, as_of), project.settings.publishing.max_model_age_days
    if as_of - served.trained_as_of > limit:
        return Verdict(
            False,
            f"{age} publishing.max_model_age_days allows {limit}. Train new ones with `conv-assets run`.",
        )
    return Verdict(True, age)


def describe_pending(project: Project, run: Run) -> list[str]:
    """Return a sentence on each thing that refreshes of this run leave as it is until the next training."""
    ids = {key: campaign.id for key, campaign in read_roster(run.seen_from(project)).campaigns.items()}
    sentences = []
    for key, reason in run.waiting.items():
        in_service = "It has no list."
        if key in run.carried_keys:
            in_service = "Its earlier list stays in service, at most until its horizon has passed."
        remedy = f"The next run trains it, as does `conv-assets run --campaign {key}`."
        sentences.append(f"{ids[key]} waits, since {reason}. {in_service} {remedy}")
    if withheld := [ids[key] for key in run.withheld_keys]:
        sentences.append(
            f"The new lists of {abridged(withheld)} are withheld, because they fail no_likely_leak."
        )
    if settings := pending_settings(project, run):
        sentences.append(f"Changed since the training, and applied by the next one: {', '.join(settings)}.")
    return sentences
