"""Running the jobs from the command line, in this process."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import dagster as dg
from dagster._core.errors import DagsterExecutionInterruptedError

from conv_assets import ingest, publishing
from conv_assets.basics.errors import InputError
from conv_assets.basics.keys import campaign_key
from conv_assets.definitions import defs
from conv_assets.defs.destinations import partition_keys
from conv_assets.defs.instance import use_data_folder
from conv_assets.defs.jobs import roster_config
from conv_assets.defs.partitions import adjacent_runs, range_tags, register
from conv_assets.defs.resources import input_fault
from conv_assets.project import Project

OnEvent = Callable[[dg.DagsterEvent], None]
_INTERRUPTED = re.compile("DagsterExecutionInterruptedError|KeyboardInterrupt|Query interrupted")
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|disk is full|disk I/O error")


class _Events(logging.Handler):
    def __init__(self, on_event: OnEvent) -> None:
        super().__init__()
        self.on_event = on_event

    def emit(self, record: logging.LogRecord) -> None:
        if event := getattr(record, "dagster_event", None):
            self.on_event(event)


def execute(
    project: Project, job: str, on_event: OnEvent, config: dict[str, Any], keys: list[str] | None = None
) -> None:
    """One run, recorded where the UI finds it. A fault in the input is raised as the `InputError` that it was."""
    logger = logging.Logger(job)
    logger.addHandler(_Events(on_event))
    quiet = defs.resolve_job_def(job).with_logger_defs({"console": dg.LoggerDefinition(lambda _: logger)})
    tags = {".dagster/repository": "__repository__@conv_assets", **(range_tags(keys) if keys else {})}
    try:
        with _instance(project) as instance:
            result = quiet.execute_in_process(
                config | {"loggers": {"console": {}}}, instance, tags=tags, raise_on_error=False
            )
    except DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    failures: list[Any] = [e for e in result.all_events if getattr(e.event_specific_data, "error", None)]
    if any(_INTERRUPTED.search(event.event_specific_data.error.to_string()) for event in failures):
        raise KeyboardInterrupt
    if bugs := [event for event in failures if not input_fault(event)]:
        raise RuntimeError(bugs[0].event_specific_data.error.to_string())
    if failures:
        raise InputError("\n".join(dict.fromkeys(str(input_fault(event)) for event in failures)))
    if not result.success:
        raise RuntimeError(f"Run {result.run_id} did not finish.")


def _instance(project: Project) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(str(use_data_folder(project.data)))


def deliver(project: Project, on_event: OnEvent, wait_minutes: float | None = None) -> None:
    """Bring the destinations in line with the audiences in service."""
    with _instance(project) as instance:
        keys = partition_keys(instance, project)
    if not keys:
        raise InputError("Nothing has been published yet. Do `conv-assets run`.")
    config = {"ops": {"delivered_audience": {"config": {"wait_minutes": wait_minutes}}}}
    execute(project, "deliver", on_event, config, keys)


def _campaign_ids(project: Project) -> list[str]:
    """Where a faulty table keeps the run from starting, opt-outs are withdrawn all the same."""
    try:
        if ids := ingest.campaign_ids(project):
            return ids
        raise InputError(
            f"{project.input.url()}: no table names a campaign. `conv-assets check` says what was read."
        )
    except InputError:
        if publishing.History.read(project).in_service:
            publishing.withdraw_opt_outs(project)
        raise


@contextmanager
def _naming_a_full_disk(project: Project) -> Iterator[None]:
    """Arrow, DuckDB and Dagster's database each report it with an error of their own."""
    try:
        yield
    except Exception as error:
        if not (found := _DISK_FULL.search(str(error))):
            raise
        raise InputError(
            f"A disk is full or failing ({found[0]}): that of {project.data} or of {tempfile.gettempdir()}. "
            "The audiences in service are whole. Make room and run again."
        ) from None


def run(
    project: Project, as_of: date | None, backfill: Sequence[str], on_event: OnEvent, force: bool = False
) -> None:
    """Retrain everything, or backfill the campaigns with these ids or keys."""
    ids = _campaign_ids(project)
    key_of = {campaign_key(each): campaign_key(each) for each in ids} | {
        each: campaign_key(each) for each in ids
    }
    if unknown := [each for each in backfill if each not in key_of]:
        raise InputError(
            f"No input table names the campaign {unknown[0]!r}. `conv-assets check` lists those that are."
        )
    config = roster_config(as_of=as_of.isoformat() if as_of else None)
    config["ops"]["published_output"] = {"config": {"force": force}}
    with _naming_a_full_disk(project):
        with _instance(project) as instance:
            keys = register(instance, ids)
        if not backfill:
            execute(project, "retrain", on_event, config, keys)
        for some in adjacent_runs(keys, {key_of[each] for each in backfill}):
            execute(project, "backfill_campaigns", on_event, config, some)
