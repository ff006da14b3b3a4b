"""A fault that the user can mend, as the Dagster UI shows it: the message, and where the remedy is in the UI."""

from pathlib import Path

import dagster as dg

from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.project.basics.errors import commands_in, for_folder


def explained(message: str, names: Names, data: Path) -> str:
    """The message with `--data` in each command that it names, and then what stands for these in the UI."""
    retrain = f"open the job {names.of('retrain')} and materialize all of it"
    instead = {
        "run": retrain,
        "run --force": f"{retrain}, with force: true in the config of {names.step(PUBLISHED)}",
        "check": f"look at the checks of the assets in the group {names.of('input')}",
        "backtest": f"launch the job {names.of('backtest')}",
        "deliver": f"launch the job {names.of('deliver')}",
    }
    advice = [
        f"For `conv-assets {command}` in the UI, {instead[command]}."
        for command in dict.fromkeys(commands_in(message))
        if command in instead
    ]
    return "\n".join([for_folder(message, data), *advice])


def failure(message: str, names: Names, data: Path) -> dg.Failure:
    """Trying again would not help, so it is not retried."""
    return dg.Failure(explained(message, names, data), allow_retries=False)


def input_fault(event: dg.DagsterEvent) -> str | None:
    """The message of the `InputError` behind a step's failure, if that is what it was, without the UI's advice."""
    found = getattr(event.event_specific_data, "user_failure_data", None)
    return found.description.partition("\nFor `conv-assets ")[0] if found else None
