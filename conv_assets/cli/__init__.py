"""The `conv-assets` command. Each command imports the heavy modules that it needs, to keep the others quick."""

import gc
import sys

import typer

from conv_assets.cli.diagnostics import backtest, check, init, study
from conv_assets.cli.operations import deliver, demo, refresh, rollback, run, ui
from conv_assets.cli.options import CurrentCommand
from conv_assets.cli.privacy import erase, lookup, opt_in, withdraw
from conv_assets.cli.scoring import explain, predict, score
from conv_assets.project.basics.errors import InputError, with_data_option

_INTERRUPTED = 130
"""The status with which Typer ends on Ctrl-C."""

app = typer.Typer(
    help="Find the users most likely to convert on each advertising campaign.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    demo,
    init,
    check,
    run,
    refresh,
    ui,
    score,
    explain,
    predict,
    backtest,
    study,
    withdraw,
    opt_in,
    lookup,
    erase,
    rollback,
    deliver,
):
    app.command()(command)


def main() -> None:
    """Run the command, and end with a message in place of a traceback if the user can mend the fault."""
    # The libraries create a million long-lived objects, which the garbage collector need not scan often.
    gc.set_threshold(50_000)
    try:
        app()
    except (InputError, OSError) as error:
        message = with_data_option(str(error), CurrentCommand.data) if CurrentCommand.data else str(error)
        sys.exit(f"conv-assets: {message}")
    except SystemExit as end:
        if end.code == _INTERRUPTED:
            print("conv-assets: Interrupted. The audiences in service are whole.", file=sys.stderr)
        raise
    finally:
        gc.freeze()  # Otherwise Python scans all those objects once more as it exits.
