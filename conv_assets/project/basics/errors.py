"""The error that is shown to users as a message, without a traceback, and the commands that it names."""

import re
import shlex
from pathlib import Path

_COMMAND = re.compile(r"`conv-assets ((?!demo)[^`]*)`")


class InputError(Exception):
    """A fault the user can mend. The message names the file or setting, the cause and the remedy.

    A command is written in backticks and without `--data`, which is added where the message is shown.
    """


class Undeclared(RuntimeError):
    """A bug: a stage reached for an artifact, a setting or a file that its declaration does not name."""


def commands_in(message: str) -> list[str]:
    """What follows `conv-assets` in each command that the message names."""
    return _COMMAND.findall(message)


def for_folder(message: str, data: Path) -> str:
    """The message with commands that can be pasted, wherever the user is. Without `--data` they would use ./data."""
    option = f"--data {shlex.quote(str(data))}"
    return _COMMAND.sub(
        lambda found: found[0] if "--data" in found[0] else f"{found[0][:-1]} {option}`", message
    )
