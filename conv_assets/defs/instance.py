"""The Dagster instance that the command line and `conv-assets ui` share."""

import os
from pathlib import Path

from conv_assets.project import DATA_VARIABLE

_CONFIG = """\
telemetry:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 1
"""


def use_data_folder(data: Path) -> Path:
    """Point this process and its children at the data folder and at Dagster's state, and return the latter.

    That is `DAGSTER_HOME` where it is set, else `dagster/` in the data folder.
    """
    home = Path(os.environ.get("DAGSTER_HOME") or data / "dagster")
    home.mkdir(parents=True, exist_ok=True)
    if not (home / "dagster.yaml").exists():
        (home / "dagster.yaml").write_text(_CONFIG)
    os.environ.update({DATA_VARIABLE: str(data), "DAGSTER_HOME": str(home)})
    return home
