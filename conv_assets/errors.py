"""The error that is shown to users as a message, without a traceback."""


class InputError(Exception):
    """A fault the user can mend. The message names the file or setting, the cause and the remedy."""
