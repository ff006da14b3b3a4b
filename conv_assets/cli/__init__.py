"""The `conv-assets` command: `commands` has what each does, and `terminal` what they print."""

from conv_assets.cli.commands import app, main

__all__ = ["app", "main"]
