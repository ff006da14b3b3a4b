"""Pools the campaigns' tests and delivered results, of this week and earlier ones, into one estimate of lift each.

Successive weeks' tests overlap, and the results that a list delivered fall on the same days again. So each is weighted
such that a day's converters count once in all. `maths.shrinkage` then pools the campaigns.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.track_record import Week
from conv_assets.evaluation.checks.leak import no_likely_leak
from conv_assets.evaluation.lift import REACHES
from conv_assets.evaluation.measured import Evidence, Lift, LiftCurve
from conv_assets.maths.shrinkage import (
    EDGES,
    WIDTHS,
    GroupCount,
    LiftPosterior,
    RankCounts,
    between,
    overlap_weights,
    pool,
)
from conv_assets.project.basics.days import day_number
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.tables import goals
from conv_assets.roster import Campaign

MEMORY_DAYS = 182
"""Older weeks are left out."""
FEWEST_OWN = 5
"""A campaign is given no lift until this many of its own converters have gone into it."""
_HALF_LIFE_DAYS = 56
_Z = 1.96


def _effective_converters(curve: LiftCurve, converters: int) -> float:
    """Return the number of independent converters that would give intervals as wide as the curve's.

    That is fewer than were tested where users convert more than once, or where few non-converters were sampled. It is
    found by solving the lower end of Wilson's interval for the number of trials.
    """
    counts = []
    for lift in filter(None, map(curve.at, REACHES)):
        recall, low = lift.lift * lift.reach, lift.lift_low * lift.reach
        if 0 < low < recall:
            counts.append(_Z**2 * low * (1 - low) / (recall - low) ** 2)
    return min(float(np.median(counts)), converters) if counts else converters


def _converters_by_band(curve: LiftCurve, converters: int) -> list[float]:
    if not curve.reach:
        return []
    recall = np.interp(EDGES, [0, *curve.reach], [0, *np.multiply(curve.reach, curve.lift)])
    return (np.diff(recall).clip(0) * _effective_converters(curve, converters)).tolist()


def selected_reach(audience: AudienceFacts, share: float) -> float:
    """Return how far down the ranking a list of this share goes, since the users held back rank among its members."""
    return min(share * (1 + (audience.control + audience.holdout) / max(audience.rows, 1)), 1)


def members_by_band(audience: AudienceFacts | None) -> np.ndarray | None:
    """Return the fraction of each band of the ranking that the audience selected, or None if that is not known."""
    if not (audience and audience.rows):
        return None
    selected = selected_reach(audience, audience.share)
    if audience.is_best_by_probability:
        return between(0, selected)
    if len(quantiles := np.array(audience.member_reaches)) < 2:
        return None
    # Each quantile stands in the middle of an equal part of the members, which reaches halfway to its neighbours.
    padded = np.pad(quantiles, 1, mode="reflect", reflect_type="odd")
    limits = ((padded[:-1] + padded[1:]) / 2).clip(0, 1)
    within_edges = np.interp(EDGES[1:-1], limits, np.linspace(0, 1, len(limits)))
    return (np.diff([0, *within_edges, 1]) * selected / WIDTHS).clip(0, 1)


def measure_week(
    campaign: Campaign, as_of: int, evidence: Evidence, audience: AudienceFacts | None, repeat: bool = False
) -> Week:
    """Return what the run that trained as of this day adds to the campaign's track record, but for its advice."""
    members = members_by_band(audience)
    goal = [campaign.columns.get(column) for column in goals.COLUMNS]
    traits = audience.traits if audience else {}
    curve = evidence.curve if evidence.curve.reach else evidence.pooling_curve
    week = Week(
        campaign_id=campaign.id,
        as_of=as_of,
        population=fingerprint([goal, repeat, evidence.horizon_days, evidence.population, traits]),
        model_converters=_converters_by_band(curve, evidence.tested_converters),
        rule_converters=_converters_by_band(evidence.rule_curve, evidence.tested_converters),
        members=[] if members is None else members.tolist(),
        forecast_error=evidence.forecast_error,
        has_leak=not no_likely_leak(evidence).passed,
    )
    if week.model_converters and evidence.tested_from:
        week.tested_from = min(day_number(evidence.tested_from), as_of - 1)
    if audience and audience.as_of == as_of and (last := audience.last_week):
        week.listed_on = last.as_of
        week.listed_converters = last.audience.converters + (last.control.converters if last.control else 0)
        week.other_converters = last.others.converters
    return week


def peer_group(evidence: Evidence, repeat: bool) -> Hashable:
    """Return what campaigns must have in common to be pooled.

    A filter takes away much of what sets users apart, and earlier converters are easy to find. So a filtered list
    would be flattered by the lifts of unfiltered ones, and a list of new customers by those of lists with `repeat`.
    """
    return evidence.population, repeat


@dataclass(frozen=True)
class TrackRecord:
    """What one campaign brings to the pool.

    Attributes:
        week: The latest run's measurements.
        earlier: The weeks before it, oldest first.
        has_views: Whether its ads are logged. Its lists were then shown more ads than others, which flatters them.
        is_shared: Whether other campaigns may learn from it.
        peers: It is pooled with the campaigns that have the same value here. See `peer_group`.
    """

    week: Week
    earlier: Sequence[Week] = ()
    has_views: bool = False
    is_shared: bool = True
    peers: Hashable = None

    @cached_property
    def weeks(self) -> list[Week]:
        """The weeks that count, oldest first. An earlier one does if it is recent, comparable and free of leaks."""
        comparable = (
            week
            for week in self.earlier
            if 0 < self.week.as_of - week.as_of <= MEMORY_DAYS
            and week.population == self.week.population
            and not week.has_leak
        )
        return [*comparable, self.week]

    def _weights(self, periods: Sequence[tuple[int, int]]) -> np.ndarray:
        starts, ends = np.array(periods, int).reshape(-1, 2).T
        return overlap_weights(starts, ends, 0.5 ** ((self.week.as_of - ends) / _HALF_LIFE_DAYS))

    def _tests(self) -> dict[tuple[int, int], Week]:
        """Return the weeks that have a test, by the test's period."""
        return {(week.tested_from, week.as_of): week for week in self.weeks if week.tested_from is not None}

    def _deliveries(self) -> dict[tuple[int, int], GroupCount]:
        """Return what each list delivered until the next one was made, by that period."""
        members = {week.as_of: week.members for week in self.weeks if week.members}
        return {
            (week.listed_on, week.as_of): GroupCount(
                np.array(members[week.listed_on]), week.listed_converters, week.other_converters
            )
            for week in self.weeks
            if week.listed_on is not None and week.listed_on in members
        }

    def _counts(self, deliveries: dict[tuple[int, int], GroupCount]) -> RankCounts:
        tests = self._tests()
        test_weights, delivery_weights = np.split(self._weights([*tests, *deliveries]), [len(tests)])
        by_band = np.array([week.model_converters for week in tests.values()]).reshape(-1, len(WIDTHS))
        by_group = [
            GroupCount(count.group, weight * count.inside, weight * count.outside)
            for count, weight in zip(deliveries.values(), delivery_weights, strict=True)
        ]
        return RankCounts(test_weights @ by_band, by_group, self.is_shared and not self.week.has_leak)

    def model_counts(self) -> RankCounts:
        """Return the served model's weighted converters.

        Where the ads are logged, delivered results count only if they are worse than the tests. A test compares users
        who were shown as many ads, and a list's results do not.
        """
        counts = self._counts(self._deliveries())
        if not self.has_views:
            return counts
        shares = counts.by_band / max(counts.by_band.sum(), 1e-9)
        surplus = sum(
            count.inside - (count.inside + count.outside) * (count.group @ shares)
            for count in counts.by_group
        )
        return counts if surplus < 0 else self._counts({})

    def rule_counts(self) -> RankCounts:
        """Return the best simple rule's weighted converters, which only the tests have."""
        tests = {period: week for period, week in self._tests().items() if week.rule_converters}
        by_band = np.array([week.rule_converters for week in tests.values()]).reshape(-1, len(WIDTHS))
        return RankCounts(self._weights(list(tests)) @ by_band, (), self.is_shared and not self.week.has_leak)


@dataclass(frozen=True)
class PooledLift:
    """The one estimate of a campaign's lift, from which its status, its size advice and the report's figures follow.

    Attributes:
        model: The served model's lift. None if the campaign has too few converters of its own to show one.
        rule: The same for the best simple rule.
        converters: How many of its own converters the estimate rests on, after their weighting.
        weeks: How many weekly runs it rests on.
        has_deliveries: Whether it includes what earlier lists delivered.
        has_peers: Whether other campaigns' results went into it.
    """

    model: LiftPosterior | None
    rule: LiftPosterior | None
    converters: float
    weeks: int
    has_deliveries: bool
    has_peers: bool


def lift_of(posterior: LiftPosterior, group: np.ndarray) -> Lift:
    """Return a group's lift with its 95% interval. `group` has the fraction of each band that it holds."""
    lift = posterior.lift(group)
    low, high = posterior.interval(group)
    return Lift(reach=group @ WIDTHS, lift=lift, lift_low=min(low, lift), lift_high=max(high, lift))


def _total(counts: RankCounts) -> float:
    return float(counts.by_band.sum() + sum(count.inside + count.outside for count in counts.by_group))


def _pool_peers(records: Sequence[TrackRecord]) -> list[PooledLift]:
    model_counts = [record.model_counts() for record in records]
    rule_counts = [record.rule_counts() for record in records]
    lends = [counts.is_shared and _total(counts) > 0 for counts in model_counts]
    lenders = sum(lends)
    models, rules = pool(model_counts), pool(rule_counts)
    estimates = []
    for place, (record, counts) in enumerate(zip(records, model_counts, strict=True)):
        is_measured = round(_total(counts)) >= FEWEST_OWN
        estimates.append(
            PooledLift(
                model=models[place] if is_measured else None,
                rule=rules[place] if is_measured and rule_counts[place].by_band.any() else None,
                converters=_total(counts),
                weeks=len(record.weeks),
                has_deliveries=bool(counts.by_group),
                has_peers=lenders > lends[place],
            )
        )
    return estimates


def pool_lifts(records: Sequence[TrackRecord]) -> list[PooledLift]:
    """Return the estimate of each of these campaigns, which are all that are pooled."""
    groups = defaultdict(list)
    for record in records:
        groups[record.peers].append(record)
    estimates = {peers: iter(_pool_peers(group)) for peers, group in groups.items()}
    return [next(estimates[record.peers]) for record in records]
