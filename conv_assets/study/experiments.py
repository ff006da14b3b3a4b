"""The experiments of Liu, Pandey, Agarwal and Josifovski's section 4: running the trials, and tabulating them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.maths.family import Family
from conv_assets.maths.folds import FOLDS
from conv_assets.maths.local import GRIDS
from conv_assets.project import Project
from conv_assets.project.basics.progress import tracked
from conv_assets.study.cohorts import ALL, GROUPS, LENDS, MEASURED, Cohort, campaign_table, load_cohorts
from conv_assets.study.estimates import BUCKETS, estimate
from conv_assets.study.trials import POOLED_SIZES, SEED_SIZES, YOUNG, TrialKey, local_trials, pooled_trials
from conv_assets.training.corpus import Corpus

_BATCHES = 4
Row = dict[str, Any]


@dataclass(frozen=True)
class StudyPlan:
    """What the study fits.

    Attributes:
        algorithms: The local algorithms to compare.
        main: The local algorithm that the pooled models are set against: the one with their loss.
        draws: How often each fit is repeated on another sample of the training rows.
        family: The definition of the pooled models.
    """

    algorithms: Sequence[str]
    main: str
    draws: int
    family: Family


def _run(plan: StudyPlan, cohorts: list[Cohort], batch: list[int], fold: int) -> dict[TrialKey, np.ndarray]:
    """Run every trial of the cohorts at the positions `batch` on one fold. Each tally is (draws, 2, BUCKETS)."""
    trials = [
        local_trials(plan.algorithms, plan.main, plan.draws, cohorts[position], fold) for position in batch
    ]
    if len(cohorts) > 1:
        trials.append(pooled_trials(plan.family, plan.draws, cohorts, batch, fold))
    tallies: dict[TrialKey, np.ndarray] = {}
    for trial in trials:
        for key, draw, tally in trial:
            tallies.setdefault(key, np.zeros((plan.draws, 2, BUCKETS)))[draw] = tally
    return tallies


def _measure(
    project: Project, plan: StudyPlan, cohorts: Any, measured: list[int]
) -> dict[TrialKey, np.ndarray]:
    """Run all trials on the engine. Each tally is (folds, draws, 2, BUCKETS).

    `cohorts` is the engine's handle on the list of cohorts, and `measured` holds positions in it.
    """
    batches = [measured[first::_BATCHES] for first in range(min(_BATCHES, len(measured)))]
    tasks = list(product(batches, range(FOLDS)))
    done = project.engine.map(partial(_run, plan), [cohorts] * len(tasks), *zip(*tasks, strict=True))
    tallies: dict[TrialKey, np.ndarray] = {}
    for (_, fold), fold_tallies in zip(tasks, tracked(done, len(tasks), "Audience experiments"), strict=True):
        for key, tally in fold_tallies.items():
            tallies.setdefault(key, np.zeros((FOLDS, *tally.shape)))[fold] = tally
    return tallies


@dataclass(frozen=True)
class _CampaignSet:
    """The campaigns that a row of a table averages over: all, a size group, or the one with `campaign_id`."""

    group: str
    campaigns: pd.DataFrame
    tallies: dict[TrialKey, np.ndarray]
    campaign_id: str | None = None

    def row(self, model: str, x: int, against: str | None = None, lane: int | None = None) -> Row:
        """Return a model's mean AUC at x, and its gain over the model `against` if that is given. See `TrialKey`."""
        ids = self.campaigns["campaign_id"]
        model_tallies = [self.tallies[TrialKey(campaign_id, model, x, lane)] for campaign_id in ids]
        row: Row = {
            "group": self.group,
            "campaign_id": self.campaign_id,
            "campaigns": len(ids),
            "model": model,
        }
        row |= dict(zip(("auc", "auc_low", "auc_high"), estimate(model_tallies), strict=True))
        if against:
            gain = estimate(
                model_tallies, [self.tallies[TrialKey(campaign_id, against, x)] for campaign_id in ids]
            )
            row |= dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
        return row

    def at(self, x: int) -> Row:
        """Return the columns that describe x. It is an upper bound, so `converters` is the mean number learned from."""
        held = self.campaigns["trainable"].clip(upper=x).mean()
        return {"x": "all" if x == ALL else str(x), "converters": round(held, 1)}


def _tables(
    plan: StudyPlan, measured: pd.DataFrame, tallies: dict[TrialKey, np.ndarray]
) -> Iterator[tuple[str, Row]]:
    """Yield every row of the study's tables, each with its table's name."""
    main = plan.main
    pooled = any(key.model == "merge" for key in tallies)
    campaign_sets = [_CampaignSet("all", measured, tallies)]
    for group in GROUPS:
        members = measured[measured["group"] == group]
        if len(members):
            campaign_sets.append(_CampaignSet(group, members, tallies))
    for campaign in measured.itertuples():
        campaign_sets.append(
            _CampaignSet(campaign.group, measured.loc[[campaign.Index]], tallies, campaign.campaign_id)
        )
    for campaign_set in campaign_sets:
        for algorithm in dict.fromkeys([main, *plan.algorithms]):
            yield "algorithms", campaign_set.row(algorithm, ALL, main)
            for lane, constant in enumerate(GRIDS[algorithm]):
                yield "constants", campaign_set.row(algorithm, ALL, lane=lane) | {"constant": constant}
        for x in SEED_SIZES:
            if x in (0, ALL) or x < campaign_set.campaigns["trainable"].max():
                yield "seed_size", campaign_set.row(main, x) | campaign_set.at(x) | {"model": "local"}
                if pooled:
                    yield "seed_size", campaign_set.row("merge", x, main) | campaign_set.at(x)
        if pooled:
            for x in POOLED_SIZES["interaction"]:
                yield "interaction", campaign_set.row("interaction", x, "merge") | campaign_set.at(x)
            yield "global_local", campaign_set.row(main, YOUNG) | campaign_set.at(YOUNG) | {"model": "local"}
            for model in ("merge", "interaction", "global_local", "offset"):
                name = "joint" if model == "global_local" else model
                yield (
                    "global_local",
                    campaign_set.row(model, YOUNG, main) | campaign_set.at(YOUNG) | {"model": name},
                )


def _frame(rows: list[Row]) -> pd.DataFrame:
    """Make a table with the figures last, and rounded."""
    frame = pd.DataFrame(rows)
    figures = [column for column in frame if column.startswith(("auc", "gain"))]
    return frame[[*frame.columns.drop(figures), *figures]].round(dict.fromkeys(figures, 4))


def audience_tables(project: Project, draws: int) -> dict[str, pd.DataFrame]:
    """Run the experiments on the project's seed sets, and return their tables by name.

    Rows without a `campaign_id` are for groups of campaigns. What the data cannot measure has no table.
    """
    corpus = Corpus.learn(project)
    settings = project.settings.models
    campaigns = campaign_table(project, corpus)
    measured = campaigns[campaigns["role"] == MEASURED]
    if measured.empty:
        return {"campaign_sizes": campaigns}
    position = {campaign.id: index for index, campaign in enumerate(corpus.campaigns)}
    lenders = campaigns.loc[campaigns["role"] == LENDS, "campaign_id"]
    chosen = [position[campaign_id] for campaign_id in (*measured["campaign_id"], *lenders)]
    corpus = replace(
        corpus,
        campaigns=[corpus.campaigns[i] for i in chosen],
        seed_sets=[corpus.seed_sets[i] for i in chosen],
    )
    splits = [seed_set.split for seed_set in corpus.seed_sets[: len(measured)]]
    trainable = [
        np.mean([split.labels[split.training(fold)].sum() for fold in range(FOLDS)]) for split in splits
    ]
    plan = StudyPlan(settings.local_algorithms, settings.loss, draws, corpus.family)
    [cohorts] = project.engine.persist(load_cohorts, [corpus])
    tallies = _measure(project, plan, cohorts, list(range(len(measured))))
    rows: dict[str, list[Row]] = {}
    for name, row in _tables(plan, measured.assign(trainable=trainable), tallies):
        rows.setdefault(name, []).append(row)
    return {"campaign_sizes": campaigns} | {name: _frame(table) for name, table in rows.items()}
