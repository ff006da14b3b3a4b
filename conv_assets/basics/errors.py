"""The error that is shown to users as a message, without a traceback."""


class InputError(Exception):
    """A fault the user can mend. The message names the file or setting, the cause and the remedy."""


class Undeclared(RuntimeError):
    """A bug: a stage reached for an artifact, a setting or a file that its declaration does not name."""
