"""What the stored models and the simple rules delivered in the horizon after their as-of day."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.audiences.overrides import audience_settings
from conv_assets.backtest import revenue
from conv_assets.evaluation.auc import cross_validated_auc
from conv_assets.evaluation.lift import lift_table
from conv_assets.evaluation.measured import Evidence
from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import Split
from conv_assets.maths.shrinkage import between
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.report.pooling import TrackRecord, measure_week, peer_group, pool_lifts
from conv_assets.roster import Campaign, read_roster
from conv_assets.seeds import cutoffs
from conv_assets.seeds.campaign_logs import read_candidates, read_logs
from conv_assets.seeds.candidates import Candidates
from conv_assets.seeds.rules import rule_scores
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.seeds.stage import labelled_rows
from conv_assets.stages import graph
from conv_assets.targeting.past_days import passes_filters
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

REACH = 0.05
"""The share of users, best first, at which lift and revenue are measured."""
COLUMNS = [
    *("as_of", "horizon_days", "campaign_id", "model", "served"),
    *("reported_auc", "auc", "auc_low", "auc_high", "reported_lift", "lift", "lift_low", "lift_high"),
    *("predicted_converters", "converters", "users", *revenue.COLUMNS, "predicted_low", "predicted_high"),
]
_NEGATIVES_PER_CONVERTER = 100


@dataclass(frozen=True)
class _Reported:
    """What was reported of a campaign on the as-of day: its evidence, and the pooled lift at `REACH` by model."""

    evidence: Evidence
    lifts: dict[str, float]


def _reported(project: Project, as_of: int, campaigns: list[Campaign]) -> list[_Reported]:
    """Return what a first report on this day would have said of each campaign."""
    evidences = list(map(Evidence.read, graph.evidence(project, campaigns)))
    records = []
    for campaign, evidence in zip(campaigns, evidences, strict=True):
        seeds = campaign.settings(project.settings.seeds)
        week = measure_week(campaign, as_of, evidence, None)
        records.append(
            TrackRecord(week, is_shared=seeds.share_data, peers=peer_group(evidence, seeds.repeat))
        )
    reported = []
    for evidence, estimate in zip(evidences, pool_lifts(records), strict=True):
        posteriors = {evidence.served: estimate.model, evidence.best_rule: estimate.rule}
        lifts = {
            name: posterior.lift(between(0, REACH)) for name, posterior in posteriors.items() if posterior
        }
        reported.append(_Reported(evidence, lifts))
    return reported


def _delivered(rows: pd.DataFrame, scores: np.ndarray) -> dict[str, Any]:
    """Return the AUC and the lift of a ranking. Too few converters give no AUC, and none give no lift."""
    labels, periods, draws, days, weights = (
        rows[name].to_numpy() for name in ("label", "period", "draw", "day", "weight")
    )
    if not labels.any():
        return {}
    split = Split(labels, np.zeros(len(rows), int), periods, draws, days, days)
    table = lift_table(labels, scores, weights, periods, split.folds, reaches=[REACH], fewest_converters=1)
    return asdict(cross_validated_auc(split, scores)) | next(iter(table.to_dict("records")), {})


def _measure_campaign(
    project: Project, pooled: Pooled, as_of: int, campaign: Campaign, reported: _Reported, rows: pd.DataFrame
) -> list[dict[str, Any]]:
    """Measure one campaign's served model and each simple rule, and return a row of `COLUMNS` for each.

    `rows` are the horizon's converters and a sample of the others, as a seed set would hold them. Only those count
    whom the campaign could have listed: `passes` marks them, but for `max_probability`.
    """
    evidence = reported.evidence
    users = pooled.space.encoder.encode(Profiles.open(project).at(rows["user_id"].to_numpy(), as_of))
    likeness = SeedSet.open(project, campaign.key).likeness_now().columns(users.memories)
    scores = {evidence.served: Model.calibrated(project, pooled, campaign.key).logits(users)}
    rules = rule_scores(users.snapshot.column, likeness)
    scores |= {rule: pd.Series(values).rank().to_numpy() for rule, values in rules.items()}
    probabilities = expit(scores[evidence.served])
    max_probability = audience_settings(project, campaign).max_probability or 1
    is_listable = rows["passes"].to_numpy() & (probabilities <= max_probability)
    rows, probabilities = rows[is_listable], probabilities[is_listable]
    if is_listable.all() and evidence.population is None:
        predicted = (evidence.forecast_rate or 0) * rows["weight"].sum()
    else:
        predicted = float(probabilities @ rows["weight"].to_numpy())
    served_figures = revenue.revenue_found(rows, probabilities, REACH)
    served_figures["predicted_converters"] = predicted
    served_figures["predicted_low"], served_figures["predicted_high"] = evidence.interval(predicted)
    shared = {
        "as_of": str(day_date(as_of)),
        "horizon_days": evidence.horizon_days,
        "campaign_id": campaign.id,
        "converters": int(rows["label"].sum()),
        "users": round(rows["weight"].sum()),
    }
    return [
        {
            **shared,
            "model": name,
            "served": name == evidence.served,
            "reported_auc": evidence.auc(name).auc,
            "reported_lift": reported.lifts.get(name),
            **_delivered(rows, ranking[is_listable]),
            **(served_figures if name == evidence.served else {}),
        }
        for name, ranking in scores.items()
    ]


def _without_converters(candidates: Candidates, as_of: int, users: int) -> cutoffs.Examples:
    """Return a sample that stands for a campaign's `users`, none of whom converted."""
    user_ids = candidates.reference_sample(as_of)
    rows = {"user_id": user_ids, "person_id": user_ids, "label": False, "day": as_of, "known_day": as_of}
    return cutoffs.Examples(pd.DataFrame(rows | {"reached": 0, "period": 0}), users)


def outcomes(project: Project, logs_end: int) -> pd.DataFrame:
    """Measure the models in the store on the horizon after their as-of day, and return a table of `COLUMNS`.

    It covers each trained campaign whose horizon ends by the day `logs_end`, even if nobody converted. One that had
    no event by the end of its horizon is left out: it was never shown.
    """
    roster = read_roster(project)
    candidates = read_candidates(project, Profiles.open(project))
    logs = read_logs(project, candidates, roster.active, logs_end, roster.as_of)
    first_days = _first_event_days(project)
    campaigns, reports, samples = [], [], []
    for campaign, reported, log in zip(
        roster.active, _reported(project, roster.as_of, roster.active), logs, strict=True
    ):
        settings = campaign.settings(project.settings.seeds)
        end = roster.as_of + settings.horizon_days
        if end > logs_end or first_days.get(campaign.id, end) >= end:
            continue
        period = cutoffs.count_periods(candidates, log, logs_end, settings.repeat, [(roster.as_of, end)])
        if period["converters"].any():
            examples = cutoffs.draw_examples(candidates, log, settings, period, _NEGATIVES_PER_CONVERTER)
        else:
            examples = _without_converters(candidates, roster.as_of, period["users"].sum())
        campaigns.append(campaign)
        reports.append(reported)
        samples.append(labelled_rows(campaign.id, examples))
    samples = [
        rows.assign(passes=passes)
        for rows, passes in zip(samples, passes_filters(project, campaigns, samples), strict=True)
    ]
    results = project.engine.map_in_processes(
        partial(_measure_campaign, project, Pooled.open(project), roster.as_of),
        campaigns,
        reports,
        revenue.with_values(project, roster.as_of, logs_end, list(zip(campaigns, samples, strict=True))),
    )
    return pd.DataFrame([row for rows in results for row in rows], columns=COLUMNS)


def _first_event_days(project: Project) -> dict[str, int]:
    """Return the day of each campaign's first event of any kind, by campaign id."""
    with project.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(project, "ad_events"))
        query = "SELECT campaign_id, min(timestamp::DATE) - DATE '1970-01-01' FROM ad_events GROUP BY ALL"
        return dict(sql.sql(query).fetchall())
