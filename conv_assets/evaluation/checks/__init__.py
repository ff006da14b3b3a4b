"""The checks of each campaign's evidence, built in or plugged in. `check.check` says how to write one."""

from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

from conv_assets.evaluation.checks.check import Check, CheckSpec, Finding, Spend
from conv_assets.evaluation.checks.converters import enough_conversions
from conv_assets.evaluation.checks.leak import no_likely_leak
from conv_assets.evaluation.checks.rival import beats_most_active
from conv_assets.evaluation.checks.tag import conversions_arrive
from conv_assets.evaluation.measured import Evidence
from conv_assets.project import Scope
from conv_assets.project.plugins import Plugin, Registry
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign

__all__ = [
    "CHECKS",
    "Check",
    "CheckSpec",
    "Spend",
    "campaign_checks",
    "check_descriptions",
    "judge",
    "leak_warning",
    "stored_checks",
]


def _run_plugin(plugin: Plugin, spec: CheckSpec, evidence: Evidence) -> Finding:
    with plugin.reporting():
        finding = spec.function(evidence)
    if not isinstance(finding, Finding):
        raise plugin.error("must return a Finding")
    return replace(finding, passed=bool(finding.passed))


def _as_check(plugin: Plugin, target: Any) -> CheckSpec:
    if not isinstance(target, CheckSpec):
        raise plugin.error("must be a function that is decorated with @check")
    return replace(target, name=plugin.name, function=partial(_run_plugin, plugin, target))


_BUILT_IN = (enough_conversions, beats_most_active, no_likely_leak, conversions_arrive)
CHECKS = Registry("check", {spec.name: spec for spec in _BUILT_IN}, _as_check)
"""Every check, by name."""


def check_descriptions() -> dict[str, str]:
    """Return the description of every check by its name, without importing any plug-in."""
    descriptions = {}
    for name in CHECKS:
        if plugin := CHECKS.plugins.get(name):
            descriptions[name] = plugin.description
        else:
            descriptions[name] = CHECKS[name].description
    return descriptions


def judge(evidence: Evidence) -> list[Check]:
    """Run every check on one campaign's evidence, and return the results in the order of `CHECKS`."""
    return [spec(evidence) for spec in CHECKS.values()]


def leak_warning(evidence: Artifact) -> str | None:
    """Return the message of `no_likely_leak` if this stored evidence fails it, and otherwise None."""
    check = no_likely_leak(Evidence.read(evidence))
    return None if check.passed else check.message


def stored_checks(scope: Scope, key: str) -> list[Check]:
    """Run the checks on the stored evidence of the campaign with this key, which must be there. Nothing is built."""
    return judge(Evidence.read(scope.store.get(f"evidence/{key}")))


def campaign_checks(scope: Scope, campaigns: list[Campaign]) -> dict[str, list[Check]]:
    """Bring these evaluated campaigns' evidence up to date, and return their checks' results by campaign key."""
    # The stages lie above this package, so the one that brings the evidence up to date is looked up by name.
    build_evidence = resolve_name("conv_assets.stages.evidence:evidence")
    built = zip(campaigns, build_evidence(scope, campaigns), strict=True)
    return {campaign.key: judge(Evidence.read(evidence)) for campaign, evidence in built}
