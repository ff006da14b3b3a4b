"""Judges whether the study's results agree with each of the papers' claims. Only what an interval shows counts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

from conv_assets.report.study_tables import NAMES, groups

_SMALL_AUC, _SMALL_LOSS = 0.02, 0.02
"""A difference under these counts as none, in AUC and in normalised log loss."""
_PAPERS_FEWEST_CONVERTERS = 500
_YOUNG = "30"


class ClaimVerdict(StrEnum):
    """What this data says of a claim."""

    AGREES = "Agrees"
    DISAGREES = "Disagrees"
    UNCLEAR = "Cannot tell"


@dataclass(frozen=True)
class Judgement:
    """The verdict on one claim."""

    claim: str
    verdict: ClaimVerdict
    here: str
    """The figure that decides it."""


@dataclass(frozen=True)
class _Difference:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(row: pd.Series, figure: str) -> "_Difference":
        return _Difference(row[figure], row[f"{figure}_low"], row[f"{figure}_high"])

    def less(self, other: "_Difference") -> "_Difference":
        """Subtract another estimate, taking the two as independent."""
        gap, margin = self.value - other.value, math.hypot(self.high - self.low, other.high - other.low) / 2
        return _Difference(gap, gap - margin, gap + margin)

    def has_sign(self, sign: int) -> ClaimVerdict:
        low, high = sorted((sign * self.low, sign * self.high))
        return _verdict(low > 0, high < 0)

    def is_under(self, size: float) -> ClaimVerdict:
        return _verdict(-size < self.low and self.high < size, self.low > size or self.high < -size)

    def __str__(self) -> str:
        return f"{self.value:+.3f} ({self.low:+.3f}, {self.high:+.3f})"


def _verdict(agrees: bool, disagrees: bool) -> ClaimVerdict:
    return ClaimVerdict.AGREES if agrees else ClaimVerdict.DISAGREES if disagrees else ClaimVerdict.UNCLEAR


def _find(rows: pd.DataFrame, figure: str, **cells: object) -> _Difference | None:
    """Return the figure from the first row that has it and whose columns equal `cells`, if there is one."""
    if figure not in rows:
        return None
    matching = rows[rows[list(cells)].eq(pd.Series(cells)).all(axis=1)].dropna(subset=figure)
    return _Difference.of(matching.iloc[0], figure) if len(matching) else None


def _unmeasured(claim: str) -> Judgement:
    return Judgement(claim, ClaimVerdict.UNCLEAR, "Not measured on this data.")


def _signed(claim: str, what: str, difference: _Difference | None, sign: int) -> Judgement:
    """Judge a claim that a difference has this sign. `what` names the difference in the sentence."""
    return (
        Judgement(claim, difference.has_sign(sign), f"{what} is {difference}.")
        if difference
        else _unmeasured(claim)
    )


def sizes(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge whether the campaigns are as large as the paper's."""
    converters, claim = frame["converters"], "Campaigns have 500 converters or more"
    typical = converters.median() >= _PAPERS_FEWEST_CONVERTERS
    here = f"They have {converters.min():,} to {converters.max():,}, and the median has {converters.median():,.0f}."
    yield Judgement(claim, _verdict(typical, not typical), here)


def algorithms(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge the claims on SVM, logistic regression and Naive Bayes. Each row's `gain` is over the first row's
    algorithm.
    """
    rows, main = groups(frame), frame["model"].iloc[0]
    rivals = ("squared_hinge", "hinge") if main == "logistic" else ("logistic",)
    gaps = {rival: gap for rival in rivals if (gap := _find(rows, "gain", group="all", model=rival))}
    claim = f"SVM and logistic regression are alike, within {_SMALL_AUC} AUC"
    if gaps:
        rival, gap = next(iter(gaps.items()))
        yield Judgement(claim, gap.is_under(_SMALL_AUC), f"{NAMES[rival]} − {NAMES[main]} is {gap}.")
    else:
        yield _unmeasured(claim)
    bayes = _find(rows, "gain", group="all", model="naive_bayes")
    yield _signed("Naive Bayes is worse", f"Naive Bayes − {NAMES[main]}", bayes, -1)


def constants(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge the claims on the penalty and the smoothing.

    A constant matters if the best of its grid clearly beats the worst, and does not if they are close.
    """
    rows = groups(frame).query("group == 'all'").dropna(subset="auc")
    for claim, model, matters in (
        ("The penalty matters much", frame["model"].iloc[0], True),
        ("The smoothing of Naive Bayes matters little", "naive_bayes", False),
    ):
        if (grid := rows[rows["model"] == model].sort_values("auc")).empty:
            yield _unmeasured(claim)
            continue
        worst, best = (_Difference.of(grid.iloc[place], "auc") for place in (0, -1))
        gap = best.less(worst)
        much, little = gap.low > 0 and gap.value >= _SMALL_AUC, gap.value < _SMALL_AUC
        verdict = _verdict(much, little) if matters else _verdict(little, much)
        yield Judgement(
            claim, verdict, f"Over its grid the AUC runs from {worst.value:.3f} to {best.value:.3f}."
        )


def seed_size(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge the claims on how local and merge models improve with more converters."""
    rows = groups(frame)
    small, large = (_find(rows, "auc", group=group, model="local", x="all") for group in ("small", "large"))
    gap = small.less(large) if small and large else None
    yield _signed("Small campaigns end higher than large ones", "Local's AUC, small − large,", gap, 1)
    young = _find(rows, "gain", group="all", model="merge", x="10")
    yield _signed("Merge beats local on few converters", "Merge − local at x = 10", young, 1)
    grown = _find(rows, "gain", group="large", model="merge", x="all")
    yield _signed("Local overtakes merge on many", "Merge − local on large campaigns, at x = all,", grown, -1)


def interaction(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge whether the interaction model beats merge on a young campaign."""
    gain = _find(groups(frame), "gain", group="all", x=_YOUNG)
    yield _signed("Interaction beats merge", f"Interaction − merge at x = {_YOUNG}", gain, 1)


def global_local(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge the claims on global and joint models against local, for each size of campaign."""
    for model in ("merge", "joint"):
        for group, sign in {"small": -1, "medium": 1, "large": 1}.items():
            claim = f"{NAMES[model]} {'beats' if sign > 0 else 'loses to'} local on {group} campaigns"
            gain = _find(groups(frame), "gain", group=group, model=model)
            yield _signed(claim, f"{NAMES[model]} − local", gain, sign)


def hashing(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge whether hashing beats the better dictionary. It must clearly win at some size, and lose at none."""
    claim, verdicts = "Hashing beats a dictionary of equal size", []
    for _, rows in (
        frame.dropna(subset="normalised_log_loss").sort_values("normalised_log_loss").groupby("model_bytes")
    ):
        is_hashed = rows["method"] == "hashing"
        hashed, best = (
            _Difference.of(rows[mask].iloc[0], "normalised_log_loss") for mask in (is_hashed, ~is_hashed)
        )
        verdicts.append(hashed.less(best).has_sign(-1))
    wins, losses = verdicts.count(ClaimVerdict.AGREES), verdicts.count(ClaimVerdict.DISAGREES)
    here = f"Against the better dictionary it clearly wins at {wins} of {len(verdicts)} sizes, and loses at {losses}."
    yield Judgement(claim, _verdict(wins > 0 and losses == 0, losses > 0 and wins == 0), here)


def sampling(frame: pd.DataFrame) -> Iterator[Judgement]:
    """Judge the claims on keeping 1% of the negatives, and 1% of all rows."""
    whole, negatives, rows = (
        _find(frame, "normalised_log_loss", method=method, share_kept=share)
        for method, share in (("negatives", 1), ("negatives", 0.01), ("all rows", 0.01))
    )
    claim = f"Keeping 1% of the negatives costs little, under {_SMALL_LOSS} in loss"
    if whole and negatives:
        cost = negatives.less(whole)
        yield Judgement(claim, cost.is_under(_SMALL_LOSS), f"It costs {cost}.")
    else:
        yield _unmeasured(claim)
    gap = rows.less(negatives) if rows and negatives else None
    yield _signed("Keeping 1% of all rows costs more", "The further cost", gap, 1)
