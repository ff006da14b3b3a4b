"""The click and conversion models: a full fit every few weeks, and Bayesian updates for each day since.

Every state of a model is named by a digest of all that went into it. A run takes up the latest stored state
whose name still holds, so new days cost only their updates, and the result is that of a run from scratch.

The click model keeps a share r of each campaign's unclicked views of a day, and corrects each row by log r. A click of
age e shows its conversion with probability p * F(e), where F is the campaign's curve in `conversion_delays`. Between
days each weight's variance grows by its feature's measured drift, so moving weights follow and steady ones keep their
history.

All that describes the *impression model*, which reads no signal of the user. The *personal model* adds the signals. It
is fitted afresh in each run, because the profiles' vocabulary, and with it the past's signals, may have changed.
`blending` decides how far each is served.
"""

import json
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from conv_assets.project import Scope, tables
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.basics.progress import tracked
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.store.facts import HIDDEN
from conv_assets.response import labels
from conv_assets.response.affinity import ClickAffinity
from conv_assets.response.blending import Blend, choose_blend, mixed
from conv_assets.response.hashing import collision_rate, feature_keys
from conv_assets.response.learning import (
    FEWEST_DAYS,
    FEWEST_POSITIVES,
    RefitSchedule,
    learn,
    learn_personal,
    updated_daily,
    usable_fields,
)
from conv_assets.response.metrics import measure
from conv_assets.response.model import HashedModel
from conv_assets.response.outages import Outage, without_outages
from conv_assets.response.sample import LabelledRows, is_signal
from conv_assets.roster import Roster
from conv_assets.seeds.delays import Delays

TARGETS = ("click", "conversion")
SHARED = "all campaigns"
"""The group of the campaigns that share their data. Each of the others is a group named by its key."""
_IN_USE = ("selected", "weak, kept")
_RECORD, _TESTED, _PERSONAL = "record.json", "tested.arrow", "personal"


class ResponseModelFacts(Facts):
    """The facts of `click_model` or `conversion_model`. From `features` on, they describe the first group's model."""

    status: str
    rows: int
    groups: list[str]
    """Those that have enough data for a model."""
    signals: tuple[str, ...] = ()
    """The users' signals that are served, in any group."""
    folds_booleans: Annotated[bool, HIDDEN] = False
    """Whether it learned `True` and `TRUE` as `true`. A model of an earlier release did not."""
    outages: tuple[Outage, ...] = ()
    """The days that were left out, in any group."""
    features: tuple[str, ...] = ()
    weights: int = 0
    collision_rate: float | None = None
    examples: int = 0
    positives: int = 0
    negative_rate: float | None = None
    drifting: tuple[str, ...] = ()
    refitted_before: str | None = None
    updated_before: str | None = None
    refitted: bool = False
    days_updated: int = 0
    impression_weight: float = 1.0
    personal_weight: float = 0.0
    """These two say how far the models are served, the second for a known user. See `blending`."""


def _save(folder: Folder, state: str, model: HashedModel) -> None:
    plain = {"features": np.array(json.dumps(model.features)), "bits": np.array(model.bits)}
    folder.write_arrays(f"{state}.arrow", vars(model) | plain)


def _load(folder: Folder, state: str) -> HashedModel:
    arrays = folder.read_arrays(f"{state}.arrow")
    features = [tuple(feature) for feature in json.loads(arrays.pop("features").item())]
    return HashedModel(features=features, bits=int(arrays.pop("bits")), **arrays)


def _record(folder: Folder) -> dict[str, Any]:
    return json.loads(folder.read_bytes(_RECORD))


@dataclass(frozen=True)
class ResponseModels:
    """Reads the artifact of `click_model` or `conversion_model`, which has a model for each group of campaigns."""

    artifact: Artifact

    @cached_property
    def facts(self) -> ResponseModelFacts:
        """The artifact's facts."""
        return ResponseModelFacts.of(self.artifact)

    @property
    def groups(self) -> list[str]:
        """The groups that have a model. `SHARED` comes first, if it has one."""
        return self.facts.groups

    def group_of(self, campaign_key: str) -> str | None:
        """Return the group whose model serves a campaign: its own, else the shared one, else None."""
        return next((group for group in (campaign_key, SHARED) if group in self.groups), None)

    def record(self, group: str) -> dict[str, Any]:
        """Return a group's record.

        It has the impression model's `drift`, feature `ranking`, `schedule`, names of `states`, and metrics of the
        updated `days`. Unless an earlier release wrote it, it also has the entries of `_write_blend`.
        """
        return _record(self.artifact.folder / "groups" / group)

    def model(self, group: str, before: str = "end") -> HashedModel:
        """Load a group's impression model as it stood before a day of its schedule: "refit", "test" or "end"."""
        return _load(self.artifact.folder / "groups" / group, self.record(group)["states"][before])

    def personal_model(self, group: str) -> HashedModel | None:
        """Load a group's personal model, or return None if it serves none."""
        folder = self.artifact.folder / "groups" / group
        return _load(folder, _PERSONAL) if folder.exists(f"{_PERSONAL}.arrow") else None

    def blend(self, group: str) -> Blend:
        """Return how far a group's models are served."""
        return Blend(**self.record(group).get("blend", {}))

    def tested(self, group: str) -> tuple[np.ndarray, LabelledRows]:
        """Return a group's rows of the test days, without their fields, after the scores that they would have got."""
        arrays = (self.artifact.folder / "groups" / group).read_arrays(_TESTED)
        return arrays.pop("scores"), LabelledRows(fields={}, **arrays)

    @cached_property
    def untracked_rates(self) -> dict[str, float]:
        """By id, the rate of each campaign that has never had a response. No model is served for it."""
        return {
            outage.campaign_id: 0.5 / outage.rows for outage in self.facts.outages if outage.never_tracked
        }


def _state_names(rows: LabelledRows, schedule: RefitSchedule, settings: ResponseSettings) -> dict[int, str]:
    """Name the model's state before each day from the refit on, by a digest of all that goes into it."""
    past = rows.days(end=schedule.refit)
    fields = usable_fields(past)
    choices = [settings.hash_bits, settings.max_conjunctions]
    states = {
        schedule.refit: fingerprint(
            [code_version(__name__), choices, fields, past.digest(fields), schedule.refit]
        )
    }
    for day in range(schedule.refit, schedule.end):
        states[day + 1] = fingerprint([states[day], rows.days(day, day + 1).digest(fields)])
    return states


def _write_impression_model(
    settings: ResponseSettings, old: Folder, new: Folder, rows: LabelledRows, schedule: RefitSchedule
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write one group's states to `new`, reusing those in `old` whose names still hold.

    Returns:
        The group's record and its facts, as far as they describe this model.
    """
    states = _state_names(rows, schedule, settings)
    stored = {day for day, state in states.items() if old.exists(f"{state}.arrow")}
    if schedule.refit in stored:
        record = _record(old)
        stale = _load(old, states[schedule.refit])
    else:
        fit = learn(rows.days(end=schedule.refit), settings)
        stored = set()
        record = {
            "drift": fit.drift.tolist(),
            "ranking": [asdict(candidate) for candidate in fit.ranking],
            "days": {},
        }
        stale = fit.model
    # The last day's clicks may fall after midnight, so the next run can seldom start later than `settled`.
    settled = max(schedule.refit, int(rows.day[rows.maturity < 1].min(initial=schedule.end)) - 1)
    model, reached, updates = stale, schedule.refit, 0
    for stop in sorted({schedule.refit, schedule.test, settled, schedule.end}):
        latest = max((day for day in stored if day <= stop), default=reached)
        if latest > reached:
            model = _load(old, states[latest])
            reached = latest
        for day in tracked(range(reached, stop), stop - reached, "Updating by day"):
            today = rows.days(day, day + 1)
            versions = {"stale": stale, "updated": model}
            record["days"][states[day + 1]] = [
                {"day": str(day_date(day)), "version": version, **measure(scorer.scores(today.fields), today)}
                for version, scorer in versions.items()
            ]
            model = model.aged(np.array(record["drift"])).updated(today)
            updates = updates + 1
        _save(new, states[stop], model)
        reached = stop
    record["days"] = {state: record["days"][state] for state in list(states.values())[1:]}
    record |= {
        "schedule": asdict(schedule),
        "states": {milestone: states[day] for milestone, day in asdict(schedule).items()},
    }
    keys = np.concatenate([pd.unique(feature_keys(rows.fields, [feature])[0]) for feature in model.features])
    features = [" × ".join(feature) for feature in model.features]
    return record, {
        "features": features,
        "weights": len(model.columns),
        "collision_rate": collision_rate(keys, model.bits),
        "examples": len(rows),
        "positives": int(rows.label.sum()),
        "negative_rate": float((~rows.label).sum() / max(rows.weight[~rows.label].sum(), 1)),
        "drifting": [name for name, drift in zip(features, record["drift"], strict=False) if drift],
        "refitted_before": str(day_date(schedule.refit)),
        "updated_before": str(day_date(schedule.end)),
        "refitted": not stored,
        "days_updated": updates,
    }


def _write_blend(
    settings: ResponseSettings,
    folder: Folder,
    rows: LabelledRows,
    campaign_ids: list[str],
    schedule: RefitSchedule,
    record: dict[str, Any],
) -> tuple[dict[str, Any], list[str]]:
    """Fit a group's personal model and choose its blend. `folder` and `record` are the impression model's.

    Returns:
        The further entries of the record, and the signals that are served. The entries are the `blend`, the
        `signal_ranking`, the `comparison` of the parts on the test days, and for each campaign that had rows on
        those days, their number and their mean rate as it is served now, as `latest_rates`.
    """
    states = record["states"]
    impression = {day: _load(folder, states[milestone]) for milestone, day in asdict(schedule).items()}
    latest = impression.pop(schedule.end)
    fit, ranking = learn_personal(rows.days(end=schedule.test), settings, latest, record["drift"])
    result = choose_blend(rows, campaign_ids, impression, fit.model if fit else None)
    blend, test = result.blend, rows.days(schedule.test)
    labels = {name: values for name, values in vars(test).items() if name != "fields"}
    folder.write_arrays(_TESTED, labels | {"scores": logit(result.rates["served"])})

    own_rates = np.array([blend.own_rates.get(campaign_id, 0.0) for campaign_id in campaign_ids])
    rates = mixed(own_rates[test.campaign], expit(latest.scores(test.fields)), blend.impression_weight)
    signals = []
    if fit and (blend.known_weight or blend.unknown_weight):
        personal = updated_daily(fit.model, fit.drift, rows, schedule.test)
        _save(folder, _PERSONAL, personal)
        weights = np.where(test.is_known_user, blend.known_weight, blend.unknown_weight)
        rates = mixed(rates, expit(personal.scores(test.fields)), weights)
        signals = [name for feature in personal.features for name in feature if is_signal(name)]
    counts, due = (np.bincount(test.campaign, test.weight * values) for values in (1, rates))
    entries = {
        "blend": asdict(blend),
        "signal_ranking": [asdict(candidate) for candidate in ranking],
        "comparison": result.comparison(test),
        "latest_rates": {
            campaign_ids[campaign]: [round(counts[campaign]), due[campaign] / counts[campaign]]
            for campaign in np.flatnonzero(counts)
        },
    }
    return entries, signals


def _train(
    settings: ResponseSettings,
    old: Folder,
    new: Folder,
    campaign_ids: list[str],
    group: str,
    rows: LabelledRows,
) -> tuple[dict[str, Any] | None, list[Outage]]:
    """Write one group's models and record under `new`. `old` has the previous run's.

    Returns:
        The group's facts, or None if it has too little data; and the outages that were left out of its rows.
    """
    rows, outages = without_outages(rows, campaign_ids)
    schedule = RefitSchedule.of(rows)
    if schedule is None:
        return None, outages
    folder = new / group
    record, facts = _write_impression_model(settings, old / group, folder, rows.without_signals(), schedule)
    blending, signals = _write_blend(settings, folder, rows, campaign_ids, schedule, record)
    folder.write_bytes(_RECORD, json.dumps(record | blending).encode())
    blend = Blend(**blending["blend"])
    served = {"impression_weight": blend.impression_weight, "personal_weight": blend.known_weight}
    return facts | served | {"signals": signals}, outages


def _status(target: str, labelled: Artifact, trained: bool) -> str:
    """Return "ok", or the sentence that says why there is no model."""
    counts = labels.LabelFacts.of(labelled)
    if trained or not counts.clicks:
        return counts.status
    if target == "click" and counts.clicks == counts.clicks_without_impression:
        return "No click belongs to a logged impression."
    if target == "conversion" and not counts.conversions:
        return "The logs hold no conversions after a click."
    return f"Too few {target}s: a model needs {FEWEST_POSITIVES}, on {FEWEST_DAYS} or more days."


def _ranking(folder: Folder, groups: list[str]) -> pd.DataFrame:
    """Tabulate the candidate features of every group, those in use first."""
    rows = []
    for group in groups:
        record = _record(folder / group)
        signals = record["signal_ranking"]
        if not (folder / group).exists(f"{_PERSONAL}.arrow"):
            signals = [
                candidate | {"verdict": "no gain on the test days"}
                if candidate["verdict"] == "selected"
                else candidate
                for candidate in signals
            ]
        candidates = sorted(
            record["ranking"] + signals,
            key=lambda candidate: (0, 0) if candidate["verdict"] in _IN_USE else (1, -candidate["gain"]),
        )
        rows += [
            (group, rank, " × ".join(candidate["fields"]), candidate["verdict"], candidate["gain"])
            for rank, candidate in enumerate(candidates, 1)
        ]
    return pd.DataFrame(rows, columns=["trained_on", "rank", "feature", "verdict", "gain"])


def write_click_model(scope: Scope, labelled: Artifact, roster: Roster, folder: Folder) -> ResponseModelFacts:
    """Train or update the click models on the artifact of `labelled_impressions`, and write them to `folder`."""
    return _write_models(scope, "click", labels.read_views(labelled), labelled, roster, folder)


def write_conversion_model(
    scope: Scope, labelled: Artifact, delays: Delays, roster: Roster, folder: Folder
) -> ResponseModelFacts:
    """Do the same for the models of a conversion after a click, allowing for the conversions still to come."""
    return _write_models(
        scope, "conversion", labels.read_clicks(labelled, roster, delays), labelled, roster, folder
    )


def _write_models(
    scope: Scope, target: str, rows: LabelledRows, labelled: Artifact, roster: Roster, folder: Folder
) -> ResponseModelFacts:
    """Write a model for each group of campaigns, starting from the states in the asset's previous artifact."""
    campaign_groups = np.array(
        [
            SHARED if campaign.settings(scope.settings.seeds).share_data else campaign.key
            for campaign in roster.campaigns.values()
        ]
    )
    groups = sorted(set(campaign_groups.tolist()), key=lambda group: (group != SHARED, group))
    samples = (
        rows if len(groups) == 1 else rows[(campaign_groups == group)[rows.campaign]] for group in groups
    )
    previous = scope.store.find(f"{target}_model")
    old = (previous.folder if previous else folder) / "groups"
    campaign_ids = [campaign.id for campaign in roster.campaigns.values()]
    train = partial(_train, scope.settings.response, old, folder / "groups", campaign_ids)
    results = dict(zip(groups, scope.engine.map(train, groups, samples), strict=True))
    facts = {group: group_facts for group, (group_facts, _) in results.items() if group_facts}
    signals = sorted({name for group_facts in facts.values() for name in group_facts.pop("signals")})
    if signals:
        ClickAffinity.read(labelled.folder).write(folder)
    ranking = _ranking(folder / "groups", list(facts))
    folder.write_table(tables.ROWS, ranking)
    first_group: dict[str, Any] = next(iter(facts.values()), {})
    status = _status(target, labelled, bool(facts))
    outages = tuple(outage for _, found in results.values() for outage in found)
    return ResponseModelFacts(
        status=status,
        rows=len(ranking),
        groups=list(facts),
        signals=tuple(signals),
        outages=outages,
        folds_booleans=True,
        **first_group,
    )
