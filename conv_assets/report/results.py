"""Loads all that is stored of one campaign, for the report, the terminal and the Dagster UI."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.track_record import Week, read_weeks
from conv_assets.evaluation.checks import Check, judge
from conv_assets.evaluation.checks.rival import beats_most_active, with_lifts
from conv_assets.evaluation.measured import Evidence, Lift
from conv_assets.maths.shrinkage import between
from conv_assets.project import Scope
from conv_assets.report.notices import LeakNotice
from conv_assets.report.outcomes import CampaignOutcome, Outcomes, read_outcomes
from conv_assets.report.pooling import (
    MEMORY_DAYS,
    PooledLift,
    TrackRecord,
    lift_of,
    measure_week,
    members_by_band,
    peer_group,
    pool_lifts,
    selected_reach,
)
from conv_assets.report.reasons import Reasons
from conv_assets.roster import Campaign, Roster, read_roster


@dataclass(frozen=True)
class CampaignResult:
    """One campaign's evaluation, audience and outcomes, and the figures that follow from them."""

    campaign: Campaign
    evidence: Evidence
    audience: AudienceFacts | None = None
    reasons: Reasons | None = None
    outcome: CampaignOutcome = field(default_factory=CampaignOutcome)
    stale: bool = False
    """Whether the data has moved on since the evaluation, or the evaluation since the audience."""
    leak: LeakNotice | None = None
    """What publishing did about a likely leak. If it withheld the new list, there is no `audience`."""
    carried: AudienceFacts | None = None
    """The earlier list that stays in service in place of a withheld one. `evidence` does not describe it."""
    weeks: Sequence[Week] = ()
    """Its track record before the run's as-of day, oldest first."""
    as_of: int = 0
    """The run's as-of day."""
    repeat: bool = False
    """Whether earlier converters may be listed."""
    pooled_with_others: PooledLift | None = None
    """Its estimate among all the run's campaigns. Without it, `pooled` rests on this campaign alone."""

    @property
    def is_withheld(self) -> bool:
        """Whether its new list was kept out of service because of a likely leak."""
        return self.leak is not None and self.leak.is_withheld

    @property
    def trained_as_of(self) -> int:
        """The as-of day of its models, which is earlier than its audience's after a daily refresh."""
        if self.audience:
            return self.audience.trained_as_of or self.audience.as_of
        return self.evidence.as_of or self.as_of

    @cached_property
    def recorded_week(self) -> Week | None:
        """After a daily refresh, the record of the run that trained its models. A refresh adds nothing to that."""
        return next((week for week in self.weeks if week.as_of == self.trained_as_of), None)

    @cached_property
    def week(self) -> Week:
        """What the run that trained its models measured."""
        return self.recorded_week or measure_week(
            self.campaign, self.trained_as_of, self.evidence, self.audience, self.repeat
        )

    def track_record(self, is_shared: bool = True) -> TrackRecord:
        """Return what the campaign brings to the pool. `is_shared` says whether the others may learn from it."""
        peers = peer_group(self.evidence, self.repeat)
        return TrackRecord(self.week, self.weeks, self.evidence.has_views, is_shared, peers)

    @property
    def last_advice(self) -> Week | None:
        """The record of the advice that was last published, unless that was for another population."""
        return self.weeks[-1] if self.weeks and self.weeks[-1].population == self.week.population else None

    @property
    def was_proven(self) -> bool:
        """Whether the last advice was to spend."""
        return self.last_advice is not None and self.last_advice.is_proven

    @cached_property
    def pooled(self) -> PooledLift:
        """The one estimate of its lift."""
        return self.pooled_with_others or pool_lifts([self.track_record()])[0]

    @cached_property
    def checks(self) -> list[Check]:
        """The result of each check. The model is said to beat the best rule only if it does so at this size too."""
        return [
            with_lifts(check, self.lift, self.rule_lift) if check.name == beats_most_active.name else check
            for check in judge(self.evidence)
        ]

    @cached_property
    def members(self) -> np.ndarray | None:
        """The fraction of each band of the ranking that the audience holds, or None if that is not known."""
        return members_by_band(self.audience)

    @property
    def _likeliest(self) -> np.ndarray | None:
        """The likeliest converters, as many as the audience selected."""
        if not (self.audience and self.audience.rows):
            return None
        return between(0, selected_reach(self.audience, self.audience.share))

    @cached_property
    def lift(self) -> Lift | None:
        """The lift of the likeliest converters, as many of them as the audience selected."""
        if self.pooled.model is None or self._likeliest is None:
            return None
        return lift_of(self.pooled.model, self._likeliest)

    @cached_property
    def rule_lift(self) -> Lift | None:
        """The lift of the best simple rule at the same reach."""
        if self.pooled.rule is None or self._likeliest is None:
            return None
        return lift_of(self.pooled.rule, self._likeliest)

    @property
    def is_likeliest(self) -> bool:
        """Whether the members are simply the likeliest converters, so that `lift` is their own."""
        return bool(self.audience and self.audience.is_best_by_probability)

    @cached_property
    def members_lift(self) -> Lift | None:
        """The lift of the members themselves, if their places in the ranking are known."""
        if self.is_likeliest:
            return self.lift
        if self.pooled.model is None or self.members is None:
            return None
        return lift_of(self.pooled.model, self.members)

    @property
    def own_lift(self) -> float | None:
        """The members' lift. If their places are not known, it is forecast from their scores, up to `lift`."""
        if self.members_lift:
            return self.members_lift.lift
        if not (self.lift and self.audience):
            return None
        if not self.audience.eligible_mean_score:
            return self.lift.lift
        return min(self.lift.lift, (self.audience.mean_score or 0) / self.audience.eligible_mean_score)

    @property
    def expected_conversions(self) -> float | None:
        """The conversions expected within the audience's horizon. None if it is empty or has no horizon."""
        audience = self.audience
        return audience.expected_conversions if audience and audience.rows and audience.horizon_days else None

    @cached_property
    def expected_interval(self) -> tuple[int, int] | None:
        """The 80% interval of `expected_conversions`."""
        expected = self.expected_conversions
        return None if expected is None else self.evidence.interval(expected)

    def scaled_interval(self, amount: float, cost: float = 0) -> tuple[float, float]:
        """Return the 80% interval of an expected amount, such as revenue, that the conversions bring after `cost`."""
        if not (self.expected_interval and self.expected_conversions):
            return amount, amount
        low, high = self.expected_interval
        per_conversion = (amount + cost) / self.expected_conversions
        return low * per_conversion - cost, high * per_conversion - cost


def _read_result(
    scope: Scope, roster: Roster, outcomes: Outcomes, campaign: Campaign, leak: LeakNotice | None
) -> CampaignResult | None:
    stored, audience, reasons = (
        scope.store.find(f"{name}/{campaign.key}") for name in ("evidence", "audience", "reasons")
    )
    if not stored:
        return None
    evidence = Evidence.read(stored)
    carried = None
    if audience and leak and leak.is_withheld:
        carried = AudienceFacts.of(audience)
        audience = None
    facts = AudienceFacts.of(audience) if audience else None
    evaluation = f"evaluation/{campaign.key}"
    is_behind = audience is not None and audience.built_from[evaluation] != stored.built_from[evaluation]
    is_refreshed = facts is not None and facts.trained_as_of is not None and facts.as_of == roster.as_of
    is_described = reasons and audience and reasons.built_from.get(audience.name) == audience.id
    return CampaignResult(
        campaign,
        evidence,
        facts,
        Reasons.read(reasons) if reasons and is_described else None,
        outcomes.campaigns[campaign.id],
        stale=is_behind or (evidence.roster != roster.artifact.id and not is_refreshed),
        leak=leak,
        carried=carried,
        as_of=roster.as_of,
        repeat=campaign.settings(scope.settings.seeds).repeat,
    )


def read_results(
    scope: Scope, campaigns: Iterable[Campaign], leaks: Mapping[str, LeakNotice] | None = None
) -> list[CampaignResult]:
    """Return the results of those of the campaigns that have evidence in the store. Nothing is built.

    All active campaigns are pooled, whichever are asked for. To read a published run, give its view of the store as
    `scope` and its `leaks`.
    """
    roster, outcomes = read_roster(scope), read_outcomes(scope)
    wanted = {campaign.key: campaign for campaign in campaigns}
    stored = [
        result
        for campaign in ({campaign.key: campaign for campaign in roster.active} | wanted).values()
        if (result := _read_result(scope, roster, outcomes, campaign, (leaks or {}).get(campaign.key)))
    ]
    first_day = min((result.trained_as_of for result in stored), default=roster.as_of) - MEMORY_DAYS
    weeks = read_weeks(scope, first_day, roster.as_of)
    results = [replace(result, weeks=weeks.get(result.campaign.id, ())) for result in stored]
    estimates = pool_lifts([result.track_record(_shares_data(scope, result.campaign)) for result in results])
    by_key = {
        result.campaign.key: replace(result, pooled_with_others=estimate)
        for result, estimate in zip(results, estimates, strict=True)
    }
    return [by_key[key] for key in wanted if key in by_key]


def _shares_data(scope: Scope, campaign: Campaign) -> bool:
    """Return whether other campaigns may learn from this one."""
    return campaign.settings(scope.settings.seeds).share_data


def titles(campaigns: Iterable[Campaign]) -> dict[str, str]:
    """Return each campaign's name by id. The id is added in brackets where another's name reads the same."""

    def normalised(name: str) -> str:
        return " ".join(name.casefold().split())

    names = {campaign.id: campaign.name for campaign in campaigns}
    uses = Counter(map(normalised, names.values()))
    return {
        campaign_id: f"{name} ({campaign_id})" if uses[normalised(name)] > 1 else name
        for campaign_id, name in names.items()
    }
