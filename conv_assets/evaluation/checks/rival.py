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
    rule, measured = evidence.best_rule, evidence.over_rule
    served = evidence.auc(evidence.served)
    ours, theirs = served.auc, evidence.auc(rule).auc
    if measured is None or ours is None or theirs is None:
        message = "Too little data to show that the model beats simple rules, such as picking the most active users."
        return Finding(False, message, tested=False)
    # Where every rule does worse than chance, chance would beat them too.
    passed = measured.lead > _ONE_SIDED_Z * measured.error and (served.auc_low or 0) > 0.5
    verdict = "beats" if passed else "is not clearly better than" if ours > theirs else "is no better than"
    is_chance = ours > theirs and theirs < 0.5 and not passed
    rival = "chance" if is_chance else f"the best simple rule, picking {RULES[rule]}"
    facts = {"auc": ours, "rule": rule, "rule_auc": theirs, "most_active": evidence.auc("most_active").auc}
    message = f"The model {verdict} {rival} (AUC {ours:.2f}; the rule has {theirs:.2f})."
    return Finding(passed, message, facts | dict(measured))
