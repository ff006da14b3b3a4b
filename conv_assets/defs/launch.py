"""Runs the Dagster jobs for the command line, in this process, and records them where the UI finds them."""

import gc
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import dagster as dg

from conv_assets import ingest, publishing
from conv_assets.definitions import defs
from conv_assets.defs.faults import input_fault
from conv_assets.defs.instance import use_data_folder
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import Partitions, adjacent_runs, ended_keys, range_tags
from conv_assets.defs.plan import roster_config
from conv_assets.defs.withdrawals import withdrawal_observations
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key
from conv_assets.publishing.full_disk import naming_a_full_disk

OnEvent = Callable[[dg.DagsterEvent], None]
_INTERRUPTED = re.compile("DagsterExecutionInterruptedError|KeyboardInterrupt|Query interrupted")


class _EventHandler(logging.Handler):
    """Passes the Dagster events among a run's log records to a listener."""

    def __init__(self, on_event: OnEvent) -> None:
        super().__init__()
        self.on_event = on_event

    def emit(self, record: logging.LogRecord) -> None:
        if event := getattr(record, "dagster_event", None):
            self.on_event(event)


def _collect_garbage_early() -> None:
    """Suit the garbage collector to a run, in which each of Dagster's events leaves hundreds of objects in cycles.

    They are cheapest to free while they are still in the processor's cache. What the imports made is never scanned
    again, which also keeps forked workers from copying it.
    """
    gc.freeze()
    gc.set_threshold(2_000)


def execute(
    project: Project, job: str, on_event: OnEvent, config: dict[str, Any], tags: dict[str, str] | None = None
) -> None:
    """Run one job, and pass its events to `on_event` in place of Dagster's console log.

    Raises:
        InputError: If a step failed with one.
        KeyboardInterrupt: If the user pressed Ctrl-C.
        RuntimeError: For any other failure, which is a bug.
    """
    _collect_garbage_early()
    logger = logging.Logger(job)
    logger.addHandler(_EventHandler(on_event))
    quiet_job = defs.resolve_job_def(job).with_logger_defs({"console": dg.LoggerDefinition(lambda _: logger)})
    # With this tag, the UI lists the run on its job's page.
    tags = {".dagster/repository": "__repository__@conv_assets", **(tags or {})}
    try:
        with _instance(project) as instance:
            result = quiet_job.execute_in_process(
                config | {"loggers": {"console": {}}}, instance, tags=tags, raise_on_error=False
            )
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    failures: list[Any] = [
        event for event in result.all_events if getattr(event.event_specific_data, "error", None)
    ]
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
    use_data_folder(project.data)
    return dg.DagsterInstance.get()


def register_first_partitions(project: Project) -> None:
    """Give a fresh instance the input's campaigns as partitions, because the UI cannot launch a run without one.

    If the input is faulty or names no campaign, a placeholder is added, so that a run can start and show the fault.
    """
    with _instance(project) as instance:
        partitions = Partitions(instance, Names())
        if partitions.known():
            return
        with suppress(InputError):
            partitions.register(set(map(campaign_key, ingest.campaign_ids(project))) - ended_keys(project))
        partitions.ensure_launchable()


def report_withdrawals(project: Project) -> None:
    """Tell the UI of the withdrawals that a command has made outside any run."""
    with _instance(project) as instance:
        for observation in withdrawal_observations(project, Names()):
            instance.report_runless_asset_event(observation)


def _read_ahead(project: Project) -> list[str]:
    """Return the campaigns' ids. The files read for that are cached for the run, unless another run has the lock."""
    try:
        with naming_a_full_disk(project), publishing.exclusive(project, wait=False):
            return ingest.campaign_ids(project, keep=True)
    except publishing.Busy:
        return ingest.campaign_ids(project)


def _campaign_ids(project: Project) -> list[str]:
    """Return the campaigns' ids. If a faulty table keeps the run from starting, opt-outs are withdrawn first."""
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


def run(
    project: Project, as_of: date | None, backfill: Sequence[str], on_event: OnEvent, force: bool = False
) -> None:
    """Retrain and publish every campaign, or backfill only those whose ids or keys are in `backfill`."""
    ids = _campaign_ids(project)
    keys = set(map(campaign_key, ids))
    key_by_name = {key: key for key in keys} | {campaign_id: campaign_key(campaign_id) for campaign_id in ids}
    if unknown := [name for name in backfill if name not in key_by_name]:
        raise InputError(
            f"No input table names the campaign {unknown[0]!r}. `conv-assets check` lists those that are."
        )
    config = roster_config(Names(), as_of=as_of.isoformat() if as_of else None)
    config["ops"][PUBLISHED] = {"config": {"force": force}}
    selected = {key_by_name[name] for name in backfill}
    with naming_a_full_disk(project):
        ended = ended_keys(project) - selected
        with _instance(project) as instance:
            partitions = Partitions(instance, Names())
            partitions.register(keys - ended)
            if selected:
                ranges = [range_tags(adjacent) for adjacent in adjacent_runs(partitions.known(), selected)]
            else:
                # A run without a range builds all campaigns. With one, Dagster would first log a planned event for
                # each asset and campaign, which takes a fifth of the run.
                ranges = [{}]
        for tags in ranges:
            execute(project, "backfill_campaigns" if selected else "retrain", on_event, config, tags)
