"""The commands that examine the input and change no audience."""

from datetime import datetime
from typing import Annotated

import typer

from conv_assets.cli.options import AsOf, Data, open_folder


def init(data: Data = None) -> None:
    """Look at the files in input/, and write a settings.toml with the best mapping for you to confirm."""
    from conv_assets import ingest
    from conv_assets.cli import terminal

    for line in ingest.init_settings(open_folder(data)).splitlines():
        terminal.show_line(line)


def check(data: Data = None) -> None:
    """Read the input, train nothing, and say what was found and what is wrong."""
    from conv_assets import ingest, stages
    from conv_assets.cli import terminal

    report = ingest.check_input(open_folder(data), stages.check_settings)
    terminal.show_input(report)
    raise typer.Exit(0 if report.passed else 1)


def study(
    data: Data = None,
    preset: Annotated[
        str | None,
        typer.Option(help="default, or paper for the paper's set-up.", show_default="models.preset"),
    ] = None,
    draws: Annotated[int, typer.Option(min=2, max=100, help="How often training rows are drawn anew.")] = 3,
    as_of: AsOf = None,
) -> None:
    """Repeat the papers' experiments on this data, into DIR/study/. No audience changes."""
    from conv_assets.cli import terminal
    from conv_assets.defs import launch

    project = open_folder(data)
    config = {"preset": preset, "draws": draws, "as_of": as_of.date().isoformat() if as_of else None}
    with terminal.steps() as on_event:
        launch.execute(project, "study", on_event, {"ops": {"study_results": {"config": config}}})
    terminal.show_study(project)


def backtest(
    data: Data = None,
    rounds: Annotated[int, typer.Option(min=1, max=52, help="How many earlier as-of days to replay.")] = 3,
    as_of: Annotated[
        list[datetime] | None,
        typer.Option(formats=["%Y-%m-%d"], help="A day to replay.", show_default="the latest possible"),
    ] = None,
) -> None:
    """Replay earlier as-of days, and set what was reported beside what followed. No audience changes."""
    from conv_assets.cli import terminal
    from conv_assets.defs import launch

    project = open_folder(data)
    config = {"rounds": rounds, "as_of": [day.date().isoformat() for day in as_of or []]}
    with terminal.steps() as on_event:
        launch.execute(project, "backtest", on_event, {"ops": {"backtest_results": {"config": config}}})
    terminal.show_backtest(project)
