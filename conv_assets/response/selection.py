"""Which fields and conjunctions to use: forward selection by conditional mutual information on later rows.

Given the scores so far, a candidate gets one correction per value, Σ(y − p) / (λ + Σp(1 − p)), from the
earlier rows. Its gain is what that adds to the log-likelihood of the later rows, where a unique id adds nothing.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.models.jit import kernel
from conv_assets.response.hashing import Feature
from conv_assets.response.metrics import sample_loss
from conv_assets.response.model import Model, observed_logit
from conv_assets.response.sample import Sample

Array = np.ndarray
_PENALTIES = 4.0 ** np.arange(0, 5)
_CELLS = 2**18
_PAIRED_FIELDS = 40
_GIVEAWAY = 0.5
"""A field that alone removes this share of the loss was filled in after the response."""


@dataclass(frozen=True)
class Candidate:
    fields: Feature
    verdict: str
    gain: float
    """In nats per later row, given the features chosen before it."""
    variance: float


@kernel
def _joint(first: Array, second: Array, second_size: int, cells: int) -> Array:
    out = np.empty(len(first), np.uint32)
    for i in range(len(out)):
        code = np.uint64(first[i]) * np.uint64(second_size) + np.uint64(second[i])
        out[i] = code if cells < _CELLS else (code * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(46)
    return out


@kernel
def _corrections(codes: Array, cells: int, split: int, slopes: Array) -> tuple[float, float, Array]:
    """At the best penalty: the gain to second order, the penalty, and each value's correction."""
    sums = np.zeros((cells, 2, 2), np.float32)
    for i in range(len(codes)):
        part = np.uint32(i >= split)
        sums[codes[i], part, 0] += slopes[i, 0]
        sums[codes[i], part, 1] += slopes[i, 1]
    gains = np.zeros(len(_PENALTIES))
    for cell in range(cells):
        if sums[cell, 0, 1] > 0 and sums[cell, 1, 1] > 0:
            for k in range(len(gains)):
                step = min(max(sums[cell, 0, 0] / (_PENALTIES[k] + sums[cell, 0, 1]), -2.0), 2.0)
                gains[k] += step * sums[cell, 1, 0] - 0.5 * step**2 * sums[cell, 1, 1]
    penalty = _PENALTIES[gains.argmax()]
    return gains.max(), penalty, sums[:, 0]


class _Search:
    def __init__(self, rows: Sample, split: int, bits: int) -> None:
        self.rows, self.split, self.bits = rows, split, bits
        self.codes: dict[str, tuple[Array, int]] = {}
        for name, values in rows.fields.items():
            codes, distinct = pd.factorize(values)
            self.codes[name] = codes.astype(np.uint32), len(distinct)
        self.ranking: dict[Feature, Candidate] = {}
        self.chosen: dict[Feature, float] = {}

    def freeze(self, scores: Array) -> None:
        seen, slope = observed_logit(scores, self.rows)
        chance = expit(seen)
        slopes = [(self.rows.label - chance) * slope, chance * (1 - chance) * slope**2]
        self.scores, self.slopes = scores, np.stack(slopes, axis=1, dtype=np.float32)

    def refit(self, variances: dict[Feature, float]) -> None:
        self.freeze(Model.fit(self.rows[: self.split], variances, self.bits).scores(self.rows.fields))

    def cells(self, feature: Feature) -> tuple[Array, int]:
        codes, size = self.codes[feature[0]]
        for other, other_size in map(self.codes.__getitem__, feature[1:]):
            size = min(size * other_size, _CELLS)
            codes = _joint(codes, other, other_size, size)
        return codes, size

    def gain(self, feature: Feature) -> float:
        gain, penalty, _ = _corrections(*self.cells(feature), self.split, self.slopes)
        self.ranking[feature] = Candidate(
            feature, "no gain", gain / (len(self.rows) - self.split), 1 / penalty
        )
        return gain

    def choose(self, feature: Feature) -> None:
        codes, size = self.cells(feature)
        gain, penalty, sums = _corrections(codes, size, self.split, self.slopes)
        self.chosen[feature] = 1 / penalty
        self.ranking[feature] = Candidate(
            feature, "selected", gain / (len(self.rows) - self.split), 1 / penalty
        )
        self.freeze(self.scores + np.clip(sums[:, 0] / (penalty + sums[:, 1]), -2, 2)[codes])

    def best(self, candidates: list[Feature], least: float) -> list[Feature]:
        """Those that gain more than `least`, best first."""
        gains = {feature: self.gain(feature) for feature in candidates if feature not in self.chosen}
        return sorted((feature for feature in gains if gains[feature] > least), key=lambda f: -gains[f])

    def gives_away(self, name: str) -> bool:
        """Judged by exact rates per value, with the values that are new in the later rows as one."""
        (codes, size), label, split = self.codes[name], self.rows.label, self.split
        counts = np.bincount(codes[:split], minlength=size)
        codes = np.where(counts[codes] > 1, codes, size)
        base = label[:split].mean()
        hits, counts = (np.bincount(codes[:split], w, size + 1) for w in (label[:split], None))
        chance = ((hits + base) / (counts + 1))[codes[split:]]
        losses = [-np.log(np.where(label[split:], p, 1 - p) + 1e-15).sum() for p in (chance, base)]
        return bool(losses[0] < (1 - _GIVEAWAY) * losses[1])


def select(rows: Sample, split: int, bits: int, max_conjunctions: int) -> list[Candidate]:
    """All candidates, the selected ones first and in the order chosen. Rows from `split` on are the later ones.

    The first field is always used. A conjunction must gain the log of the number tried, which chance
    rarely does, and brings its fields along for rows in which one of them is new or missing.
    """
    search, (first, *others) = _Search(rows, split, bits), rows.fields
    search.refit({(first,): 1e-9})
    leaks = [name for name in others if search.gives_away(name)]
    names = [first, *(name for name in others if name not in leaks)]
    search.choose((first,))
    singles: list[Feature] = [(name,) for name in names]
    while left := search.best(singles, 0):
        search.choose(left[0])
    repeating = [name for name in names if search.codes[name][1] < len(rows) / 2]
    paired = sorted(repeating, key=lambda name: -search.ranking[name,].gain)[:_PAIRED_FIELDS]
    left = list(combinations(sorted(paired), 2))
    least = 1 + np.log(1 + len(left))
    for _ in range(max_conjunctions):
        search.refit(search.chosen)
        if not (left := search.best(left, least)):
            break
        for part in [(name,) for name in left[0] if (name,) not in search.chosen]:
            search.choose(part)
        search.choose(left[0])
        left += [tuple(sorted([*left[0], name])) for name in paired if name not in left[0]]
    rest = sorted(
        (c for c in search.ranking.values() if c.fields not in search.chosen), key=lambda c: -c.gain
    )
    late = [Candidate((name,), "gives the label away", np.nan, np.nan) for name in leaks]
    return [*(search.ranking[feature] for feature in search.chosen), *rest, *late]


def tune(earlier: Sample, later: Sample, ranking: list[Candidate], bits: int) -> dict[Feature, float]:
    """The selected features' prior variances, scaled together for the least loss on the later rows."""

    def scaled(factor: float) -> dict[Feature, float]:
        return {c.fields: c.variance * factor for c in ranking if c.verdict == "selected"}

    def loss(factor: float) -> float:
        return sample_loss(Model.fit(earlier, scaled(factor), bits).scores(later.fields), later)

    return scaled(min((1, 1 / 3, 1 / 9), key=loss))
