"""The Dagster instance that the command line and `conv-assets ui` share, and the upkeep of its runs."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dagster as dg

from conv_assets.project import Project
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.data_folder import DATA_VARIABLE
from conv_assets.project.store import Folder

# Runs take turns by the store's lock. A limit of one here would let a killed run block the queue for good.
_DAGSTER_YAML = """\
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
_LOCK_TAG = ".dagster/conv_assets_lock"
_OUR_RUN_TAGS = {_LOCK_TAG: "released"}
"""Marks a run as ours, in an instance that other projects share."""


def find_runs(instance: dg.DagsterInstance, filters: dg.RunsFilter) -> list[dg.DagsterRun]:
    """Return the runs that match, newest first."""
    return [record.dagster_run for record in instance.get_run_records(filters)]


@cache
def _path_without_patterns(home: Path) -> Path:
    """Return a path to `home` that Dagster takes literally.

    Dagster reads the path of `dagster.yaml` as a glob, and those of its databases as URLs. A home whose path would
    mean something else there is reached through a link in a private temporary folder.
    """
    if not re.search(r"[*?[%#]", str(home)):
        return home
    link = Path(tempfile.mkdtemp(prefix="conv-assets-"), "dagster")
    link.symlink_to(home, target_is_directory=True)
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    return link


def use_data_folder(data: Path) -> Path:
    """Point this process and its children at the data folder and at Dagster's home, and return the latter.

    The home is `DAGSTER_HOME` where that is set, else `dagster/` in the data folder.
    """
    home = Path(os.environ.get("DAGSTER_HOME") or data / "dagster")
    config = home / "dagster.yaml"
    if not config.exists() or config.stat().st_size == 0:
        Folder.at(str(home)).replace_bytes("dagster.yaml", _DAGSTER_YAML.encode())
    home = _path_without_patterns(home.absolute())
    os.environ.update(
        {DATA_VARIABLE: str(data), "DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "yes"}
    )
    return home


@contextmanager
def as_lock_holder(instance: dg.DagsterInstance, run: dg.DagsterRun, project: Project) -> Iterator[None]:
    """Tag this run as the holder of the store's lock, and fail any other that still has the tag: it was killed."""
    tag = f"{_LOCK_TAG}_{fingerprint(project.store.root.url())}"
    for holder in find_runs(
        instance, dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], tags={tag: "held"})
    ):
        if holder.run_id != run.run_id:  # Otherwise it was a step of this run, in a process of its own.
            instance.report_run_failed(holder, "The run's process ended before it did.")
            instance.add_run_tags(holder.run_id, {tag: "released"})
    instance.add_run_tags(run.run_id, {tag: "held"})
    try:
        yield
    finally:
        instance.add_run_tags(run.run_id, {tag: "released"})


def _delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Delete a run, and the files that Dagster leaves of it: its logs and its emptied database."""
    instance.delete_run(run_id)
    home = Folder.at(instance.root_directory)
    (home / f"storage/{run_id}").remove()
    for suffix in ("db", "db-wal", "db-shm"):
        (home / f"history/runs/{run_id}.{suffix}").remove()


def delete_old_runs(instance: dg.DagsterInstance, run: dg.DagsterRun, project: Project) -> None:
    """Keep only the last `keep_dagster_runs` runs of this run's job, this one included.

    The results of a deleted run's checks stay, because Dagster offers no way to delete them.
    """
    instance.add_run_tags(run.run_id, _OUR_RUN_TAGS)
    runs = find_runs(instance, dg.RunsFilter(job_name=run.job_name, tags=_OUR_RUN_TAGS))
    for old_run in runs[project.settings.publishing.keep_dagster_runs :]:
        if old_run.is_finished:
            _delete_run(instance, old_run.run_id)
