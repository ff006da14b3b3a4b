"""The `conv-assets` command. Heavy modules are imported by the commands that need them, to keep it quick."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conv_assets.basics.errors import InputError, for_folder

if TYPE_CHECKING:
    from conv_assets.project import Project

_INTERRUPTED = 130
"""The status with which Typer ends on Ctrl-C."""

app = typer.Typer(
    help="Find the users most likely to convert on each advertising campaign.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Data = Annotated[
    Path | None,
    typer.Option(help="The data folder.", show_default="$CONV_ASSETS_DATA, else ./data", metavar="DIR"),
]
AsOf = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"], help="Use events before this day.", show_default="the day after the logs end"
    ),
]
Out = Annotated[Path, typer.Option(help="The file to write: .parquet or .csv.", metavar="FILE")]


_opened: list[Path] = []
"""The data folder of this command, for the remedies in its error message."""


def _open(data: Path | None) -> "Project":
    from conv_assets.project.data_folder import Project, data_folder

    _opened[:] = [data_folder(data)]
    return Project.open(data)


@contextmanager
def _in_service(data: Path | None) -> Iterator["Project"]:
    from conv_assets import publishing
    from conv_assets.cli import terminal

    with terminal.progress(), publishing.in_service(_open(data)) as project:
        yield project


@contextmanager
def _then_delivering(project: "Project") -> Iterator[None]:
    """Deliver whatever the block changes. One that fails may still have withdrawn opt-outs."""
    from conv_assets import destinations

    faults: list[Exception] = []
    try:
        yield
    except Exception as fault:
        faults.append(fault)
    try:
        if destinations.outstanding(project):
            deliver(project.data)
    except InputError as fault:
        if faults:
            print(f"conv-assets: {fault}", file=sys.stderr)
        faults.append(fault)
    if faults:
        raise faults[0]


@app.command()
def demo(
    name: Annotated[str, typer.Argument(help="simulated, online-retail or complete-journey.")] = "simulated",
    data: Data = None,
    source: Annotated[
        Path | None, typer.Option(help="The Online Retail spreadsheet, CSV or Parquet file.")
    ] = None,
    size: Annotated[str, typer.Option(help="Of the simulated network: tiny, demo or paper.")] = "demo",
    seed: Annotated[int, typer.Option(help="Of the simulated network.")] = 0,
) -> None:
    """Write example input, then run."""
    from conv_assets.examples import write_example
    from conv_assets.publishing import require_no_own_results

    project = _open(data)
    if project.input.url() != (project.data / "input").as_posix():
        raise InputError(
            f"The settings put the input at {project.input.url()}. Give the demo a folder of its own."
        )
    require_no_own_results(project)
    print(write_example(name, project.data, source=source, size=size, seed=seed))
    _run(_open(data))


def _run(
    project: "Project", as_of: date | None = None, backfill: Sequence[str] = (), force: bool = False
) -> None:
    from conv_assets.cli import terminal
    from conv_assets.defs import launch

    with terminal.steps() as on_event:
        launch.run(project, as_of, backfill, on_event, force)
    terminal.show_results(project, backfill)


@app.command()
def run(
    data: Data = None,
    as_of: AsOf = None,
    campaign: Annotated[
        list[str] | None,
        typer.Option(help="Backfill only this campaign, against the stored pooled fit.", metavar="ID"),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Publish even if a guard fails.")] = False,
) -> None:
    """Train, evaluate and publish every campaign's audience."""
    with _then_delivering(project := _open(data)):
        _run(project, as_of.date() if as_of else None, campaign or [], force)


@app.command()
def deliver(
    data: Data = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be sent.")] = False,
    wait: Annotated[
        float | None,
        typer.Option(
            min=0, help="How long to wait for verdicts.", show_default="wait_minutes", metavar="MINUTES"
        ),
    ] = None,
) -> None:
    """Bring the ad platforms and the database in line with the audiences in service."""
    from conv_assets import destinations
    from conv_assets.cli import terminal

    project = _open(data)
    if not project.settings.destinations:
        raise InputError(f"{project.data / 'settings.toml'} has no table such as [destinations.google].")
    if dry_run:
        plans = destinations.preview(project)
        for line in destinations.summary(plans, most=len(plans)).splitlines():
            terminal.console.print(terminal.plain(line))
        raise typer.Exit(any(plan.state == "failed" for plan in plans))
    from conv_assets.defs import launch

    with terminal.steps() as on_event:
        launch.execute(
            project, "deliver", on_event, {"ops": {"delivered_audience": {"config": {"wait_minutes": wait}}}}
        )


@app.command()
def rollback(
    data: Data = None,
    to: Annotated[
        int | None, typer.Option(help="A kept run's number.", show_default="the run before", metavar="N")
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only list the kept runs.")] = False,
) -> None:
    """Put an earlier run's audiences and models back in service."""
    from conv_assets import publishing
    from conv_assets.cli import terminal

    project = _open(data)
    if not only_list:
        with _then_delivering(project), terminal.progress(), publishing.exclusive(project):
            publishing.roll_back(project, to)
    terminal.show_history(publishing.History.read(project))


@app.command()
def withdraw(data: Data = None) -> None:
    """Take new opt-outs, and users who no longer consent, out of the audiences in service. Waits for no run."""
    from conv_assets import publishing
    from conv_assets.cli import terminal

    with _then_delivering(project := _open(data)), terminal.progress():
        facts = publishing.withdraw_opt_outs(project)
        if "run" in facts:
            print(
                f"Run {facts['run']} is in service. Members withdrawn from it so far: {facts['withdrawn']:,}."
            )
        else:
            print("Nothing is in service.")
        if "faults" in facts:
            raise InputError(facts["faults"])


@app.command()
def opt_in(
    users: Annotated[list[str], typer.Argument(help="User ids that opt_outs no longer lists.")],
    data: Data = None,
) -> None:
    """Take back these users' opt-outs. Removing a row from opt_outs does not."""
    from conv_assets import publishing
    from conv_assets.cli import terminal

    with terminal.progress():
        freed = publishing.opt_in(_open(data), users)
    print(f"Ids that the next run may list again, linked ones included: {freed:,}.")


@app.command()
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

    project = _open(data)
    config = {"preset": preset, "draws": draws, "as_of": as_of.date().isoformat() if as_of else None}
    with terminal.steps() as on_event:
        launch.execute(project, "study", on_event, {"ops": {"study_results": {"config": config}}})
    terminal.show_study(project)


@app.command()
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

    project = _open(data)
    config = {"rounds": rounds, "as_of": [day.date().isoformat() for day in as_of or []]}
    with terminal.steps() as on_event:
        launch.execute(project, "backtest", on_event, {"ops": {"backtest_results": {"config": config}}})
    terminal.show_backtest(project)


@app.command()
def ui(data: Data = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Serve the Dagster UI on loopback, with the daemon that runs the schedule and backfills."""
    from conv_assets.defs.instance import use_data_folder

    os.chdir(use_data_folder(_open(data).data))
    workspace = str(Path(__file__).parents[1] / "defs" / "workspace.yaml")
    options = ["--workspace", workspace, "--host", "127.0.0.1", "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-m", "dagster", "dev", *options])


@app.command()
def init(data: Data = None) -> None:
    """Look at the files in input/, and write a settings.toml with the best mapping for you to confirm."""
    from conv_assets import ingest
    from conv_assets.cli import terminal

    for line in ingest.init_settings(_open(data)).splitlines():
        terminal.console.print(terminal.plain(line))


@app.command()
def check(data: Data = None) -> None:
    """Read the input, train nothing, and say what was found and what is wrong."""
    from conv_assets import ingest, stages
    from conv_assets.cli import terminal

    found = ingest.check_input(_open(data), stages.check_settings)
    terminal.show_input(found)
    raise typer.Exit(0 if found.passed else 1)


@app.command()
def score(
    out: Out,
    data: Data = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="local, merge, interaction, global_local, trees, blend or most_active.",
            show_default="each served model",
        ),
    ] = None,
) -> None:
    """Write every user's probability of converting on each campaign within its horizon_days.

    Those who have opted out or have not consented are left out.
    """
    from conv_assets.audiences.scores import BASELINE, write_scores
    from conv_assets.cli import terminal

    with _in_service(data) as project:
        write_scores(project, out, model)
        if model != BASELINE:
            terminal.show_periods(project)
    print(f"Wrote {out}")


@app.command()
def predict(
    source: Annotated[Path, typer.Option("--in", help="Impressions, shaped like ad_events.", metavar="FILE")],
    out: Out,
    data: Data = None,
    thompson: Annotated[bool, typer.Option(help="Explore: draw the weights anew for each row.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeats the draws of --thompson.")] = None,
) -> None:
    """Add p_click, p_conversion and ecpm to each impression."""
    from conv_assets.response import predict_file

    with _in_service(data) as project:
        print(f"Wrote {predict_file(project, source, out, thompson, seed):,} rows to {out}")


@app.command()
def explain(
    user: Annotated[str, typer.Argument(help="A user id.")],
    data: Data = None,
    campaign: Annotated[str | None, typer.Option(show_default="the user's three best", metavar="ID")] = None,
) -> None:
    """Say which features give one user their probability of converting within horizon_days."""
    from conv_assets.cli import terminal
    from conv_assets.explanation import explain_user

    with _in_service(data) as project:
        terminal.show_explanations(explain_user(project, user, campaign))


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"conv-assets: {for_folder(str(error), *_opened) if _opened else error}")
    except SystemExit as end:
        if end.code == _INTERRUPTED:
            print("conv-assets: Interrupted. The audiences in service are whole.", file=sys.stderr)
        raise
