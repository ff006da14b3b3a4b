"""`python -m benchmarks NAME [OPTIONS]`: runs NAME's `main` and prints its result as one line of JSON."""

import importlib
import json
import pkgutil
import sys
from pathlib import Path

import typer

names = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if not m.name.startswith("_")]
if len(sys.argv) < 2 or sys.argv[1] not in names:
    sys.exit(f"usage: python -m benchmarks {{{','.join(names)}}} [--help]")
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(importlib.import_module(f"benchmarks.{sys.argv[1]}").main)
if result := app(sys.argv[2:], standalone_mode=False):
    print(json.dumps(result))
