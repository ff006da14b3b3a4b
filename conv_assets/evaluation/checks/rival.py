"""Whether the served model does better than a simple rule would."""

from dataclasses import replace

from conv_assets.evaluation.checks.check import Check, Finding, Spend, check
from conv_assets.evaluation.measured import Evidence, Lift
from conv_assets.seeds.rules import RULES

_ONE_SIDED_Z = 1.645


@check(failure_allows=Spend.FULL)
def beats_most_active(evidence: Evidence) -> Finding:
    """The served model's AUC is clearly above chance and above that of the best simple rule, such as picking the
    most active users.

    The test is paired and one-sided, at 5%. The rival is the rule that did best on the very examples that both are
    judged on, which favours it. A failure limits no spending: an audience is worth what its lift says, even if a
    rule would have found as good a one.
    """
    rule = evidence.best_rule
    lead = evidence.over_rule
    served = evidence.auc(evidence.served)
    rule_auc = evidence.auc(rule).auc
    if lead is None or served.auc is None or rule_auc is None:
        message = "Too little data to show that the model beats simple rules, such as picking the most active users."
        return Finding(False, message, tested=False)
    # Where every rule does worse than chance, chance would beat them too.
    passed = lead.lead > _ONE_SIDED_Z * lead.error and (served.auc_low or 0) > 0.5
    rival = f"the best simple rule, picking {RULES[rule]}"
    if passed:
        verdict = f"beats {rival}"
    elif served.auc > rule_auc:
        verdict = f"is not clearly better than {'chance' if rule_auc < 0.5 else rival}"
    else:
        verdict = f"is no better than {rival}"
    most_active_auc = evidence.auc("most_active").auc
    facts = {"auc": served.auc, "rule": rule, "rule_auc": rule_auc, "most_active": most_active_auc}
    message = (
        f"Over the whole ranking, the model {verdict} (AUC {served.auc:.2f}; the rule has {rule_auc:.2f})."
    )
    return Finding(passed, message, facts | dict(lead))


def with_lifts(result: Check, lift: Lift | None, rule_lift: Lift | None) -> Check:
    """Return the result of `beats_most_active` for one audience, given the model's and the rule's lift at its size.

    The AUC judges the whole ranking, and an audience is only its top. So a model that leads in AUC still fails where
    the rule has the higher lift.
    """
    if not (result.passed and lift and rule_lift and rule_lift.lift > lift.lift):
        return result
    facts = result.facts
    message = (
        f"At this audience's size, the model is no better than the best simple rule, picking {RULES[facts['rule']]}. "
        f"It leads only over the whole ranking (AUC {facts['auc']:.2f}; the rule has {facts['rule_auc']:.2f})."
    )
    return replace(result, passed=False, message=message)
