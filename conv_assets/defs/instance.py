"""The Dagster instance that the command line and `conv-assets ui` share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from conv_assets.folder import Folder
from conv_assets.keys import fingerprint
from conv_assets.project import DATA_VARIABLE, Project

# Runs take turns by the store's lock. A limit of one here would let a killed run block the queue for good.
_CONFIG = """\
telemetry:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 4
run_monitoring:
  enabled: true
  max_runtime_seconds: 518400
"""
_HOLDS = ".dagster/conv_assets_lock"


def use_data_folder(data: Path) -> Path:
    """Point this process and its children at the data folder and at Dagster's state, and return the latter.

    That is `DAGSTER_HOME` where it is set, else `dagster/` in the data folder.
    """
    home = Path(os.environ.get("DAGSTER_HOME") or data / "dagster")
    if not (home / "dagster.yaml").exists():
        Folder.at(str(home)).replace_bytes("dagster.yaml", _CONFIG.encode())
    os.environ.update({DATA_VARIABLE: str(data), "DAGSTER_HOME": str(home)})
    return home


@contextmanager
def as_lock_holder(context: dg.InitResourceContext, project: Project) -> Iterator[None]:
    """Mark this run as the holder of the store's lock. Any other that is still so marked was killed."""
    instance, run, mark = context.instance, context.run, {_HOLDS: fingerprint(project.store.root.url())}
    if instance is None or run is None:
        yield
        return
    for killed in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], tags=mark)):
        instance.report_run_failed(killed, "The run's process ended before it did.")
    instance.add_run_tags(run.run_id, mark)
    try:
        yield
    finally:
        instance.add_run_tags(run.run_id, {_HOLDS: "released"})
