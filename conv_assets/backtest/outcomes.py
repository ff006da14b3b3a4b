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
"""The share of users, best first, at which lift and revenue are measured."""
COLUMNS = [
    *("as_of", "horizon_days", "campaign_id", "model", "served"),
    *("reported_auc", "auc", "auc_low", "auc_high", "reported_lift", "lift", "lift_low", "lift_high"),
    *("predicted_converters", "converters", "users", *revenue.COLUMNS),
]
_NEGATIVES_PER_CONVERTER = 100


def _measure_campaign(
    project: Project, pooled: Pooled, as_of: int, campaign: Campaign, evidence: Artifact, rows: pd.DataFrame
) -> list[dict[str, Any]]:
    """Measure one campaign's served model and each simple rule, and return a row of `COLUMNS` for each.

    `rows` are the horizon's converters and a sample of the others, as a seed set would hold them. `evidence` holds
    what was reported on the as-of day.
    """
    users = pooled.space.encoder.encode(Profiles.open(project).at(rows["user_id"].to_numpy(), as_of))
    reported = Evidence.read(evidence)
    likeness = SeedSet.open(project, campaign.key).likeness_now().columns(users.memories)
    scores = {reported.served: Model.calibrated(project, pooled, campaign.key).logits(users)}
    rules = rule_scores(users.snapshot.column, likeness)
    scores |= {rule: pd.Series(values).rank().to_numpy() for rule, values in rules.items()}
    labels, periods, draws, days, weights = (
        rows[name].to_numpy() for name in ("label", "period", "draw", "day", "weight")
    )
    split = Split(labels, np.zeros(len(rows), int), periods, draws, days, days)
    lifts = {reported.served: reported.lift, reported.best_rule: reported.rule_lift}
    shared = {
        "as_of": str(day_date(as_of)),
        "horizon_days": reported.horizon_days,
        "campaign_id": campaign.id,
    }
    shared |= {"converters": int(labels.sum()), "users": round(weights.sum())}
    served_figures = revenue.revenue_found(rows, expit(scores[reported.served]), REACH)
    served_figures["predicted_converters"] = (reported.forecast_rate or 0) * weights.sum()

    def result_row(name: str) -> dict[str, Any]:
        table = lift_table(labels, scores[name], weights, periods, split.folds)
        return {
            **shared,
            "model": name,
            "served": name == reported.served,
            "reported_auc": reported.auc(name).auc,
            "reported_lift": next((row.lift for row in lifts.get(name, ()) if row.reach == REACH), None),
            **asdict(cross_validated_auc(split, scores[name])),
            **next(iter(table[table["reach"] == REACH].to_dict("records")), {}),
            **(served_figures if name == reported.served else {}),
        }

    return list(map(result_row, scores))


def outcomes(project: Project, logs_end: int) -> pd.DataFrame:
    """Measure the models in the store on the horizon after their as-of day, and return a table of `COLUMNS`.

    It covers each trained campaign that had a converter in its horizon, if that ends by the day `logs_end`.
    """
    roster = read_roster(project)
    candidates = read_candidates(project, Profiles.open(project))
    measurable = []
    for campaign, log in zip(
        roster.active, read_logs(project, candidates, roster.active, logs_end, roster.as_of), strict=True
    ):
        settings = campaign.settings(project.settings.seeds)
        horizon = roster.as_of, roster.as_of + settings.horizon_days
        period = cutoffs.count_periods(candidates, log, logs_end, settings.repeat, [horizon])
        if horizon[1] <= logs_end and period["converters"].any():
            examples = cutoffs.draw_examples(candidates, log, settings, period, _NEGATIVES_PER_CONVERTER)
            measurable.append((campaign, labelled_rows(campaign.id, examples)))
    campaigns = [campaign for campaign, _ in measurable]
    measure = partial(_measure_campaign, project, Pooled.open(project), roster.as_of)
    results = project.engine.map_in_processes(
        measure,
        campaigns,
        graph.evidence(project, campaigns),
        revenue.with_values(project, roster.as_of, logs_end, measurable),
    )
    return pd.DataFrame([row for rows in results for row in rows], columns=COLUMNS)
