"""`evidence/KEY`: what people are shown of a campaign's evaluation, all of it in the artifact's `meta`.

It is made once for each evaluation, so it outlives the profiles that it names features from.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import rankdata

from conv_assets import tables
from conv_assets.basics.progress import tracked
from conv_assets.evaluation.leaks import LEAST_ODDS_RATIO, telling_features
from conv_assets.evaluation.lift import FEWEST_CONVERTERS, calibration_table, lift_table
from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import FOLDS
from conv_assets.maths.ranking import Pairs
from conv_assets.project import Scope, StageScope, stage
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.store import Artifact, Folder

_FEATURES_NAMED = 5


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {key: None if pd.isna(cell) else cell for key, cell in row.items()}
        for row in frame.to_dict("records")
    ]


def auc_lead(pairs: Pairs, scores: np.ndarray, rival: np.ndarray) -> dict[str, float] | None:
    """By how much `scores` beat `rival` in AUC on the same users, with the paired standard error."""
    if pairs.positives < FEWEST_CONVERTERS or not np.isfinite(scores).all():
        return None
    lead, variance = pairs.mean_and_variance(scores, rival)
    return {"lead": lead, "error": variance**0.5}


def _varied(found: pd.DataFrame) -> pd.DataFrame:
    """Suspects first, taking sources in turn: one page gives many words, and its address says more."""
    turns = found.assign(
        innocent=found["odds_ratio"] < LEAST_ODDS_RATIO, turn=found.groupby("source").cumcount()
    )
    return turns.sort_values(["innocent", "turn"])[:_FEATURES_NAMED]


def _write(
    scope: Scope, profiles: Profiles, evaluation: Artifact, key: str, min_users: int, _: Folder
) -> dict[str, Any]:
    held_out, seed_set = evaluation.folder.read_frame("held_out.parquet"), SeedSet.open(scope, key)
    # Format version 1 knew one rule, and had one example for each user.
    held_out = held_out.rename(columns={"events": "rule"}).assign(draw=held_out.get("draw", held_out.index))
    labels, weights, periods, folds, users, probabilities, rule = (
        held_out[name].to_numpy()
        for name in ("label", "weight", "period", "fold", "draw", "probability", "rule")
    )
    scores = logit(probabilities.clip(1e-15, 1 - 1e-15))
    telling = None
    if (
        evaluation.built_from[seed_set.artifact.name],
        seed_set.artifact.built_from[profiles.artifact.name],
    ) == (
        seed_set.artifact.id,
        profiles.artifact.id,
    ):
        found = telling_features(seed_set.snapshot().counts, seed_set.split.labels, seed_set.split.periods)
        found = found.join(profiles.features[["label", "source", "users"]], on="column")
        named = _varied(found[found["users"] >= min_users])
        telling = {
            "suspects": int((found["odds_ratio"] >= LEAST_ODDS_RATIO).sum()),
            "features": _records(named[["label", "converters", "others", "odds_ratio"]]),
        }
    return {
        "served": evaluation.meta["served"],
        "roster": seed_set.artifact.built_from["campaign_roster"],
        "best_rule": evaluation.meta.get("best_rule", "most_active"),
        "tested_on": evaluation.meta.get("tested_on", "user_folds"),
        **{
            name: evaluation.meta.get(name)
            for name in ("tested_from", "tested_days", "horizon_days", "forecast_rate")
        },
        "has_views": bool(np.any(seed_set.examples().get("reached"))),
        "converters": seed_set.artifact.meta["positives"],
        "tested_converters": int(labels.sum()),
        "users": round(weights.sum()),
        "aucs": _records(evaluation.folder.read_frame(tables.ROWS)),
        "tests": _records(evaluation.folder.read_frame("tests.parquet")),
        "lift": _records(lift_table(labels, scores, weights, periods, folds, users)),
        "rule_lift": _records(lift_table(labels, rankdata(rule), weights, periods, folds, users)),
        "calibration": _records(calibration_table(labels, probabilities, weights)),
        "over_rule": auc_lead(Pairs(labels, periods * FOLDS + folds, users=users), scores, rule),
        "telling": telling,
    }


def _evidence(scope: StageScope, profiles: Profiles, campaign: Campaign) -> Artifact:
    key, min_users = campaign.key, campaign.settings(scope.settings.audience, "audience_").explain_min_users
    evaluation = scope.store.get(f"evaluation/{key}")
    return scope.build(partial(_write, scope, profiles, evaluation, key, min_users), campaign)


@stage(
    "evidence",
    group="results",
    inputs=["evaluation", "seed_set", "user_profiles"],
    settings=["audience.explain_min_users"],
    per_campaign=True,
    kept=True,
)
def build_evidence(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """What the checks and the report say of the served model: lift, calibration and signs of a leak."""
    built = scope.engine.map(partial(_evidence, scope, Profiles.open(scope)), campaigns)
    return list(tracked(built, len(campaigns), "Lift and checks"))
