"""The experiments of Liu, Pandey, Agarwal and Josifovski's section 4: runs the trials and tabulates them."""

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
from conv_assets.study.trials import POOLED_SIZES, SEED_SIZES, YOUNG, Key, local_trials, pooled_trials
from conv_assets.training.corpus import Corpus

_BATCHES = 4
Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    algorithms: Sequence[str]
    main: str
    """The local algorithm that the pooled models are set against: the one with their loss."""
    draws: int
    family: Family


def _run(plan: Plan, cohorts: list[Cohort], batch: list[int], fold: int) -> dict[Key, np.ndarray]:
    trials = [local_trials(plan.algorithms, plan.main, plan.draws, cohorts[c], fold) for c in batch]
    if len(cohorts) > 1:
        trials.append(pooled_trials(plan.family, plan.draws, cohorts, batch, fold))
    tallies: dict[Key, np.ndarray] = {}
    for trial in trials:
        for key, draw, tally in trial:
            tallies.setdefault(key, np.zeros((plan.draws, 2, BUCKETS)))[draw] = tally
    return tallies


def _measure(project: Project, plan: Plan, cohorts: Any, measured: list[int]) -> dict[Key, np.ndarray]:
    """Tallies by fold and draw. `cohorts` is the engine's handle, and `measured` holds positions in it."""
    batches = [measured[first::_BATCHES] for first in range(min(_BATCHES, len(measured)))]
    tasks = list(product(batches, range(FOLDS)))
    done = project.engine.map(partial(_run, plan), [cohorts] * len(tasks), *zip(*tasks, strict=True))
    tallies: dict[Key, np.ndarray] = {}
    for (_, fold), found in zip(tasks, tracked(done, len(tasks), "Audience experiments"), strict=True):
        for key, tally in found.items():
            tallies.setdefault(key, np.zeros((FOLDS, *tally.shape)))[fold] = tally
    return tallies


@dataclass(frozen=True)
class _Scope:
    """One campaign or a group of them."""

    group: str
    campaigns: pd.DataFrame
    tallies: dict[Key, np.ndarray]
    campaign_id: str | None = None

    def row(self, model: str, x: int, against: str | None = None, lane: int | None = None) -> Row:
        ids = self.campaigns["campaign_id"]
        own = [self.tallies[Key(each, model, x, lane)] for each in ids]
        row: Row = {
            "group": self.group,
            "campaign_id": self.campaign_id,
            "campaigns": len(ids),
            "model": model,
        }
        row |= dict(zip(("auc", "auc_low", "auc_high"), estimate(own), strict=True))
        if against:
            gain = estimate(own, [self.tallies[Key(each, against, x)] for each in ids])
            row |= dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
        return row

    def at(self, x: int) -> Row:
        """x is an upper bound, so `converters` says how many a campaign learned from, on average."""
        held = self.campaigns["trainable"].clip(upper=x).mean()
        return {"x": "all" if x == ALL else str(x), "converters": round(held, 1)}


def _tables(plan: Plan, measured: pd.DataFrame, tallies: dict[Key, np.ndarray]) -> Iterator[tuple[str, Row]]:
    main, pooled = plan.main, any(key.model == "merge" for key in tallies)
    scopes = [_Scope("all", measured, tallies)]
    scopes += [_Scope(g, some, tallies) for g in GROUPS if len(some := measured[measured["group"] == g])]
    scopes += [
        _Scope(c.group, measured.loc[[c.Index]], tallies, c.campaign_id) for c in measured.itertuples()
    ]
    for scope in scopes:
        for algorithm in dict.fromkeys([main, *plan.algorithms]):
            yield "algorithms", scope.row(algorithm, ALL, main)
            for lane, constant in enumerate(GRIDS[algorithm]):
                yield "constants", scope.row(algorithm, ALL, lane=lane) | {"constant": constant}
        for x in SEED_SIZES:
            if x in (0, ALL) or x < scope.campaigns["trainable"].max():
                yield "seed_size", scope.row(main, x) | scope.at(x) | {"model": "local"}
                if pooled:
                    yield "seed_size", scope.row("merge", x, main) | scope.at(x)
        if pooled:
            for x in POOLED_SIZES["interaction"]:
                yield "interaction", scope.row("interaction", x, "merge") | scope.at(x)
            yield "global_local", scope.row(main, YOUNG) | scope.at(YOUNG) | {"model": "local"}
            for model in ("merge", "interaction", "global_local", "offset"):
                name = "joint" if model == "global_local" else model
                yield "global_local", scope.row(model, YOUNG, main) | scope.at(YOUNG) | {"model": name}


def _frame(rows: list[Row]) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    figures = [column for column in frame if column.startswith(("auc", "gain"))]
    return frame[[*frame.columns.drop(figures), *figures]].round(dict.fromkeys(figures, 4))


def audience_tables(project: Project, draws: int) -> dict[str, pd.DataFrame]:
    """By name. Rows without a `campaign_id` are groups. What the data cannot measure has no table."""
    corpus, settings = Corpus.learn(project), project.settings.models
    campaigns = campaign_table(project, corpus)
    measured = campaigns[campaigns["role"] == MEASURED]
    if measured.empty:
        return {"campaign_sizes": campaigns}
    position = {campaign.id: index for index, campaign in enumerate(corpus.campaigns)}
    taking_part = campaigns.loc[campaigns["role"] == LENDS, "campaign_id"]
    chosen = [position[each] for each in (*measured["campaign_id"], *taking_part)]
    corpus = replace(
        corpus,
        campaigns=[corpus.campaigns[i] for i in chosen],
        seed_sets=[corpus.seed_sets[i] for i in chosen],
    )
    splits = [seed_set.split for seed_set in corpus.seed_sets[: len(measured)]]
    trainable = [np.mean([s.labels[s.training(fold)].sum() for fold in range(FOLDS)]) for s in splits]
    plan = Plan(settings.local_algorithms, settings.loss, draws, corpus.family)
    [cohorts] = project.engine.persist(load_cohorts, [corpus])
    tallies = _measure(project, plan, cohorts, list(range(len(measured))))
    rows: dict[str, list[Row]] = {}
    for name, row in _tables(plan, measured.assign(trainable=trainable), tallies):
        rows.setdefault(name, []).append(row)
    return {"campaign_sizes": campaigns} | {name: _frame(each) for name, each in rows.items()}
