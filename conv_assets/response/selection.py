"""Which fields and conjunctions to use: forward selection by conditional mutual information on later rows.

Given the scores so far, a candidate gets one correction per value, Σ(y − p) / (λ + Σp(1 − p)), from the
earlier rows. Its gain is what that adds to the later rows' log-likelihood, where a unique id adds nothing.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from conv_assets.maths.jit import kernel
from conv_assets.response.hashing import Feature
from conv_assets.response.metrics import sample_loss
from conv_assets.response.model import HashedModel, derivatives
from conv_assets.response.sample import LabelledRows, is_signal

Array = np.ndarray
_PENALTIES = 4.0 ** np.arange(0, 5)
_CELL_BITS = 18
_PAIRED_FIELDS = 40
"""Conjunctions are made of this many of the best fields."""
_LEAST_GAIN, _HEAD_START = 1.0, 0.5
"""In nats, over all later rows."""
_GIVEAWAY = 0.5
"""A field that alone removes this share of the loss was filled in after the response."""
_FIRST_VARIANCE = 0.04


@dataclass(frozen=True)
class FeatureCandidate:
    """A field or conjunction that selection tried, with the `verdict` on it in words."""

    fields: Feature
    verdict: str
    gain: float
    """In nats per later row, given the features that were chosen when it was last tried."""


def _least_gain(candidates: int) -> float:
    """Return the gain in nats that the best of this many candidates rarely reaches by chance."""
    return _LEAST_GAIN + float(np.log(1 + candidates))


@kernel
def _joint(first: Array, second: Array, second_size: int, cells: int) -> Array:
    """Code each pair of values as one number, hashed into 2**_CELL_BITS cells if there could be more pairs."""
    out = np.empty(len(first), np.uint32)
    for i in range(len(out)):
        code = np.uint64(first[i]) * np.uint64(second_size) + np.uint64(second[i])
        folded = (code * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - _CELL_BITS)
        out[i] = code if cells < 2**_CELL_BITS else folded
    return out


def _corrections(codes: Array, cells: int, split: int, slopes: Array) -> tuple[float, float, Array]:
    """Try a correction for each value of a candidate, under each of `_PENALTIES`.

    Returns:
        The best gain, to second order; its penalty; and each value's slope and curvature summed over the earlier
        rows, (cells, 2).
    """
    sums = np.zeros((cells, 2, 2), np.float32)
    gains = np.zeros(len(_PENALTIES))
    _add_gains(codes, split, slopes, sums, gains)
    return float(gains.max()), float(_PENALTIES[gains.argmax()]), sums[:, 0]


@kernel
def _add_gains(codes: Array, split: int, slopes: Array, sums: Array, gains: Array) -> None:
    """Sum `slopes` into `sums`, (cells, earlier or later, slope or curvature), and add up `gains` by penalty."""
    for i in range(len(codes)):
        is_later = np.uint32(i >= split)
        sums[codes[i], is_later, 0] += slopes[i, 0]
        sums[codes[i], is_later, 1] += slopes[i, 1]
    for cell in range(len(sums)):
        if sums[cell, 0, 1] > 0 and sums[cell, 1, 1] > 0:
            for penalty in range(len(gains)):
                step = min(max(sums[cell, 0, 0] / (_PENALTIES[penalty] + sums[cell, 0, 1]), -2.0), 2.0)
                gains[penalty] += step * sums[cell, 1, 0] - 0.5 * step**2 * sums[cell, 1, 1]


class _ForwardSearch:
    """The state of a forward selection. The rows before position `split` are the earlier ones.

    Attributes:
        codes: By field, its values numbered in order of appearance, and how many there are.
        gains: By candidate, its gain in nats when it was last tried.
        chosen: By chosen feature, its prior variance.
    """

    def __init__(self, rows: LabelledRows, split: int, bits: int) -> None:
        self.rows = rows
        self.split = split
        self.bits = bits
        self.codes: dict[str, tuple[Array, int]] = {}
        for name, values in rows.fields.items():
            codes, distinct = pd.factorize(values)
            self.codes[name] = codes.astype(np.uint32), len(distinct)
        self.gains: dict[Feature, float] = {}
        self.chosen: dict[Feature, float] = {}

    def freeze(self, scores: Array) -> None:
        """Make these the scores that candidates have to improve on."""
        slope, curvature = derivatives(scores, self.rows)
        # A rate that moved for everyone is no candidate's merit.
        for period in (slice(self.split), slice(self.split, None)):
            slope[period] -= curvature[period] * slope[period].sum() / curvature[period].sum()
        self.scores = scores
        self.slopes = np.stack([slope, curvature], axis=1, dtype=np.float32)

    def refit(self, variances: dict[Feature, float]) -> None:
        """Fit these features together on the earlier rows, and freeze the resulting scores."""
        self.freeze(HashedModel.fit(self.rows[: self.split], variances, self.bits).scores(self.rows.fields))

    def cells(self, feature: Feature) -> tuple[Array, int]:
        """Return each row's value of the feature as a number, and the bound on those numbers."""
        codes, size = self.codes[feature[0]]
        for other, other_size in map(self.codes.__getitem__, feature[1:]):
            size = min(size * other_size, 2**_CELL_BITS)
            codes = _joint(codes, other, other_size, size)
        return codes, size

    def choose(self, feature: Feature) -> None:
        """Add a feature, and its corrections to the scores."""
        codes, size = self.cells(feature)
        self.gains[feature], penalty, sums = _corrections(codes, size, self.split, self.slopes)
        self.chosen[feature] = 1 / penalty
        self.freeze(self.scores + np.clip(sums[:, 0] / (penalty + sums[:, 1]), -2, 2)[codes])

    def best(self, candidates: list[Feature], least: float) -> list[Feature]:
        """Try the candidates that are not yet chosen, and return those that gain more than `least`, best first."""
        tried = [feature for feature in dict.fromkeys(candidates) if feature not in self.chosen]
        self.gains |= {
            candidate: _corrections(*self.cells(candidate), self.split, self.slopes)[0] for candidate in tried
        }
        return sorted(
            (candidate for candidate in tried if self.gains[candidate] > least),
            key=lambda candidate: -self.gains[candidate],
        )

    def add_conjunctions(self, candidates: list[Feature], paired: list[str], most: int) -> None:
        """Choose up to `most` conjunctions. Each brings its fields along, and is then tried with each of `paired`."""
        least = _least_gain(len(candidates))
        for _ in range(most):
            self.refit(self.chosen)
            candidates = self.best(candidates, least)
            if not candidates:
                break
            best = candidates[0]
            for single in [(name,) for name in best if (name,) not in self.chosen]:
                self.choose(single)
            self.choose(best)
            candidates += [tuple(sorted([*best, name])) for name in paired if name not in best]

    def ranking(self, kept: Collection[Feature], rejected: dict[Feature, str]) -> list[FeatureCandidate]:
        """Return every candidate with its verdict: first those that are `kept`, then the others by their gain."""
        verdicts = rejected | dict.fromkeys(kept, "weak, kept") | dict.fromkeys(self.chosen, "selected")
        order = dict.fromkeys([*kept, *sorted(self.gains, key=lambda feature: -self.gains[feature])])
        later_rows = len(self.rows) - self.split
        return [
            FeatureCandidate(
                feature, verdicts.get(feature, "too little gain"), self.gains[feature] / later_rows
            )
            for feature in order
        ]

    def recurs(self, name: str) -> bool:
        """Tell whether at least one later row in twenty has a value that an earlier row had."""
        codes, _ = self.codes[name]
        return bool((codes[self.split :] <= codes[: self.split].max()).mean() >= 0.05)

    def gives_away(self, name: str) -> bool:
        """Tell whether a field leaks the label, by plain rates per value. Values that do not repeat count as one."""
        (codes, size) = self.codes[name]
        label = self.rows.label
        split = self.split
        codes = np.where(np.bincount(codes[:split], minlength=size)[codes] > 1, codes, size)
        base = label[:split].mean()
        hits, counts = (np.bincount(codes[:split], weights, size + 1) for weights in (label[:split], None))
        chance = ((hits + base) / (counts + 1))[codes[split:]]
        losses = [
            -np.log(np.where(label[split:], predicted, 1 - predicted) + 1e-15).sum()
            for predicted in (chance, base)
        ]
        return bool(losses[0] < (1 - _GIVEAWAY) * losses[1])

    def tuned(self, features: list[Feature]) -> tuple[float, dict[Feature, float]]:
        """Return the loss of these features on the later rows, and the prior variances that the earlier rows
        suggest.
        """
        earlier = self.rows[: self.split]
        later = self.rows[self.split :]
        first = HashedModel.fit(earlier, dict.fromkeys(features, _FIRST_VARIANCE), self.bits)
        model = HashedModel.fit(earlier, first.likely_variances(earlier, _FIRST_VARIANCE), self.bits)
        loss = sample_loss(model.scores(later.fields), later)
        return loss, model.likely_variances(earlier, _FIRST_VARIANCE)


def select(
    rows: LabelledRows, split: int, bits: int, max_conjunctions: int
) -> tuple[dict[Feature, float], list[FeatureCandidate]]:
    """Choose the features of a model.

    The first field is always used. A conjunction must gain the log of the number tried, which chance rarely does,
    and brings its fields along for rows in which one of them is new or missing. Fields too weak to pass alone are
    kept, under a tight prior, unless they do harm together.

    Args:
        rows: The rows, with every field that may be used.
        split: The position of the first of the later rows.
        bits: Features are hashed into 2**bits columns.
        max_conjunctions: The most conjunctions to choose.

    Returns:
        The chosen features with their prior variances, and all candidates, the chosen ones first.
    """
    search = _ForwardSearch(rows, split, bits)
    (first, *others) = rows.fields
    search.refit({(first,): 1e-9})
    search.choose((first,))
    search.best([(name,) for name in others], 0)
    rejected: dict[Feature, str] = {(name,): "never recurs" for name in others if not search.recurs(name)}
    rejected |= {(name,): "gives the label away" for name in others if search.gives_away(name)}
    singles: list[Feature] = [(name,) for name in rows.fields if (name,) not in rejected]
    while remaining := search.best(singles, _LEAST_GAIN):
        search.choose(remaining[0])
    varied = [single for single in singles if search.codes[single[0]][1] > 1]
    paired = sorted(
        name for (name,) in sorted(varied, key=lambda feature: -search.gains[feature])[:_PAIRED_FIELDS]
    )
    search.add_conjunctions(list(combinations(paired, 2)), paired, max_conjunctions)
    loss, variances = search.tuned(list(search.chosen))
    if weak := [single for single in varied if single not in search.chosen]:
        wider_loss, wider = search.tuned([*search.chosen, *weak])
        # These are the fields that did worst on the later rows, by chance too, so they get a head start.
        if wider_loss < loss + _HEAD_START * len(weak):
            variances = wider
    return variances, search.ranking(variances, rejected)


def select_signals(
    rows: LabelledRows,
    split: int,
    bits: int,
    max_conjunctions: int,
    given: dict[Feature, float],
    partners: Collection[str],
) -> tuple[dict[Feature, float], list[FeatureCandidate]]:
    """Choose which of the users' signals to add to the `given` features, which have their prior variances.

    A signal, like a conjunction, must gain the log of the number tried, and no weak one is kept. So where responses
    do not depend on the user, none is chosen. A conjunction joins a signal with others, or with the fields
    `partners`. The other arguments are those of `select`.

    Returns:
        All features with their prior variances, or none if no signal was chosen; and the candidates with a signal.
    """
    search = _ForwardSearch(rows, split, bits)
    search.chosen |= given
    search.refit(given)
    signals = [name for name in rows.fields if is_signal(name) and search.codes[name][1] > 1]
    singles: list[Feature] = [(name,) for name in signals]
    while remaining := search.best(singles, _least_gain(len(singles))):
        search.choose(remaining[0])
    paired = sorted({*signals, *partners})
    pairs: list[Feature] = [pair for pair in combinations(paired, 2) if any(map(is_signal, pair))]
    search.add_conjunctions(pairs, paired, max_conjunctions)
    added = [feature for feature in search.chosen if feature not in given]
    variances = search.tuned(list(search.chosen))[1] if added else {}
    return variances, search.ranking(added, {})
