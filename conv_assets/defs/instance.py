"""The Dagster instance that the command line and `conv-assets ui` share."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy

from conv_assets.project import Project
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.data_folder import DATA_VARIABLE
from conv_assets.project.store import Folder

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
retention:
  sensor:
    purge_after_days: 7
  schedule:
    purge_after_days: 365
"""
_HOLDS = ".dagster/conv_assets_lock"
_OURS = {_HOLDS: "released"}
"""Marks a run as ours, in an instance that other projects share."""


@cache
def _plain_path(home: Path) -> Path:
    """Dagster reads the path of `dagster.yaml` as a pattern, and those of its databases as URLs.

    A home whose path would mean something else there is reached through a link in a private temporary folder.
    """
    if not re.search(r"[*?[%#]", str(home)):
        return home
    link = Path(tempfile.mkdtemp(prefix="conv-assets-"), "dagster")
    link.symlink_to(home, target_is_directory=True)
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    return link


def use_data_folder(data: Path) -> Path:
    """Point this process and its children at the data folder and at Dagster's state, and return the latter.

    That is `DAGSTER_HOME` where it is set, else `dagster/` in the data folder.
    """
    home = Path(os.environ.get("DAGSTER_HOME") or data / "dagster")
    if not (config := home / "dagster.yaml").exists() or not config.stat().st_size:
        Folder.at(str(home)).replace_bytes("dagster.yaml", _CONFIG.encode())
    home = _plain_path(home.absolute())
    os.environ.update(
        {DATA_VARIABLE: str(data), "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "yes"}
    )
    return home


@contextmanager
def as_lock_holder(instance: dg.DagsterInstance, run: dg.DagsterRun, project: Project) -> Iterator[None]:
    """Mark this run as the holder of the store's lock. Any other that is still so marked was killed."""
    tag = f"{_HOLDS}_{fingerprint(project.store.root.url())}"
    for killed in instance.get_runs(
        dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], tags={tag: "held"})
    ):
        if killed.run_id != run.run_id:  # else it was a step of this run, in a process of its own
            instance.report_run_failed(killed, "The run's process ended before it did.")
            instance.add_run_tags(killed.run_id, {tag: "released"})
    instance.add_run_tags(run.run_id, {tag: "held"})
    try:
        yield
    finally:
        instance.add_run_tags(run.run_id, {tag: "released"})


def _forget(instance: dg.DagsterInstance, run_id: str) -> None:
    """Delete a run, and what Dagster would leave of it: its check results, its own database and its logs."""
    instance.delete_run(run_id)
    events: Any = instance.event_log_storage
    if hasattr(events, "index_connection"):
        with events.index_connection() as sql:
            sql.execute(
                sqlalchemy.text("DELETE FROM asset_check_executions WHERE run_id = :id"), {"id": run_id}
            )
    home = Folder.at(instance.root_directory)
    for leftover in (
        f"storage/{run_id}",
        *(f"history/runs/{run_id}.db{end}" for end in ("", "-wal", "-shm")),
    ):
        (home / leftover).remove()


def forget_old_runs(instance: dg.DagsterInstance, run: dg.DagsterRun, project: Project) -> None:
    """Keep Dagster's records of only the last `keep_dagster_runs` runs of this job, this one included."""
    instance.add_run_tags(run.run_id, _OURS)
    ours = instance.get_runs(dg.RunsFilter(job_name=run.job_name, tags=_OURS))
    for old in ours[project.settings.publishing.keep_dagster_runs :]:
        if old.is_finished:
            _forget(instance, old.run_id)
