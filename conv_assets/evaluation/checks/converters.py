"""Whether a campaign has enough converters."""

from conv_assets.evaluation.checks.check import Finding, Spend, check
from conv_assets.evaluation.measured import Evidence

ENOUGH_CONVERTERS = 30


@check(failure_allows=Spend.TRIAL)
def enough_conversions(evidence: Evidence) -> Finding:
    """The campaign has at least 30 converters to learn from."""
    count = evidence.converters
    logged = evidence.tracking
    untested = "Its audience rests on what other campaigns have learned, and is untested."
    if count >= ENOUGH_CONVERTERS:
        message = f"{count:,} converters are enough to learn from."
    elif count:
        message = (
            f"It has too few converters ({count}, under {ENOUGH_CONVERTERS}) for its results to be relied on."
        )
    elif logged.converted_users:
        message = (
            f"None of the {logged.converted_users:,} users who converted can be learned from: they did so too long "
            f"ago, or had no activity before. {untested}"
        )
    elif logged.shown_users:
        message = f"It has been shown to {logged.shown_users:,} users, and none has converted yet. {untested}"
    else:
        message = f"It has not been shown to anyone yet, and has no converters. {untested}"
    return Finding(count >= ENOUGH_CONVERTERS, message, {"converters": count, "needed": ENOUGH_CONVERTERS})
