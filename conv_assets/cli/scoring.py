"""The commands that score users and impressions with the models in service."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conv_assets.cli.options import Data, Out, open_folder

if TYPE_CHECKING:
    from conv_assets.project import Project


@contextmanager
def _in_service(data: Path | None) -> Iterator["Project"]:
    from conv_assets import publishing
    from conv_assets.cli import terminal

    with terminal.progress(), publishing.in_service(open_folder(data)) as project:
        yield project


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

    Those who have opted out or have not consented are left out. The column eligible says whether the campaign
    could list the user.
    """
    from conv_assets.audiences.scores import BASELINE, write_scores
    from conv_assets.cli import terminal

    with _in_service(data) as project:
        write_scores(project, out, model)
        if model != BASELINE:
            terminal.show_periods(project)
    print(f"Wrote {out}")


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


def explain(
    user: Annotated[str, typer.Argument(help="A user id.")],
    data: Data = None,
    campaign: Annotated[str | None, typer.Option(show_default="the user's three best", metavar="ID")] = None,
) -> None:
    """Say which features give one user their probability of converting within horizon_days."""
    from conv_assets.cli import terminal
    from conv_assets.report.explanation import explain_user

    with _in_service(data) as project:
        terminal.show_explanations(explain_user(project, user, campaign))
