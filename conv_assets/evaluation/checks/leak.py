"""Whether the model has learned from activity that is really part of converting."""

from conv_assets.evaluation.checks.check import Finding, Spend, check
from conv_assets.evaluation.leaks import LEAST_ODDS_RATIO
from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.evaluation.measured import Evidence

IMPLAUSIBLE_AUC = 0.95
_REMEDY = (
    "If that activity is part of converting, keep it out with features.own_domains or features.blocked_terms."
)


@check(failure_allows=Spend.NOTHING)
def no_likely_leak(evidence: Evidence) -> Finding:
    """No activity all but gives converters away, as a saved quote would, and the AUC is not surely above 0.95.

    A feature is suspect if a tenth of converters, and at least five, hold it, at odds 15 times those of other users.
    Both must hold by three standard errors. A leak that touches fewer converters, or that many others share, passes.
    """
    if (telling := evidence.telling) is None:
        message = "Leaks could not be looked for, since the profiles have changed. Do `conv-assets run`."
        return Finding(False, message, tested=False)
    if evidence.converters < FEWEST_CONVERTERS and not telling.suspects:
        return Finding(True, "Too few converters to look for a leak.", tested=False)
    served = evidence.auc(evidence.served)
    if telling.suspects:
        named = [each for each in telling.features if each.odds_ratio >= LEAST_ODDS_RATIO]
        cause = "some activity all but gives converters away"
    elif (served.auc_low or 0) > IMPLAUSIBLE_AUC:
        named = [each for each in telling.features if each.odds_ratio > 1]
        cause = f"an AUC of {served.auc:.2f} is too good to come from interests"
    else:
        return Finding(True, "No feature gives converters away.", {"features": []})
    listed = "; ".join(
        f"{e.label} ({e.converters:.0%} of converters, {e.others:.1%} of others)" for e in named
    )
    message = f"Likely leak: {cause}, so these results may flatter" + (f": {listed}." if named else ".")
    return Finding(False, f"{message} {_REMEDY}", {"features": [each.label for each in named]})
