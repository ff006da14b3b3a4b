"""Whether the model has learned from activity that is really part of converting."""

from conv_assets.evaluation.checks.check import Finding, Spend, check
from conv_assets.evaluation.leaks import LEAST_ODDS_RATIO
from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.evaluation.measured import Evidence, TellingFeature

IMPLAUSIBLE_AUC = 0.95
LEAST_EXPLAINED = 0.5
"""A higher AUC is plausible if this share of converters had converted before or hold a strong signal."""
EASY_AUC = 0.9
"""It is also plausible if a simple rule reaches this, as where most visitors leave at once."""
_REMEDY = (
    "If that activity is part of converting, keep it out with features.own_domains or features.blocked_terms."
)


def _describe(feature: TellingFeature) -> str:
    shares = f"{feature.converters:.0%} of converters, {feature.others:.1%} of others"
    return (
        f"{feature.label} ({shares}, and {feature.reason})"
        if feature.reason
        else f"{feature.label} ({shares})"
    )


@check(failure_allows=Spend.NOTHING)
def no_likely_leak(evidence: Evidence) -> Finding:
    """No activity all but gives converters away, as a thank-you page would, and no AUC above 0.95 is unexplained.

    A feature is examined if a tenth of converters, and at least five, hold it, at odds 15 times those of other users.
    Both must hold by three standard errors. `leak_review` then decides whether it is a leak or a signal.
    """
    if (telling := evidence.telling) is None:
        message = "Leaks could not be looked for, since the profiles have changed. Do `conv-assets run`."
        return Finding(False, message, tested=False)
    if evidence.converters < FEWEST_CONVERTERS and not telling.suspects:
        return Finding(True, "Too few converters to look for a leak.", tested=False)
    served = evidence.auc(evidence.served)
    rule = evidence.auc(evidence.best_rule)
    is_explained = telling.explained >= LEAST_EXPLAINED or (rule.auc or 0) >= EASY_AUC
    if telling.suspects:
        named = [feature for feature in telling.features if feature.odds_ratio >= LEAST_ODDS_RATIO]
        cause = "some activity all but gives converters away"
    elif (served.auc_low or 0) > IMPLAUSIBLE_AUC and not is_explained:
        named = [feature for feature in telling.features if feature.odds_ratio > 1]
        cause = f"an AUC of {served.auc:.2f} is too good to come from interests"
    else:
        message = "No feature gives converters away."
        if telling.signals:
            message += f" This is a strong signal, and no leak: {_describe(telling.signals[0])}."
        return Finding(True, message, {"features": []})
    listed = "; ".join(map(_describe, named))
    message = f"Likely leak: {cause}, so these results may flatter" + (f": {listed}." if named else ".")
    return Finding(False, f"{message} {_REMEDY}", {"features": [feature.label for feature in named]})
