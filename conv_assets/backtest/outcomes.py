"""What the stored models and the simple rules delivered in the horizon after their as-of day."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.backtest import revenue
from conv_assets.evaluation.auc import cross_validated_auc
from conv_assets.evaluation.lift import lift_table
from conv_assets.evaluation.measured import Evidence
from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import Split
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign, read_roster
from conv_assets.seeds import cutoffs
from conv_assets.seeds.campaign_logs import read_candidates, read_logs
from conv_assets.seeds.rules import rule_scores
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.seeds.stage import labelled_rows
from conv_assets.stages import graph
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

REACH = 0.05
COLUMNS = [
    *("as_of", "horizon_days", "campaign_id", "model", "served"),
    *("reported_auc", "auc", "auc_low", "auc_high", "reported_lift", "lift", "lift_low", "lift_high"),
    *("predicted_converters", "converters", "users", *revenue.COLUMNS),
]
_NEGATIVES_PER_CONVERTER = 100


def _judge(
    project: Project, pooled: Pooled, as_of: int, campaign: Campaign, evidence: Artifact, rows: pd.DataFrame
) -> list[dict[str, Any]]:
    """`rows` are the horizon's converters and a sample of the others, as a seed set would hold them."""
    users = pooled.space.encoder.encode(Profiles.open(project).at(rows["user_id"].to_numpy(), as_of))
    then = Evidence.read(evidence)
    likeness = SeedSet.open(project, campaign.key).likeness_now().columns(users.memories)
    scores = {then.served: Model.calibrated(project, pooled, campaign.key).logits(users)}
    rules = rule_scores(users.snapshot.column, likeness)
    scores |= {rule: pd.Series(each).rank().to_numpy() for rule, each in rules.items()}
    labels, periods, draws, days, weights = (
        rows[name].to_numpy() for name in ("label", "period", "draw", "day", "weight")
    )
    split = Split(labels, np.zeros(len(rows), int), periods, draws, days, days)
    lifts = {then.served: then.lift, then.best_rule: then.rule_lift}
    shared = {"as_of": str(day_date(as_of)), "horizon_days": then.horizon_days, "campaign_id": campaign.id}
    shared |= {"converters": int(labels.sum()), "users": round(weights.sum())}
    of_served = revenue.revenue_found(rows, expit(scores[then.served]), REACH)
    of_served["predicted_converters"] = (then.forecast_rate or 0) * weights.sum()

    def judged(name: str) -> dict[str, Any]:
        table = lift_table(labels, scores[name], weights, periods, split.folds)
        return {
            **shared,
            "model": name,
            "served": name == then.served,
            "reported_auc": then.auc(name).auc,
            "reported_lift": next((row.lift for row in lifts.get(name, ()) if row.reach == REACH), None),
            **asdict(cross_validated_auc(split, scores[name])),
            **next(iter(table[table["reach"] == REACH].to_dict("records")), {}),
            **(of_served if name == then.served else {}),
        }

    return list(map(judged, scores))


def outcomes(project: Project, logs_end: int) -> pd.DataFrame:
    """`COLUMNS`, for each trained campaign that had a converter, and whose horizon ends by `logs_end`."""
    roster, candidates = read_roster(project), read_candidates(project, Profiles.open(project))
    due = []
    for campaign, log in zip(
        roster.active, read_logs(project, candidates, roster.active, logs_end, roster.as_of), strict=True
    ):
        settings = campaign.settings(project.settings.seeds)
        horizon = roster.as_of, roster.as_of + settings.horizon_days
        period = cutoffs.count_periods(candidates, log, logs_end, settings.repeat, [horizon])
        if horizon[1] <= logs_end and period["converters"].any():
            examples = cutoffs.draw_examples(candidates, log, settings, period, _NEGATIVES_PER_CONVERTER)
            due.append((campaign, labelled_rows(campaign.id, examples)))
    campaigns, judge = (
        [campaign for campaign, _ in due],
        partial(_judge, project, Pooled.open(project), roster.as_of),
    )
    judged = project.engine.map_in_processes(
        judge,
        campaigns,
        graph.evidence(project, campaigns),
        revenue.with_values(project, roster.as_of, logs_end, due),
    )
    return pd.DataFrame([row for rows in judged for row in rows], columns=COLUMNS)
