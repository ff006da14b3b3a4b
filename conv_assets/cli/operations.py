"""The commands that change what is in service, and the UI that does so on a schedule."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conv_assets.cli.options import AsOf, Data, open_folder
from conv_assets.project.basics.errors import InputError

if TYPE_CHECKING:
    from conv_assets.project import Project


@contextmanager
def then_delivering(project: "Project") -> Iterator[None]:
    """Deliver the block's changes to the destinations, even if it fails: it may still have withdrawn opt-outs.

    If both the block and the delivery fail, the delivery's fault is printed and the block's is raised.
    """
    from conv_assets.publishing import destinations

    faults: list[Exception] = []
    try:
        yield
    except Exception as fault:
        faults.append(fault)
    try:
        if destinations.outstanding(project):
            _deliver(project)
    except InputError as fault:
        if faults:
            print(f"conv-assets: {fault}", file=sys.stderr)
        faults.append(fault)
    if faults:
        raise faults[0]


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

    project = open_folder(data)
    if project.input.url() != (project.data / "input").as_posix():
        raise InputError(
            f"The settings put the input at {project.input.url()}. Give the demo a folder of its own."
        )
    require_no_own_results(project)
    print(write_example(name, project.data, source=source, size=size, seed=seed))
    _run(open_folder(data))


def _run(
    project: "Project", as_of: date | None = None, backfill: Sequence[str] = (), force: bool = False
) -> None:
    from conv_assets.cli import terminal
    from conv_assets.defs import launch

    with terminal.steps() as on_event:
        launch.run(project, as_of, backfill, on_event, force)
    terminal.show_results(project, backfill)


def run(
    data: Data = None,
    as_of: AsOf = None,
    campaign: Annotated[
        list[str] | None,
        typer.Option(help="Backfill only this campaign, against the stored pooled fit.", metavar="ID"),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Publish even if a guard fails or a list has a likely leak.")
    ] = False,
) -> None:
    """Train, evaluate and publish every campaign's audience."""
    project = open_folder(data)
    with then_delivering(project):
        _run(project, as_of.date() if as_of else None, campaign or [], force)


def refresh(
    data: Data = None,
    as_of: AsOf = None,
    force: Annotated[bool, typer.Option("--force", help="Publish even if a guard fails.")] = False,
) -> None:
    """Read the new events, and publish new audiences from the models in service."""
    from conv_assets.cli import refreshing, terminal
    from conv_assets.publishing.full_disk import naming_a_full_disk
    from conv_assets.stages import Runner, RunOptions

    project = open_folder(data)
    gc.freeze()  # What the imports made is never scanned again, so forked workers do not copy it.
    options = RunOptions.refresh(as_of.date() if as_of else None)
    with then_delivering(project):
        # Starting Dagster would take longer than a small shop's whole refresh. A sensor tells the UI.
        with terminal.progress(), naming_a_full_disk(project):
            facts = Runner(project, options).run_and_publish(force)
        refreshing.show_refresh(project, facts["is_new"])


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
    from conv_assets.cli import terminal
    from conv_assets.publishing import destinations

    project = open_folder(data)
    if not project.settings.destinations:
        raise InputError(f"{project.data / 'settings.toml'} has no table such as [destinations.google].")
    if dry_run:
        plans = destinations.preview(project)
        for line in destinations.summary(plans, most=len(plans)).splitlines():
            terminal.show_line(line)
        raise typer.Exit(1 if any(plan.state == "failed" for plan in plans) else 0)
    _deliver(project, wait)


def _deliver(project: "Project", wait: float | None = None) -> None:
    from conv_assets.cli import terminal
    from conv_assets.defs import launch

    with terminal.steps() as on_event:
        launch.execute(
            project, "deliver", on_event, {"ops": {"delivered_audience": {"config": {"wait_minutes": wait}}}}
        )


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

    project = open_folder(data)
    if not only_list:
        with then_delivering(project), terminal.progress(), publishing.exclusive(project):
            publishing.roll_back(project, to)
    terminal.show_history(publishing.History.read(project))


def ui(data: Data = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Serve the Dagster UI on loopback, with the daemon that runs the schedules and backfills."""
    from conv_assets.cli import terminal
    from conv_assets.defs import launch
    from conv_assets.defs.instance import use_data_folder

    project = open_folder(data)
    with terminal.progress():
        launch.register_first_partitions(project)
    os.chdir(use_data_folder(project.data))
    workspace = str(Path(__file__).parents[1] / "defs" / "workspace.yaml")
    options = ["--workspace", workspace, "--host", "127.0.0.1", "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-m", "dagster", "dev", *options])
