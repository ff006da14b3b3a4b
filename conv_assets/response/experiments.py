"""Chapelle, Manavoglu and Rosales's two experiments, on this project's clicks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr, stdtrit

from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import Engine
from conv_assets.project.store import Artifact
from conv_assets.response.hashing import Feature, feature_keys
from conv_assets.response.labels import read_views
from conv_assets.response.metrics import METRICS, measure
from conv_assets.response.model import HashedModel
from conv_assets.response.outages import without_outages
from conv_assets.response.sample import LabelledRows
from conv_assets.response.training import ResponseModels
from conv_assets.roster import Roster

_MOST_ROWS = 300_000
_DRAWN_SHARE = 0.8
_SHARES = (1, 0.3, 0.1, 0.03, 0.01)
_WEIGHT_BYTES = 4
_KEY_BYTES = 8
_RARE = 20
"""Rarer values look informative by chance, so they come last."""
Result = dict[str, Any]


def _recoded(rows: LabelledRows, keys: np.ndarray) -> LabelledRows:
    """Replace the fields by one for each row of `keys`, (features, rows)."""
    return replace(rows, fields={str(i): values.astype(np.uint32) for i, values in enumerate(keys)})


def _hashing(
    model: HashedModel, train: LabelledRows, test: LabelledRows, random: np.random.Generator
) -> Iterator[Result]:
    """Compare hashing with dictionaries of the same size in bytes, at six sizes.

    A dictionary stores a key beside each weight. The values that it leaves out share one weight per feature.
    """
    variances: dict[Feature, float] = {
        (str(i),): variance for i, variance in enumerate(model.feature_variance)
    }
    salt = random.integers(2**32, dtype=np.uint64)
    train_keys, test_keys = (feature_keys(rows.fields, model.features) ^ salt for rows in (train, test))
    values, inverse, counts = np.unique(train_keys, return_inverse=True, return_counts=True)
    hits = np.bincount(inverse.ravel(), np.tile(train.label, len(train_keys)))
    base = train.label.mean()
    informative = rel_entr(hits, counts * base) + rel_entr(counts - hits, counts * (1 - base))
    informative = np.where(counts >= _RARE, informative, counts - _RARE)
    ranked = {"dictionary by count": counts, "dictionary by information": informative}
    for bits in np.unique(np.linspace(5, min(np.log2(8 * len(values)), 24), 6).round().astype(int)).tolist():
        size = _WEIGHT_BYTES * 2**bits
        encodings = {"hashing": (train_keys, test_keys, bits)}
        for method, worth in ranked.items():
            kept = values[np.argsort(-worth, kind="stable")[: size // (_WEIGHT_BYTES + _KEY_BYTES)]]
            encodings[method] = (
                np.where(np.isin(train_keys, kept), train_keys, 0),
                np.where(np.isin(test_keys, kept), test_keys, 0),
                24,
            )
        for method, (earlier, later, width) in encodings.items():
            fitted = HashedModel.fit(_recoded(train, earlier), variances, width)
            scores = fitted.scores(_recoded(test, later).fields)
            yield {"method": method, "model_bytes": size, **measure(scores, test)}


def _sampling(
    model: HashedModel, train: LabelledRows, test: LabelledRows, random: np.random.Generator
) -> Iterator[Result]:
    """Compare keeping a share of the negatives with keeping the same share of all rows."""
    variances = dict(zip(model.features, model.feature_variance, strict=True))
    uniforms = random.random(len(train))
    for share in _SHARES:
        negatives = replace(train, rate=train.rate * share)[train.label | (uniforms < share)]
        for method, rows in {"negatives": negatives, "all rows": train[uniforms < share]}.items():
            scores = HashedModel.fit(rows, variances, model.bits).scores(test.fields)
            yield {"method": method, "share_kept": share, "examples": len(rows), **measure(scores, test)}


def _draw(
    model: HashedModel, train: LabelledRows, test: LabelledRows, seed: int
) -> tuple[list[Result], list[Result]]:
    """Run both experiments on one random sample of the training rows."""
    random = np.random.default_rng(seed)
    train = train[random.random(len(train)) < min(_DRAWN_SHARE, _MOST_ROWS / len(train))]
    return list(_hashing(model, train, test, random)), list(_sampling(model, train, test, random))


def _summary(results: list[Result], by: list[str], means: list[str]) -> pd.DataFrame:
    """Average the draws for each value of `by`, with 95% intervals for the metrics and none for `means`."""
    groups = pd.DataFrame(results).groupby(by)
    table = groups[means].mean().assign(draws=groups.size())
    for metric in METRICS:
        mean = groups[metric].mean()
        half_width = groups[metric].sem() * stdtrit(table["draws"] - 1, 0.975)
        table[metric] = mean
        table[f"{metric}_low"] = mean - half_width
        table[f"{metric}_high"] = mean + half_width
    return table.reset_index()


def study(
    click_model: Artifact, labelled: Artifact, roster: Roster, engine: Engine, draws: int
) -> dict[str, pd.DataFrame]:
    """Run the experiments on the click model's first group of campaigns.

    Each of the `draws` takes other training rows and another hash function. All are scored on the same later days,
    so the 95% intervals show what the draw changes, and not what other test days would.

    Returns:
        The tables `response_hashing` and `response_sampling` by name, or nothing if no click model could be trained.
    """
    trained = ResponseModels(click_model)
    if not trained.groups:
        return {}
    group = trained.groups[0]
    in_group = np.array([trained.group_of(key) == group for key in roster.campaigns])
    rows = read_views(labelled).without_signals()
    campaign_ids = [campaign.id for campaign in roster.campaigns.values()]
    rows, _ = without_outages(rows[in_group[rows.campaign]], campaign_ids)
    day = trained.record(group)["schedule"]["test"]
    test = rows.days(day)
    draw = partial(_draw, trained.model(group), rows.days(end=day), test[:: 1 + len(test) // _MOST_ROWS])
    done = list(tracked(engine.map(draw, range(draws)), draws, "Response experiments"))
    hashing = [row for hashing_rows, _ in done for row in hashing_rows]
    sampling = [row for _, sampling_rows in done for row in sampling_rows]
    return {
        "response_hashing": _summary(hashing, ["method", "model_bytes"], []),
        "response_sampling": _summary(sampling, ["method", "share_kept"], ["examples"]),
    }
