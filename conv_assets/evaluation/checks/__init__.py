"""Each campaign's checks. A new one is a file in this package and an entry in `CHECKS`: see `check.check`."""

from pkgutil import resolve_name

from conv_assets.evaluation.checks.check import Check, CheckSpec, Spend
from conv_assets.evaluation.checks.converters import enough_conversions
from conv_assets.evaluation.checks.leak import no_likely_leak
from conv_assets.evaluation.checks.rival import beats_most_active
from conv_assets.evaluation.checks.tag import conversions_arrive
from conv_assets.evaluation.measured import Evidence
from conv_assets.project import Scope
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign

__all__ = [
    "CHECKS",
    "Check",
    "CheckSpec",
    "Spend",
    "campaign_checks",
    "judge",
    "leak_warning",
    "stored_checks",
]

CHECKS: dict[str, CheckSpec] = {
    each.name: each for each in (enough_conversions, beats_most_active, no_likely_leak, conversions_arrive)
}


def judge(evidence: Evidence) -> list[Check]:
    """In the order of `CHECKS`."""
    return [check(evidence) for check in CHECKS.values()]


def leak_warning(evidence: Artifact) -> str | None:
    """Return the message of `no_likely_leak` if this stored evidence fails it, and otherwise None.

    Evidence of format version 1 holds nothing to judge, and so does not fail.
    """
    if not Evidence.is_in(evidence):
        return None
    check = no_likely_leak(Evidence.read(evidence))
    return None if check.passed else check.message


def stored_checks(scope: Scope, key: str) -> list[Check]:
    """From the campaign's stored evidence, which must be there. Nothing is built."""
    return judge(Evidence.read(scope.store.get(f"evidence/{key}")))


def campaign_checks(scope: Scope, campaigns: list[Campaign]) -> dict[str, list[Check]]:
    """By campaign key. Each campaign must have an evaluation, and its evidence is brought up to date."""
    # The stages lie above this package, so the one that brings the evidence up to date is looked up by name.
    build_evidence = resolve_name("conv_assets.stages.evidence:evidence")
    built = zip(campaigns, build_evidence(scope, campaigns), strict=True)
    return {campaign.key: judge(Evidence.read(evidence)) for campaign, evidence in built}
