"""Decides whether an audience should be wider or narrower, and which setting makes it so."""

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
"""A most profitable size within this factor of the audience's is not suggested."""
_FEWEST_DUE = 3
"""A tail in which average users would give fewer converters than this is too small to be found wanting."""
_Z_TO_WIDEN, _Z_TO_KEEP = 1.96, 1.0
"""By how many standard errors users must beat the average. The gap keeps advice from swinging with chance."""


@dataclass(frozen=True)
class Suggestion:
    """Another size for an audience, with the reason and the setting for it."""

    users: int
    share: float
    """The suggested users' share of all eligible users."""
    why: str
    """The reason, as a clause that follows a colon."""
    column: str
    value: str
    """What to write in that column of `campaigns`, in the campaign's row."""

    @property
    def setting(self) -> str:
        """The setting, as in "audience_share = 0.05"."""
        return f"{self.column} = {self.value}"

    @property
    def size(self) -> str:
        """The size in words, as in "the best 5% (1,000 users)"."""
        return f"the best {percent(self.share)} ({counted(self.users, 'user')})"


def _recall(evidence: Evidence, reach: float) -> float:
    """Return the share of all converters who are among the best `reach` of users."""
    lift = evidence.curve.at(reach)
    return lift.lift * reach if lift else reach


def added_lift(evidence: Evidence, narrow: float, wide: float) -> float:
    """Return the lift of only those users who rank between two reaches."""
    return max(_recall(evidence, wide) - _recall(evidence, narrow), 0) / (wide - narrow)


def _beat_the_average(evidence: Evidence, narrow: float, wide: float, z: float) -> bool:
    """Return whether the users between two reaches converted more often than average, by `z` standard errors."""
    recall = added_lift(evidence, narrow, wide) * (wide - narrow)
    return float(wilson(recall, evidence.tested_converters, z)[0]) > wide - narrow


def beats_anyone(evidence: Evidence, reach: float) -> bool:
    """Return whether the best `reach` of users clearly converted more often than users picked at random."""
    lift = evidence.curve.at(reach)
    return lift is not None and lift.lift_low > 1


def _by_lift(evidence: Evidence, audience: AudienceFacts) -> Suggestion | None:
    """Suggest the widest reach whose added users clearly beat the average, or else dropping a tail that does not."""
    current = audience.share
    # Among several reaches one may look good by chance, so the model must also beat chance as a whole.
    if not (beats_anyone(evidence, current) or (evidence.auc(evidence.served).auc_low or 0) > 0.5):
        return None

    def suggest(reach: float, why: str) -> Suggestion:
        return Suggestion(
            max(round(reach * audience.eligible), 1), reach, why, "audience_share", f"{reach:g}"
        )

    wider = [] if audience.short_by else [reach for reach in REACHES if reach >= current * _WORTH_A_CHANGE]
    for narrow, wide in reversed(list(pairwise([current, *wider]))):
        if all(_beat_the_average(evidence, start, wide, _Z_TO_WIDEN) for start in (0, current, narrow)):
            return suggest(wide, "the users that this adds still clearly converted more often than anyone")
    kept = current
    for reach in reversed([reach for reach in REACHES if reach <= current / _WORTH_A_CHANGE]):
        if _beat_the_average(evidence, reach, kept, _Z_TO_KEEP) and beats_anyone(evidence, kept):
            break
        kept = reach
    if (current - kept) * evidence.tested_converters >= _FEWEST_DUE and beats_anyone(evidence, kept):
        lift = times(added_lift(evidence, kept, current))
        return suggest(kept, f"the rest did not clearly convert more often than anyone ({lift})")
    return None


def _by_profit(best: MostProfitable, audience: AudienceFacts) -> Suggestion | None:
    if (
        best.taken
        or audience.rows / _SAME_SIZE <= best.users <= (audience.rows + audience.short_by) * _SAME_SIZE
    ):
        return None
    why = f"that size has the greatest expected profit, {about(best.profit)}{within(audience.horizon_days)}"
    if not best.counts_added_only:
        why += " if the ads are credited with every conversion"
    column, _, value = best.setting.partition(" = ")
    return Suggestion(best.users, best.share, why, column, value)


def suggest_size(evidence: Evidence, audience: AudienceFacts) -> Suggestion | None:
    """Suggest a better size for the audience, or return None if no other is shown to be better.

    The size goes by profit where the campaign's costs are known, and else by lift. Lift is measured down the ranking
    by probability, so it says nothing of the size under another objective.
    """
    if audience.most_profitable:
        return _by_profit(audience.most_profitable, audience)
    return _by_lift(evidence, audience) if audience.objective == "conversions" else None
