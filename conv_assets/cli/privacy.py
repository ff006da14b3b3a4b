"""The commands that honour a person's wishes: refusals, access and erasure."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conv_assets.cli.operations import then_delivering
from conv_assets.cli.options import CurrentCommand, Data, open_folder
from conv_assets.project.basics.errors import InputError

if TYPE_CHECKING:
    from conv_assets.project import Project


def _show_in_ui(project: "Project") -> None:
    from conv_assets.defs import launch

    launch.report_withdrawals(project)


def withdraw(data: Data = None) -> None:
    """Take new opt-outs, and users who no longer consent, out of the audiences in service. Waits for no run.

    If a refusal may have been missed, it withdraws whom it can and then fails.
    """
    from conv_assets import publishing
    from conv_assets.cli import terminal
    from conv_assets.project.data_folder import data_folder

    CurrentCommand.data = data_folder(data)
    project, settings_fault = publishing.open_despite_settings(data)
    with then_delivering(project), terminal.progress():
        facts = publishing.withdraw_opt_outs(project, verify=True)
        if "run" in facts:
            print(
                f"Run {facts['run']} is in service. Members withdrawn from it so far: {facts['withdrawn']:,}."
            )
        else:
            print("Nothing is in service.")
        if facts.get("withdrawn"):
            _show_in_ui(project)
        if faults := [str(fault) for fault in (settings_fault, facts.get("faults")) if fault]:
            raise InputError(f"Some refusals may not have been honoured. {' '.join(faults)}")


def opt_in(
    users: Annotated[list[str], typer.Argument(help="User ids that opt_outs no longer lists.")],
    data: Data = None,
) -> None:
    """Take back these users' opt-outs. Removing a row from opt_outs does not."""
    from conv_assets import publishing
    from conv_assets.cli import terminal

    with terminal.progress():
        freed = publishing.opt_in(open_folder(data), users)
    print(f"Ids that the next run may list again, linked ones included: {freed:,}.")


def lookup(
    user: Annotated[str, typer.Argument(help="Any id, email or phone of the person.")],
    data: Data = None,
    out: Annotated[
        Path | None, typer.Option(help="The JSON file to write.", show_default="the terminal", metavar="FILE")
    ] = None,
) -> None:
    """Write out, as JSON, all that is held on one person under all their ids, also if they have opted out."""
    from conv_assets import publishing
    from conv_assets.project.store.folder import drafting

    text = json.dumps(publishing.look_up(open_folder(data), user), indent=2, ensure_ascii=False)
    if out is None:
        print(text)
        return
    with drafting(out) as draft:
        draft.write_text(f"{text}\n", encoding="utf-8")
    print(f"Wrote {out}")


def erase(
    users: Annotated[list[str], typer.Argument(help="Any id, email or phone of each person.")],
    data: Data = None,
) -> None:
    """Remove these people for good from the store, the kept runs, the output and the destinations."""
    from conv_assets import publishing
    from conv_assets.cli import terminal

    project = open_folder(data)
    with then_delivering(project), terminal.progress():
        erasure = publishing.erase(project, users)
        terminal.show_erasure(erasure)
        if erasure.ids and publishing.History.read(project).in_service:
            _show_in_ui(project)
        problems = [
            f"Nothing is held on {name!r}, so nothing was erased or recorded." for name in erasure.unknown
        ]
        problems += [
            f"Further ids or rows may be in a table that cannot be read: {fault}" for fault in erasure.faults
        ]
        if problems:
            raise InputError(" ".join(problems))
