"""The options that several commands take."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from conv_assets.project import Project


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


class CurrentCommand:
    """What `main` needs to know of the running command when it reports an error."""

    data: Path | None = None
    """Its data folder, which is added to the commands that the error message suggests."""


def open_folder(data: Path | None) -> "Project":
    """Open the data folder that `--data` names, or the default one."""
    from conv_assets.project.data_folder import Project, data_folder

    CurrentCommand.data = data_folder(data)
    return Project.open(data)
