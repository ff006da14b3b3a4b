"""Whether a campaign's conversions reach the logs."""

from conv_assets.evaluation.checks.check import Finding, Spend, check
from conv_assets.evaluation.measured import Evidence
from conv_assets.project.basics.days import day_date

_TOO_MANY_MISSING = 5
"""Where five converters are expected, there is none in under 1% of cases."""


@check(failure_allows=Spend.NOTHING)
def conversions_arrive(evidence: Evidence) -> Finding:
    """The campaign has not been shown to so many users without a conversion that its tag is likely to be broken.

    It fails when five or more converters were due: at the campaign's own earlier rate if its conversions have
    stopped, and at other campaigns' if it never had one.
    """
    logged = evidence.tracking
    due = logged.missing_converters
    facts = {"shown_users": logged.shown_users}
    if due < _TOO_MANY_MISSING:
        if logged.last_conversion is None:
            return Finding(True, "It has been shown too little to expect a conversion.", facts, tested=False)
        return Finding(True, f"Its latest conversion was on {day_date(logged.last_conversion)}.", facts)
    if logged.last_conversion is None:
        silence = f"It was shown to {logged.shown_users:,} users and none converted, where other campaigns'"
    else:
        silence = (
            f"Nobody has converted since {day_date(logged.last_conversion)}, though it was shown to "
            f"{logged.silent_users:,} new users, where its earlier"
        )
    remedy = "Its conversion tag may be broken, or may log another campaign id: test the tag."
    return Finding(False, f"{silence} rate would give about {due:,.0f} or more. {remedy}", facts)
