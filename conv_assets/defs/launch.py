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
from conv_assets.definitions import defs
from conv_assets.defs.event_log import reusing_engines
from conv_assets.defs.faults import input_fault
from conv_assets.defs.instance import use_data_folder
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import Partitions, adjacent_runs, ended_keys, range_tags
from conv_assets.defs.plan import roster_config
from conv_assets.defs.withdrawals import withdrawal_observations
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key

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
    project: Project, job: str, on_event: OnEvent, config: dict[str, Any], tags: dict[str, str] | None = None
) -> None:
    """One run, recorded where the UI finds it. A fault in the input is raised as the `InputError` that it was."""
    logger = logging.Logger(job)
    logger.addHandler(_Events(on_event))
    quiet = defs.resolve_job_def(job).with_logger_defs({"console": dg.LoggerDefinition(lambda _: logger)})
    tags = {".dagster/repository": "__repository__@conv_assets", **(tags or {})}
    try:
        with _instance(project) as instance, reusing_engines(instance):
            result = quiet.execute_in_process(
                config | {"loggers": {"console": {}}}, instance, tags=tags, raise_on_error=False
            )
    except DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    failures: list[Any] = [e for e in result.all_events if getattr(e.event_specific_data, "error", None)]
    if any(_INTERRUPTED.search(event.event_specific_data.error.to_string()) for event in failures):
        raise KeyboardInterrupt
    failures = [event for event in failures if event.is_step_failure] or failures
    if bugs := [event for event in failures if not input_fault(event)]:
        raise RuntimeError(bugs[0].event_specific_data.error.to_string())
    if failures:
        raise InputError("\n".join(dict.fromkeys(str(input_fault(event)) for event in failures)))
    if not result.success:
        raise RuntimeError(f"Run {result.run_id} did not finish.")


def _instance(project: Project) -> dg.DagsterInstance:
    return dg.DagsterInstance.from_config(str(use_data_folder(project.data)))


def report_withdrawals(project: Project) -> None:
    """Tell the UI of the withdrawals that a command has made outside any run."""
    with _instance(project) as instance:
        for observation in withdrawal_observations(project, Names()):
            instance.report_runless_asset_event(observation)


def _read_ahead(project: Project) -> list[str]:
    """The campaigns' ids. The files that are read to find them are kept for the run, unless another has the store."""
    try:
        with _naming_a_full_disk(project), publishing.exclusive(project, wait=False):
            return ingest.campaign_ids(project, keep=True)
    except publishing.Busy:
        return ingest.campaign_ids(project)


def _campaign_ids(project: Project) -> list[str]:
    """Where a faulty table keeps the run from starting, opt-outs are withdrawn all the same."""
    try:
        if ids := _read_ahead(project):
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
    config = roster_config(Names(), as_of=as_of.isoformat() if as_of else None)
    config["ops"][PUBLISHED] = {"config": {"force": force}}
    wanted = {key_of[each] for each in backfill}
    with _naming_a_full_disk(project):
        with _instance(project) as instance:
            partitions, ended = Partitions(instance, Names()), ended_keys(project) - wanted
            partitions.register(set(key_of.values()) - ended)
            ranges = list(map(range_tags, adjacent_runs(partitions.known(), wanted))) or [
                partitions.everything(ended)
            ]
        for tags in ranges:
            execute(project, "backfill_campaigns" if wanted else "retrain", on_event, config, tags)
