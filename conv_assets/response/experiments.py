"""Chapelle, Manavoglu and Rosales's two experiments, on this project's clicks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr, stdtrit

from conv_assets.project import Scope
from conv_assets.project.basics.progress import tracked
from conv_assets.response.hashing import Feature, feature_keys
from conv_assets.response.metrics import METRICS, measure
from conv_assets.response.model import Model
from conv_assets.response.sample import Sample
from conv_assets.response.training import Trained, read_sample
from conv_assets.roster import read_roster

_MOST_ROWS, _DRAWN_SHARE = 300_000, 0.8
_SHARES = (1, 0.3, 0.1, 0.03, 0.01)
_WEIGHT_BYTES, _KEY_BYTES = 4, 8
_RARE = 20
"""Rarer values look informative by chance, so they come last."""
Result = dict[str, Any]


def _recoded(rows: Sample, keys: np.ndarray) -> Sample:
    return replace(rows, fields={str(i): values.astype(np.uint32) for i, values in enumerate(keys)})


def _hashing(model: Model, train: Sample, test: Sample, random: np.random.Generator) -> Iterator[Result]:
    """A dictionary stores a key beside each weight. The values it leaves out share one weight per feature."""
    variances: dict[Feature, float] = {
        (str(i),): variance for i, variance in enumerate(model.feature_variance)
    }
    salt = random.integers(2**32, dtype=np.uint64)
    known, new = (feature_keys(rows.fields, model.features) ^ salt for rows in (train, test))
    values, inverse, counts = np.unique(known, return_inverse=True, return_counts=True)
    hits = np.bincount(inverse.ravel(), np.tile(train.label, len(known)))
    base = train.label.mean()
    informative = rel_entr(hits, counts * base) + rel_entr(counts - hits, counts * (1 - base))
    informative = np.where(counts >= _RARE, informative, counts - _RARE)
    ranked = {"dictionary by count": counts, "dictionary by information": informative}
    for bits in np.unique(np.linspace(5, min(np.log2(8 * len(values)), 24), 6).round().astype(int)).tolist():
        size = _WEIGHT_BYTES * 2**bits
        ways = {"hashing": (known, new, bits)}
        for method, worth in ranked.items():
            kept = values[np.argsort(-worth, kind="stable")[: size // (_WEIGHT_BYTES + _KEY_BYTES)]]
            ways[method] = (known * np.isin(known, kept), new * np.isin(new, kept), 24)
        for method, (earlier, later, width) in ways.items():
            scores = Model.fit(_recoded(train, earlier), variances, width).scores(
                _recoded(test, later).fields
            )
            yield {"method": method, "model_bytes": size, **measure(scores, test)}


def _sampling(model: Model, train: Sample, test: Sample, random: np.random.Generator) -> Iterator[Result]:
    variances, luck = (
        dict(zip(model.features, model.feature_variance, strict=True)),
        random.random(len(train)),
    )
    for share in _SHARES:
        negatives = replace(train, rate=train.rate * share)[train.label | (luck < share)]
        for method, rows in {"negatives": negatives, "all rows": train[luck < share]}.items():
            scores = Model.fit(rows, variances, model.bits).scores(test.fields)
            yield {"method": method, "share_kept": share, "examples": len(rows), **measure(scores, test)}


def _draw(model: Model, train: Sample, test: Sample, seed: int) -> tuple[list[Result], list[Result]]:
    random = np.random.default_rng(seed)
    train = train[random.random(len(train)) < min(_DRAWN_SHARE, _MOST_ROWS / len(train))]
    return list(_hashing(model, train, test, random)), list(_sampling(model, train, test, random))


def _summary(results: list[Result], by: list[str], means: list[str]) -> pd.DataFrame:
    groups = pd.DataFrame(results).groupby(by)
    table = groups[means].mean().assign(draws=groups.size())
    for metric in METRICS:
        mean, reach = groups[metric].mean(), groups[metric].sem() * stdtrit(table["draws"] - 1, 0.975)
        table[metric], table[f"{metric}_low"], table[f"{metric}_high"] = mean, mean - reach, mean + reach
    return table.reset_index()


def study(scope: Scope, draws: int = 5) -> dict[str, pd.DataFrame]:
    """`response_hashing` and `response_sampling`, or nothing without a click model.

    Each draw takes other training rows and another hash function. All are scored on the same later days, so
    the 95% intervals show what the draw changes, and not what other test days would.
    """
    trained = Trained(scope.store.get("click_model"))
    if not trained.groups:
        return {}
    group, rows = trained.groups[0], read_sample(scope, "click")
    rows = rows[
        np.array([trained.group_of(key) == group for key in read_roster(scope).campaigns])[rows.campaign]
    ]
    day = trained.record(group)["schedule"]["test"]
    test = rows.days(day)
    draw = partial(_draw, trained.model(group), rows.days(end=day), test[:: 1 + len(test) // _MOST_ROWS])
    done = list(tracked(scope.engine.map(draw, range(draws)), draws, "Response experiments"))
    hashing, sampling = ([row for rows in each for row in rows] for each in zip(*done, strict=True))
    return {
        "response_hashing": _summary(hashing, ["method", "model_bytes"], []),
        "response_sampling": _summary(sampling, ["method", "share_kept"], ["examples"]),
    }
