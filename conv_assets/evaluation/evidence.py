"""`evidence/KEY`: what people are shown of a campaign's evaluation. `measured.py` has its records.

`rows.parquet` has the served model's lift curve, and `evidence.json` has everything.

It is made once for each evaluation, so it outlives the profiles that it names features from.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import logit

from conv_assets.evaluation.leak_kinds import FeatureCatalogue, read_paid_kinds
from conv_assets.evaluation.leak_review import review_features
from conv_assets.evaluation.leak_timing import Conversions, read_conversions
from conv_assets.evaluation.lift import (
    FEWEST_CONVERTERS,
    FINE_REACHES,
    REACHES,
    calibration_table,
    lift_table,
)
from conv_assets.evaluation.measured import FILE, Evidence, EvidenceFacts, Lead, LiftCurve, Telling, Tracking
from conv_assets.evaluation.tracking import read_tracking
from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import FOLDS
from conv_assets.maths.ranking import Pairs
from conv_assets.project import StageScope, tables
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.lasting import classify_columns
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.evaluation_facts import EvaluationFacts


@dataclass(frozen=True)
class _CampaignLogs:
    """What one campaign's evidence needs from the tables, which are read once for all campaigns."""

    tracking: Tracking
    conversions: Conversions
    paid_kinds: set[str]
    trait_columns: list[str]
    campaign_words: set[str]


def _read_logs(scope: StageScope, campaigns: list[Campaign], as_of: int) -> list[_CampaignLogs]:
    trackings = read_tracking(scope, as_of)
    paid_kinds = read_paid_kinds(scope, as_of)
    conversions = read_conversions(scope, [campaign.id for campaign in campaigns], as_of)
    trait_columns = classify_columns(scope.store.get("users"), lasting_columns=()).lasting
    vectors = tables.read_small_table(scope, "campaign_vectors", ["campaign_id", "word", "selected"])
    words = {
        campaign_id: set(rows["word"])
        for campaign_id, rows in vectors[vectors["selected"]].groupby("campaign_id")
    }
    return [
        _CampaignLogs(
            trackings.get(campaign.id, Tracking()),
            conversions[campaign.id],
            paid_kinds,
            trait_columns,
            words.get(campaign.id, set()),
        )
        for campaign in campaigns
    ]


def _records(frame: pd.DataFrame) -> list[Any]:
    """Return the rows as dictionaries, with None in place of NaN."""
    return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1).to_pylist()


def auc_lead(pairs: Pairs, scores: np.ndarray, rival: np.ndarray) -> Lead | None:
    """Return by how much `scores` beat `rival` in AUC on the same users, or None if that cannot be measured."""
    if pairs.positives < FEWEST_CONVERTERS or not np.isfinite(scores).all():
        return None
    lead, variance = pairs.mean_and_variance(scores, rival)
    return Lead(lead=lead, error=variance**0.5)


def _review_leaks(
    scope: StageScope, profiles: Profiles, campaign: Campaign, seed_set: SeedSet, logs: _CampaignLogs
) -> Telling | None:
    """Review the features for leaks. Returns None unless the seed set and the profiles are those evaluated."""
    evaluation = scope.store.get(f"evaluation/{campaign.key}")
    chain = (evaluation, seed_set.artifact), (seed_set.artifact, profiles.artifact)
    if any(built.built_from[source.name] != source.id for built, source in chain):
        return None
    catalogue = FeatureCatalogue(
        profiles.features, logs.paid_kinds, logs.trait_columns, campaign, logs.campaign_words
    )
    min_users = campaign.settings(scope.settings.audience, "audience_").explain_min_users
    return review_features(profiles, seed_set, logs.conversions, catalogue, min_users)


def _later_converters(seed_set: SeedSet) -> int | None:
    if seed_set.on_cutoff_days and len(period := seed_set.later.periods()):
        return int(period["converters"].sum())
    return None


def _measure(scope: StageScope, profiles: Profiles, campaign: Campaign, logs: _CampaignLogs) -> Evidence:
    evaluation = scope.store.get(f"evaluation/{campaign.key}")
    seed_set = SeedSet.open(scope, campaign.key)
    facts = EvaluationFacts.of(evaluation)
    held_out = evaluation.folder.read_frame("held_out.parquet").astype({"probability": float})
    labels, weights, periods, folds, users, probabilities, rule_scores = (
        held_out[name].to_numpy()
        for name in ("label", "weight", "period", "fold", "draw", "probability", "rule")
    )
    scores = logit(probabilities.clip(1e-15, 1 - 1e-15))
    rule_ranks = held_out["rule"].rank().to_numpy()
    model_lift = lift_table(labels, scores, weights, periods, folds, users, FINE_REACHES)
    rule_lift = lift_table(labels, rule_ranks, weights, periods, folds, users, FINE_REACHES)
    pooling_lift = model_lift
    if model_lift.empty:
        pooling_lift = lift_table(
            labels, scores, weights, periods, folds, users, FINE_REACHES, fewest_converters=1
        )
    return Evidence(
        served=facts.served,
        best_rule=facts.best_rule,
        converters=seed_set.facts.positives,
        tested_on=facts.tested_on,
        tested_from=facts.tested_from,
        tested_days=facts.tested_days,
        tested_converters=labels.sum(),
        tested_users=round(weights.sum()),
        population=facts.population,
        horizon_days=facts.horizon_days,
        forecast_rate=facts.forecast_rate,
        forecast_error=facts.forecast_error,
        roster=seed_set.artifact.built_from["campaign_roster"],
        as_of=profiles.facts.as_of,
        has_views=bool(np.any(seed_set.examples().get("reached"))),
        later_converters=_later_converters(seed_set),
        tracking=logs.tracking,
        aucs=_records(evaluation.folder.read_frame(tables.ROWS)),
        tests=_records(evaluation.folder.read_frame("tests.parquet")),
        lift=_records(model_lift[model_lift["reach"].isin(REACHES)]),
        rule_lift=_records(rule_lift[rule_lift["reach"].isin(REACHES)]),
        curve=LiftCurve.model_validate(model_lift.to_dict("list")),
        rule_curve=LiftCurve.model_validate(rule_lift.to_dict("list")),
        pooling_curve=LiftCurve.model_validate(pooling_lift.to_dict("list")),
        calibration=_records(calibration_table(labels, probabilities, weights)),
        over_rule=auc_lead(Pairs(labels, periods * FOLDS + folds, users=users), scores, rule_scores),
        telling=_review_leaks(scope, profiles, campaign, seed_set, logs),
    )


def _evidence(scope: StageScope, profiles: Profiles, campaign: Campaign, logs: _CampaignLogs) -> Artifact:
    def write(folder: Folder) -> EvidenceFacts:
        evidence = _measure(scope, profiles, campaign, logs)
        folder.write_bytes(FILE, evidence.model_dump_json().encode())
        folder.write_table(tables.ROWS, pd.DataFrame(dict(evidence.curve), dtype=float))
        return EvidenceFacts.model_validate(dict(evidence))

    return scope.build(write, campaign)


def build_evidence(scope: StageScope, campaigns: list[Campaign], profiles: Profiles) -> list[Artifact]:
    """Return these campaigns' evidence, and measure what is not up to date. The logs are read once for all."""

    def build(stale: list[Campaign]) -> Iterator[Artifact]:
        logs = _read_logs(scope, stale, profiles.facts.as_of)
        return scope.engine.map_in_processes(partial(_evidence, scope, profiles), stale, logs)

    return scope.build_stale(campaigns, build, "Lift and checks")
