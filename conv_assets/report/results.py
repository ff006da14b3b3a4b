"""All that is stored of one campaign, as the report, the terminal and the Dagster UI read it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.evaluation.checks import Check, judge
from conv_assets.evaluation.measured import Evidence, Lift
from conv_assets.project import Scope
from conv_assets.report.notices import LeakNotice
from conv_assets.report.outcomes import Outcome, read_outcomes
from conv_assets.report.reasons import Reasons
from conv_assets.roster import Campaign, read_roster


@dataclass(frozen=True)
class Result:
    campaign: Campaign
    evidence: Evidence
    audience: AudienceFacts | None = None
    reasons: Reasons | None = None
    outcome: Outcome = field(default_factory=Outcome)
    stale: bool = False
    """Whether the data has moved on since the evaluation, or the evaluation since the audience."""
    leak: LeakNotice | None = None
    """What publishing did about a likely leak. If it withheld the new list, there is no `audience`."""
    carried: AudienceFacts | None = None
    """The earlier list that stays in service in place of a withheld one. `evidence` does not describe it."""

    @property
    def is_withheld(self) -> bool:
        return self.leak is not None and self.leak.is_withheld

    @cached_property
    def checks(self) -> list[Check]:
        return judge(self.evidence)

    @cached_property
    def lift(self) -> Lift | None:
        """What was measured of the likeliest converters, as many of them as the audience has members."""
        return self.evidence.curve.at(self.audience.share) if self.audience and self.audience.rows else None

    @property
    def rule_lift(self) -> Lift | None:
        return self.lift and self.evidence.rule_curve.at(self.lift.reach)

    @property
    def is_likeliest(self) -> bool:
        """Whether the members are simply the likeliest converters, so that `lift` is their own."""
        return bool(self.audience and self.audience.is_best_by_probability)

    @property
    def own_lift(self) -> float | None:
        """`lift` or, for members who were chosen otherwise, the forecast from their scores, up to that."""
        if not (self.lift and self.audience):
            return None
        if self.is_likeliest or not self.audience.eligible_mean_score:
            return self.lift.lift
        return min(self.lift.lift, (self.audience.mean_score or 0) / self.audience.eligible_mean_score)

    @property
    def missed_forecast(self) -> float | None:
        """The converters that were forecast for the test, over all users, if that was off by half and not by chance."""
        forecast, came = (
            sum(row.predicted * row.users for row in self.evidence.calibration),
            self.evidence.tested_converters,
        )
        is_far = max(forecast, came) > 1.5 * min(forecast, came) and abs(forecast - came) > 2 * forecast**0.5
        return forecast if self.evidence.calibration and is_far else None

    @property
    def expected_conversions(self) -> float | None:
        """Within the audience's horizon. None for an audience that is empty or has no horizon."""
        audience = self.audience
        return audience.expected_conversions if audience and audience.rows and audience.horizon_days else None


def read_results(
    scope: Scope, campaigns: Iterable[Campaign], leaks: Mapping[str, LeakNotice] | None = None
) -> list[Result]:
    """Return the results of those of the campaigns that have evidence in the store. Nothing is built.

    To read a published run, give its view of the store as `scope` and its `leaks`.
    """
    roster, outcomes, results = read_roster(scope), read_outcomes(scope), []
    for campaign in campaigns:
        stored, audience, reasons = (
            scope.store.find(f"{name}/{campaign.key}") for name in ("evidence", "audience", "reasons")
        )
        if stored and Evidence.is_in(stored):
            evidence, source = Evidence.read(stored), f"evaluation/{campaign.key}"
            leak, carried = (leaks or {}).get(campaign.key), None
            if audience and leak and leak.is_withheld:
                carried = AudienceFacts.of(audience)
                audience = None
            is_behind = audience is not None and audience.built_from[source] != stored.built_from[source]
            is_described = reasons and audience and reasons.built_from.get(audience.name) == audience.id
            results.append(
                Result(
                    campaign,
                    evidence,
                    AudienceFacts.of(audience) if audience else None,
                    Reasons.read(reasons) if reasons and is_described else None,
                    outcomes.campaigns[campaign.id],
                    stale=is_behind or evidence.roster != roster.artifact.id,
                    leak=leak,
                    carried=carried,
                )
            )
    return results


def titles(campaigns: Iterable[Campaign]) -> dict[str, str]:
    """By id, each campaign's name, and after it the id if another's name reads the same."""
    read = {
        campaign.id: (campaign.name, " ".join(campaign.name.casefold().split())) for campaign in campaigns
    }
    uses = Counter(plain for _, plain in read.values())
    return {id_: f"{name} ({id_})" if uses[plain] > 1 else name for id_, (name, plain) in read.items()}
