"""Each campaign's checks: too few conversions, no better than a simple rule, a likely leak."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from conv_assets.evaluation.evidence import build_evidence
from conv_assets.evaluation.leaks import LEAST_ODDS_RATIO
from conv_assets.evaluation.lift import FEWEST_CONVERTERS
from conv_assets.evaluation.rules import RULES
from conv_assets.project import Scope
from conv_assets.roster import Campaign

CHECKS = ENOUGH_CONVERSIONS, BEATS_MOST_ACTIVE, NO_LIKELY_LEAK = (
    "enough_conversions",
    "beats_most_active",
    "no_likely_leak",
)
ENOUGH_CONVERTERS = 30
IMPLAUSIBLE_AUC = 0.95
_ONE_SIDED_Z = 1.645


@dataclass(frozen=True)
class Check:
    """`message` and `facts` may hold users' words, unescaped. `facts["tested"]` is always set."""

    name: str
    passed: bool
    message: str
    facts: dict[str, Any]


def _enough_conversions(evidence: Mapping[str, Any]) -> Check:
    count = evidence["converters"]
    passed = count >= ENOUGH_CONVERTERS
    if passed:
        message = f"{count:,} converters are enough to learn from and to test on."
    elif count:
        message = f"Too few converters ({count}, under {ENOUGH_CONVERTERS}) for its results to be relied on."
    else:
        message = (
            "No converters yet, so the audience rests on what other campaigns have learned and is untested."
        )
    facts = {"tested": True, "converters": count, "needed": ENOUGH_CONVERTERS}
    return Check(ENOUGH_CONVERSIONS, passed, message, facts)


def _beats_the_rules(evidence: Mapping[str, Any]) -> Check:
    """The rival is the rule that did best on the very examples that both are judged on, which favours it."""
    if (measured := evidence["over_rule"]) is None:
        message = "Too little data to show that the model beats simple rules, such as picking the most active users."
        return Check(BEATS_MOST_ACTIVE, False, message, {"tested": False})
    rows, rule = {row["model"]: row for row in evidence["aucs"]}, evidence["best_rule"]
    ours, theirs = rows[evidence["served"]]["auc"], rows[rule]["auc"]
    # Where every rule does worse than chance, chance would beat them too.
    passed = measured["lead"] > _ONE_SIDED_Z * measured["error"] and rows[evidence["served"]]["auc_low"] > 0.5
    verdict = "beats" if passed else "is not clearly better than" if ours > theirs else "is no better than"
    rival = (
        "chance"
        if ours > theirs and theirs < 0.5 and not passed
        else f"the best simple rule, picking {RULES[rule]}"
    )
    message = f"The model {verdict} {rival} (AUC {ours:.2f}; the rule has {theirs:.2f})."
    facts = {
        "tested": True,
        "auc": ours,
        "rule": rule,
        "rule_auc": theirs,
        "most_active": rows["most_active"]["auc"],
    }
    return Check(BEATS_MOST_ACTIVE, passed, message, facts | measured)


def _no_likely_leak(evidence: Mapping[str, Any]) -> Check:
    if (telling := evidence["telling"]) is None:
        message = "Leaks could not be looked for, since the profiles have changed: train this campaign again."
        return Check(NO_LIKELY_LEAK, False, message, {"tested": False})
    if evidence["converters"] < FEWEST_CONVERTERS and not telling["suspects"]:
        return Check(NO_LIKELY_LEAK, True, "Too few converters to look for a leak.", {"tested": False})
    served = next(row for row in evidence["aucs"] if row["served"])
    if telling["suspects"]:
        named = [each for each in telling["features"] if each["odds_ratio"] >= LEAST_ODDS_RATIO]
        cause = "some activity all but gives converters away"
    elif (served["auc_low"] or 0) > IMPLAUSIBLE_AUC:
        named = [each for each in telling["features"] if each["odds_ratio"] > 1]
        cause = f"an AUC of {served['auc']:.2f} is too good to come from interests"
    else:
        message = "No feature gives converters away."
        return Check(NO_LIKELY_LEAK, True, message, {"tested": True, "features": []})
    listed = "; ".join(
        f"{each['label']} ({each['converters']:.0%} of converters, {each['others']:.1%} of others)"
        for each in named
    )
    message = f"Likely leak: {cause}, so these results may flatter" + (f": {listed}." if named else ".")
    return Check(
        NO_LIKELY_LEAK, False, message, {"tested": True, "features": [each["label"] for each in named]}
    )


def judge(evidence: Mapping[str, Any]) -> list[Check]:
    """The checks, in the order of `CHECKS`, from the `meta` of an `evidence/KEY` artifact."""
    return [check(evidence) for check in (_enough_conversions, _beats_the_rules, _no_likely_leak)]


def campaign_checks(scope: Scope, campaigns: list[Campaign]) -> dict[str, list[Check]]:
    """By campaign key. Each campaign must have an evaluation."""
    return {c.key: judge(e.meta) for c, e in zip(campaigns, build_evidence(scope, campaigns), strict=True)}
