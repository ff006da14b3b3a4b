"""How the Dagster UI shows a fault that the user can mend: the message, and where the remedy is in the UI."""

from pathlib import Path

import dagster as dg

from conv_assets.defs.names import PUBLISHED, REFRESH_STEP, Names
from conv_assets.project.basics.errors import commands_in, with_data_option


def explained(message: str, names: Names, data: Path) -> str:
    """Return the message with `--data` in the commands that it names, followed by their equivalents in the UI."""
    retrain = f"open the job {names.of('retrain')} and materialize all of it"
    # One line, so that it can be copied without regard to indentation.
    force_yaml, force_refresh_yaml = (
        f"ops: {{{names.step(step)}: {{config: {{force: true}}}}}}" for step in (PUBLISHED, REFRESH_STEP)
    )
    remedies = {
        "run": f"{retrain}.",
        "run --force": f"{retrain}, with this pasted under Config > Add config in the dialog:\n{force_yaml}",
        "refresh --force": f"launch the job {names.of('refresh')} with this in the Launchpad:\n{force_refresh_yaml}",
        "check": f"look at the checks of the assets in the group {names.of('input')}.",
        "backtest": f"launch the job {names.of('backtest')}.",
        "deliver": f"launch the job {names.of('deliver')}.",
    }
    advice = [
        f"For `conv-assets {command}` in the UI, {remedies[command]}"
        for command in dict.fromkeys(commands_in(message))
        if command in remedies
    ]
    return "\n".join([with_data_option(message, data), *advice])


def failure(message: str, names: Names, data: Path) -> dg.Failure:
    """Return the step failure for an `InputError`. It is not retried, because trying again would not help."""
    return dg.Failure(explained(message, names, data), allow_retries=False)


def input_fault(event: dg.DagsterEvent) -> str | None:
    """Return the message of the `InputError` that failed a step, without the UI's remedies, or None for a bug."""
    failure_data = getattr(event.event_specific_data, "user_failure_data", None)
    return failure_data.description.partition("\nFor `conv-assets ")[0] if failure_data else None
