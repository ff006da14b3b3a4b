"""Decides whether an audience is proven, whether it should be wider or narrower, and which setting makes it so.

Advice needs strong evidence to be given, and is taken back only once the evidence is weak. The gap between the two
keeps it from swinging with chance.
"""

from dataclasses import dataclass
from itertools import pairwise

from conv_assets.audiences.facts import AudienceFacts, MostProfitable
from conv_assets.evaluation.lift import REACHES
from conv_assets.maths.shrinkage import between
from conv_assets.report.charts import percent
from conv_assets.report.pooling import selected_reach
from conv_assets.report.results import CampaignResult
from conv_assets.report.words import about, counted, times, within

_WORTH_A_CHANGE = 1.5
"""Measured sizes within this factor of the audience's are not suggested."""
_OTHER_SIZE, _STILL_OTHER_SIZE = 1.25, 1.1
"""By what factor the most profitable size must differ from the audience's, to be suggested and to stay so."""
_SURE, _STILL_LIKELY = 0.975, 0.8
"""How likely it must be that users beat the average, to advise spending on them and to go on advising it."""
_UNLIKELY, _STILL_UNLIKELY = 0.1, 0.4
"""How unlikely that must be, to advise dropping them and to go on advising it."""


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


def _chance_to_beat_average(result: CampaignResult, narrow: float, wide: float) -> float:
    """Return the probability that the users between two sizes, given as shares, convert more than the average."""
    if not (result.pooled.model and result.audience):
        return 0
    group = between(selected_reach(result.audience, narrow), selected_reach(result.audience, wide))
    return result.pooled.model.chance_above(group) if group.any() else 0


def is_proven(result: CampaignResult, share: float | None = None) -> bool:
    """Return whether the members, or else the best `share` of users, convert more often than users picked at random."""
    needed = _STILL_LIKELY if result.was_proven else _SURE
    if share is None and result.pooled.model and result.members is not None:
        return result.pooled.model.chance_above(result.members) >= needed
    if share is None:
        share = result.audience.share if result.audience else 0
    return _chance_to_beat_average(result, 0, share) >= needed


def _by_share(audience: AudienceFacts, share: float, why: str) -> Suggestion:
    return Suggestion(max(round(share * audience.eligible), 1), share, why, "audience_share", f"{share:g}")


def _wider(result: CampaignResult, audience: AudienceFacts) -> Suggestion | None:
    """Suggest the widest size whose last users beat the average."""
    if audience.short_by:
        return None
    last = result.last_advice
    suggested = last.suggested_share or 0 if last and not last.suggests_cut else 0
    shares = [share for share in REACHES if share >= audience.share * _WORTH_A_CHANGE]
    for narrow, wide in reversed(list(pairwise([audience.share, *shares]))):
        needed = _STILL_LIKELY if wide <= suggested else _SURE
        if all(
            _chance_to_beat_average(result, start, wide) >= needed for start in (0, audience.share, narrow)
        ):
            return _by_share(audience, wide, "the users that this adds still convert more often than anyone")
    return None


def _narrower(result: CampaignResult, audience: AudienceFacts) -> Suggestion | None:
    """Suggest dropping the last users for as long as they fall short of the average."""
    last = result.last_advice
    suggested = last.suggested_share or 1 if last and last.suggests_cut else 1
    kept = audience.share
    for share in reversed([share for share in REACHES if share <= audience.share / _WORTH_A_CHANGE]):
        allowed = _STILL_UNLIKELY if share >= suggested else _UNLIKELY
        if _chance_to_beat_average(result, share, kept) > allowed:
            break
        kept = share
    if kept == audience.share or not (result.pooled.model and is_proven(result, kept)):
        return None
    rest = between(selected_reach(audience, kept), selected_reach(audience, audience.share))
    if not rest.any():
        return None
    lift = times(result.pooled.model.lift(rest))
    return _by_share(audience, kept, f"the rest convert no more often than anyone ({lift})")


def _by_profit(result: CampaignResult, audience: AudienceFacts, best: MostProfitable) -> Suggestion | None:
    was_suggested = result.last_advice is not None and result.last_advice.suggested_share is not None
    factor = _STILL_OTHER_SIZE if was_suggested else _OTHER_SIZE
    if best.taken or audience.rows / factor <= best.users <= (audience.rows + audience.short_by) * factor:
        return None
    why = f"that size has the greatest expected profit, {about(best.profit)}{within(audience.horizon_days)}"
    if audience.expected_profit is not None:
        why += f" against {about(audience.expected_profit)} now"
    if not best.counts_added_only:
        why += ", if the ads are credited with every conversion"
    column, _, value = best.setting.partition(" = ")
    return Suggestion(best.users, best.share, why, column, value)


def suggest_size(result: CampaignResult, audience: AudienceFacts) -> Suggestion | None:
    """Suggest a better size for the audience, or return None if no other is shown to be better.

    The size goes by profit where the campaign's costs are known, and else by lift. Lift is measured down the ranking
    by probability, so it says nothing of the size under another objective. Under a budget, a campaign's own size is
    only a ceiling, so no wider one is suggested.
    """
    suggestion = None
    if audience.most_profitable:
        suggestion = _by_profit(result, audience, audience.most_profitable)
    elif audience.objective == "conversions" and result.pooled.model:
        suggestion = _wider(result, audience) or _narrower(result, audience)
    if suggestion and audience.budget and suggestion.users > audience.rows:
        return None
    return suggestion
