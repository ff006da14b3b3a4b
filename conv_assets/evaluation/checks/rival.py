"""Whether the served model does better than a simple rule would."""

from conv_assets.evaluation.checks.check import Finding, Spend, check
from conv_assets.evaluation.measured import Evidence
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
    message = f"The model {verdict} (AUC {served.auc:.2f}; the rule has {rule_auc:.2f})."
    return Finding(passed, message, facts | dict(lead))
