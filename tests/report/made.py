"""Results made to order, for tests that need no training."""

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.report.outcomes import CampaignOutcome
from conv_assets.report.results import CampaignResult
from conv_assets.roster import Campaign
from tests.evaluation.made import curve, evidence

GOOD_TO_A_FIFTH = curve({0.05: 5, 0.2: 2, 0.5: 0.8})


def result(share=0.2, audience=(), name="Tents", number=0, advertiser="acme", outcome=(), **measured):
    facts = {"key": f"n{number}", "as_of": 20_150, "model": "merge", "horizon_days": 28, "control": 0}
    facts |= {"rows": round(share * 10_000), "eligible": 10_000, "mean_score": 0.03, "lowest_score": 0.01}
    facts |= {"eligible_mean_score": 0.01, "campaign_id": f"n{number}"}
    facts |= dict.fromkeys(["added", "removed", "last_week"]) | {"left_out": {}, "uploads": {}, "skipped": {}}
    campaign = Campaign(f"n{number}", f"n{number}", name, True, {"advertiser_id": advertiser})
    stored = evidence(**GOOD_TO_A_FIFTH | measured), AudienceFacts(**facts | dict(audience))
    return CampaignResult(campaign, *stored, outcome=CampaignOutcome(**dict(outcome)))
