"""Loads all that is stored of one campaign, for the report, the terminal and the Dagster UI."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.evaluation.checks import Check, judge
from conv_assets.evaluation.measured import Evidence, Lift
from conv_assets.project import Scope
from conv_assets.report.notices import LeakNotice
from conv_assets.report.outcomes import CampaignOutcome, read_outcomes
from conv_assets.report.reasons import Reasons
from conv_assets.roster import Campaign, read_roster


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

    @property
    def is_withheld(self) -> bool:
        """Whether its new list was kept out of service because of a likely leak."""
        return self.leak is not None and self.leak.is_withheld

    @cached_property
    def checks(self) -> list[Check]:
        """The result of each check on the campaign's evidence."""
        return judge(self.evidence)

    @cached_property
    def lift(self) -> Lift | None:
        """The measured lift of the likeliest converters, as many of them as the audience has members."""
        return self.evidence.curve.at(self.audience.share) if self.audience and self.audience.rows else None

    @property
    def rule_lift(self) -> Lift | None:
        """The lift of the best marketer's rule at the same reach."""
        return self.lift and self.evidence.rule_curve.at(self.lift.reach)

    @property
    def is_likeliest(self) -> bool:
        """Whether the members are simply the likeliest converters, so that `lift` is their own."""
        return bool(self.audience and self.audience.is_best_by_probability)

    @property
    def own_lift(self) -> float | None:
        """The members' lift. If they are not simply the likeliest, it is forecast from their scores and capped at
        `lift`.
        """
        if not (self.lift and self.audience):
            return None
        if self.is_likeliest or not self.audience.eligible_mean_score:
            return self.lift.lift
        return min(self.lift.lift, (self.audience.mean_score or 0) / self.audience.eligible_mean_score)

    @property
    def missed_forecast(self) -> float | None:
        """The number of converters that was forecast for the test, if it was off by half and not by chance. Else
        None.
        """
        forecast = sum(row.predicted * row.users for row in self.evidence.calibration)
        observed = self.evidence.tested_converters
        is_far = (
            max(forecast, observed) > 1.5 * min(forecast, observed)
            and abs(forecast - observed) > 2 * forecast**0.5
        )
        return forecast if self.evidence.calibration and is_far else None

    @property
    def expected_conversions(self) -> float | None:
        """The conversions expected within the audience's horizon. None if it is empty or has no horizon."""
        audience = self.audience
        return audience.expected_conversions if audience and audience.rows and audience.horizon_days else None


def read_results(
    scope: Scope, campaigns: Iterable[Campaign], leaks: Mapping[str, LeakNotice] | None = None
) -> list[CampaignResult]:
    """Return the results of those of the campaigns that have evidence in the store. Nothing is built.

    To read a published run, give its view of the store as `scope` and its `leaks`.
    """
    roster, outcomes = read_roster(scope), read_outcomes(scope)
    results = []
    for campaign in campaigns:
        stored, audience, reasons = (
            scope.store.find(f"{name}/{campaign.key}") for name in ("evidence", "audience", "reasons")
        )
        if not stored:
            continue
        evidence = Evidence.read(stored)
        leak = (leaks or {}).get(campaign.key)
        carried = None
        if audience and leak and leak.is_withheld:
            carried = AudienceFacts.of(audience)
            audience = None
        evaluation = f"evaluation/{campaign.key}"
        is_behind = audience is not None and audience.built_from[evaluation] != stored.built_from[evaluation]
        is_described = reasons and audience and reasons.built_from.get(audience.name) == audience.id
        results.append(
            CampaignResult(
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
    """Return each campaign's name by id. The id is added in brackets where another's name reads the same."""

    def normalised(name: str) -> str:
        return " ".join(name.casefold().split())

    names = {campaign.id: campaign.name for campaign in campaigns}
    uses = Counter(map(normalised, names.values()))
    return {
        campaign_id: f"{name} ({campaign_id})" if uses[normalised(name)] > 1 else name
        for campaign_id, name in names.items()
    }
