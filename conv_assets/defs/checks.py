"""Each campaign's asset checks."""

from collections.abc import Iterator

import dagster as dg

from conv_assets.defs.partitions import campaign_partitions
from conv_assets.evaluation.checks import CHECKS, Check

_NAMED = 5
specs = [dg.AssetCheckSpec(name, asset="evaluation", partitions_def=campaign_partitions) for name in CHECKS]


def results(
    by_key: dict[str, list[Check]], one_partition: bool
) -> Iterator[dg.AssetCheckEvaluation | dg.AssetCheckResult]:
    """A run over a range puts its result on no partition, so each gets an evaluation, and the run a summary."""
    warn = dg.AssetCheckSeverity.WARN
    for position, name in enumerate(CHECKS):
        checks = {key: own[position] for key, own in by_key.items()}
        failed = [key for key, check in checks.items() if not check.passed]
        finding = f"{len(failed)} of {len(checks)} campaigns fail: {', '.join(failed[:_NAMED])}"
        finding = (finding + ", ..." * (len(failed) > _NAMED)) if failed else "Every campaign passes."
        for key, check in checks.items():
            if one_partition:
                finding = check.message
            else:
                asset, shown = dg.AssetKey("evaluation"), {"finding": check.message}
                yield dg.AssetCheckEvaluation(asset, name, check.passed, shown, severity=warn, partition=key)
        yield dg.AssetCheckResult(
            check_name=name, passed=not failed, severity=warn, metadata={"finding": finding}
        )
