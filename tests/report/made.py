"""Results made to order, for tests that need no training."""

from dataclasses import replace

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.project.basics.days import day_date
from conv_assets.report.advice import recommend, week_with_advice
from conv_assets.report.outcomes import CampaignOutcome, Promise
from conv_assets.report.pooling import pool_lifts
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


def next_week(earlier, made):
    """Return `made` as the run a week after `earlier` would read it, once that one has been published."""
    as_of = earlier.audience.as_of + 7
    tested = made.evidence.model_copy(update={"tested_from": day_date(as_of - 28)})
    weeks = [*earlier.weeks, week_with_advice(earlier, recommend(earlier))]
    return replace(made, evidence=tested, audience=made.audience.but(as_of=as_of), weeks=weeks)


def together(results):
    """Return the results as one run reads them, each pooled with the others."""
    estimates = pool_lifts([made.track_record() for made in results])
    return [replace(made, pooled_with_others=pooled) for made, pooled in zip(results, estimates, strict=True)]


def costs(users, **changes):
    best = {"users": users, "share": users / 10_000, "profit": 120.0, "cost_per_user": 0.1, "margin": 9}
    return {"most_profitable": best | {"counts_added_only": False, "taken": False} | changes}


def weeks(*delivered, shown=True):
    """Three whole horizons that each promised 40, and one week of a fourth."""
    promise = {"users": 2000, "horizon_days": 28, "promised": 40, "shown": shown}
    return {
        "promises": [
            Promise(
                as_of=f"2025-01-{7 * week + 6:02}",
                days=days,
                promised_so_far=40 * days / 28,
                delivered=count,
                **promise,
            )
            for week, (days, count) in enumerate(zip((28, 28, 28, 7), delivered, strict=True))
        ]
    }
