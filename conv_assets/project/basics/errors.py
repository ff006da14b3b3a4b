"""The project's errors, and helpers for the commands that their messages name."""

import re
import shlex
from pathlib import Path

_COMMAND = re.compile(r"`conv-assets ((?!demo)[^`]*)`")


class InputError(Exception):
    """An error that the user can fix, and which is shown as a message without a traceback.

    The message names the file or setting, the cause and the remedy. A command in it is written in backticks and without
    `--data`, which `with_data_option` adds where the message is shown.
    """


class Undeclared(RuntimeError):
    """A bug: a stage used an artifact, a setting or a file that its declaration does not name."""


def commands_in(message: str) -> list[str]:
    """Return the arguments of every `conv-assets` command that the message names."""
    return _COMMAND.findall(message)


def with_data_option(message: str, data: Path) -> str:
    """Return the message with `--data` added to its commands, so that they can be pasted in any directory."""
    option = f"--data {shlex.quote(str(data))}"
    return _COMMAND.sub(
        lambda match: match[0] if "--data" in match[0] else f"{match[0][:-1]} {option}`", message
    )
