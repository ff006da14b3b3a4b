"""The `conv-assets` command. Each command imports the heavy modules that it needs, to keep the others quick."""

import gc
import sys

import typer

from conv_assets.cli.asking import explain, predict, score
from conv_assets.cli.examining import backtest, check, init, study
from conv_assets.cli.operating import deliver, demo, rollback, run, ui
from conv_assets.cli.options import opened
from conv_assets.cli.privacy import erase, lookup, opt_in, withdraw
from conv_assets.project.basics.errors import InputError, for_folder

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
    gc.set_threshold(
        50_000
    )  # the libraries make a million lasting objects, which are not worth searching often
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"conv-assets: {for_folder(str(error), *opened) if opened else error}")
    except SystemExit as end:
        if end.code == _INTERRUPTED:
            print("conv-assets: Interrupted. The audiences in service are whole.", file=sys.stderr)
        raise
    finally:
        gc.freeze()  # or Python searches them all once more as it exits
