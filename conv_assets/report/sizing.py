"""Whether an audience should be wider or narrower, and the setting that makes it so."""

from dataclasses import dataclass
from itertools import pairwise

from conv_assets.audiences.facts import AudienceFacts, MostProfitable
from conv_assets.evaluation.lift import REACHES, wilson
from conv_assets.evaluation.measured import Evidence
from conv_assets.report.charts import percent
from conv_assets.report.words import about, counted, times, within

_WORTH_A_CHANGE = 1.5
"""Measured sizes within this factor of the audience's are not suggested."""
_SAME_SIZE = 1.1
"""Nor is a most profitable size within this factor."""
_FEWEST_DUE = 3
"""A tail in which average users would give fewer converters than this is too small to be found wanting."""
_Z_TO_WIDEN, _Z_TO_KEEP = 1.96, 1.0
"""By how many standard errors users must beat the average. The gap keeps advice from swinging with chance."""


@dataclass(frozen=True)
class Suggestion:
    users: int
    share: float
    """Of the eligible users."""
    why: str
    """A clause, to follow a colon."""
    column: str
    value: str
    """What to write in that column of `campaigns`, in the campaign's row."""

    @property
    def setting(self) -> str:
        return f"{self.column} = {self.value}"

    @property
    def size(self) -> str:
        return f"the best {percent(self.share)} ({counted(self.users, 'user')})"


def _found(evidence: Evidence, reach: float) -> float:
    lift = evidence.curve.at(reach)
    return lift.lift * reach if lift else reach


def added_lift(evidence: Evidence, narrow: float, wide: float) -> float:
    """The lift of only those users who rank between two reaches."""
    return max(_found(evidence, wide) - _found(evidence, narrow), 0) / (wide - narrow)


def _beat_the_average(evidence: Evidence, narrow: float, wide: float, z: float) -> bool:
    found = added_lift(evidence, narrow, wide) * (wide - narrow)
    return float(wilson(found, evidence.tested_converters, z)[0]) > wide - narrow


def beats_anyone(evidence: Evidence, reach: float) -> bool:
    """Whether the best `reach` of users clearly converted more often than users picked at random."""
    lift = evidence.curve.at(reach)
    return lift is not None and lift.lift_low > 1


def _by_lift(evidence: Evidence, audience: AudienceFacts) -> Suggestion | None:
    """The widest reach whose added users clearly beat the average, or else the audience less a tail that does not."""
    own = audience.share
    # Among several reaches one may look good by chance, so the model must also beat chance as a whole.
    if not (beats_anyone(evidence, own) or (evidence.auc(evidence.served).auc_low or 0) > 0.5):
        return None

    def suggest(reach: float, why: str) -> Suggestion:
        return Suggestion(
            max(round(reach * audience.eligible), 1), reach, why, "audience_share", f"{reach:g}"
        )

    wider = [] if audience.short_by else [reach for reach in REACHES if reach >= own * _WORTH_A_CHANGE]
    for narrow, wide in reversed(list(pairwise([own, *wider]))):
        if all(_beat_the_average(evidence, start, wide, _Z_TO_WIDEN) for start in (0, own, narrow)):
            return suggest(wide, "the users that this adds still clearly converted more often than anyone")
    kept = own
    for reach in reversed([reach for reach in REACHES if reach <= own / _WORTH_A_CHANGE]):
        if _beat_the_average(evidence, reach, kept, _Z_TO_KEEP) and beats_anyone(evidence, kept):
            break
        kept = reach
    if (own - kept) * evidence.tested_converters >= _FEWEST_DUE and beats_anyone(evidence, kept):
        lift = times(added_lift(evidence, kept, own))
        return suggest(kept, f"the rest did not clearly convert more often than anyone ({lift})")
    return None


def _by_profit(best: MostProfitable, audience: AudienceFacts) -> Suggestion | None:
    if (
        best.taken
        or audience.rows / _SAME_SIZE <= best.users <= (audience.rows + audience.short_by) * _SAME_SIZE
    ):
        return None
    why = f"that size has the greatest expected profit, {about(best.profit)}{within(audience.horizon_days)}"
    why += "" if best.counts_added_only else " if the ads are credited with every conversion"
    column, _, value = best.setting.partition(" = ")
    return Suggestion(best.users, best.share, why, column, value)


def suggest_size(evidence: Evidence, audience: AudienceFacts) -> Suggestion | None:
    """By profit where the campaign's costs are known, and else by lift. None if no other size is shown to be better.

    Lift is measured down the ranking by probability, so it says nothing of the size under another objective.
    """
    if audience.most_profitable:
        return _by_profit(audience.most_profitable, audience)
    return _by_lift(evidence, audience) if audience.objective == "conversions" else None
