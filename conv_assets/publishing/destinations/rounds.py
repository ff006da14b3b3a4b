"""Advances every destination's tasks in rounds, until they have ended or the time to wait is over.

Destinations take turns, so one that pauses or fails holds up no other. Each round starts from the run that is in
service at that moment, so an opt-out or a rollback replaces what was being sent.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.basics.progress import log, tracked
from conv_assets.publishing import History, Run, exclusive
from conv_assets.publishing.destinations.base import (
    DeliveryOutcome,
    DeliveryTask,
    Destination,
    State,
    TransientError,
    deliveries,
)
from conv_assets.publishing.destinations.registry import open_destination

_LAST = "last.json"
_BACKOFF_SECONDS = (2, 4, 8, 16, 32, 64)
"""The pauses after consecutive transient errors. Together they outlast a rate limit that is counted by the minute."""
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 30, 1200


def _attempt(destination: Destination, step: Callable[[], tuple[State, str]]) -> tuple[State, str]:
    """Run a step. Any error but a transient one becomes a failure, since a client's traceback could show a secret."""
    try:
        state, message = step()
    except TransientError:
        raise
    except InputError as error:
        state, message = "failed", str(error)
    except Exception as error:
        state, message = "failed", f"{type(error).__name__}: {error}"
    return state, destination.redact(message)


class _DeliveryScheduler:
    """Runs the rounds of one destination in one delivery.

    Attributes:
        due: The `time.monotonic` at which the next round is due, or None if no more is.
        outcomes: The latest outcome of each task, by its key and version.
    """

    def __init__(self, destination: Destination, wait_minutes: float | None) -> None:
        self.destination = destination
        self.wait = 60 * (destination.settings.wait_minutes if wait_minutes is None else wait_minutes)
        self.due: float | None = time.monotonic()
        self.deadline: float | None = None
        self.outcomes: dict[tuple[str | None, str], DeliveryOutcome] = {}
        self._faults: Counter[str | None] = Counter()
        self._faults_in_a_row = 0
        self._poll_seconds = _FIRST_POLL_SECONDS

    def run_round(self, run: Run) -> None:
        """Advance each task that has not ended, and schedule the next round."""
        name = self.destination.name
        accepted_before = self.destination.accepted
        fault = None
        tasks = {(task.key, task.version): task for task in self.destination.tasks(run)}
        self.outcomes = {goal: outcome for goal, outcome in self.outcomes.items() if goal in tasks}
        ended = {goal for goal, outcome in self.outcomes.items() if outcome.state != "waiting"}
        # A task that the platform keeps failing on goes last, so that it cannot block the others.
        goals = sorted((goal for goal in tasks if goal not in ended), key=lambda goal: self._faults[goal[0]])
        for goal in tracked(goals, len(goals), f"Delivering to {name}"):
            task = tasks.pop(goal)  # it holds its list once it has run, so only one is kept at a time
            try:
                self.outcomes[goal] = DeliveryOutcome(
                    name, task.key, *_attempt(self.destination, task.advance)
                )
            except TransientError as error:
                self._faults[goal[0]] += 1
                self.outcomes.pop(goal, None)
                fault = error
                break
        if fault is None or self.destination.accepted > accepted_before:
            self._faults_in_a_row = 0
        self.due = self._next_poll_time() if fault is None else self._next_retry_time(fault)
        if fault is not None and self.due is None:
            message = f"{self.destination.redact(str(fault))} The next delivery goes on from here."
            self.outcomes = {
                goal: DeliveryOutcome(name, goal[0], "failed", message) for goal in goals
            } | self.outcomes

    def _next_poll_time(self) -> float | None:
        now = time.monotonic()
        waiting = sum(outcome.state == "waiting" for outcome in self.outcomes.values())
        self.deadline = self.deadline or now + self.wait
        if not waiting or now >= self.deadline:
            return None
        log.info(
            "%s: waiting for verdicts (lists: %d), up to %.0f more minutes. It is safe to stop here.",
            self.destination.name,
            waiting,
            (self.deadline - now) / 60,
        )
        pause = self._poll_seconds
        self._poll_seconds = min(2 * pause, _LONGEST_POLL_SECONDS)
        return min(now + pause, self.deadline)

    def _next_retry_time(self, fault: TransientError) -> float | None:
        if self._faults_in_a_row == len(_BACKOFF_SECONDS) or fault.seconds > max(
            self.wait, _BACKOFF_SECONDS[-1]
        ):
            return None
        pause = max(fault.seconds, _BACKOFF_SECONDS[self._faults_in_a_row])
        self._faults_in_a_row += 1
        log.info(
            "%s: %s Next try in %d s.", self.destination.name, self.destination.redact(str(fault)), pause
        )
        return time.monotonic() + pause


@contextmanager
def _errors_as_outcome(name: str, outcomes: list[DeliveryOutcome]) -> Iterator[None]:
    """Turn a fault of a whole destination, such as one in its settings, into an outcome."""
    try:
        yield
    except InputError as error:
        outcomes.append(DeliveryOutcome(name, None, "failed", str(error)))


def _in_service(project: Project) -> Run:
    if (run := History.read(project).in_service) is None:
        raise InputError("Nothing has been published yet. Do `conv-assets run`.")
    return run


def _desired_state(project: Project, run: Run) -> str:
    """Return a fingerprint of what is to be delivered, and where."""
    return fingerprint([run.checksums, project.settings.destinations])


def deliver(project: Project, wait_minutes: float | None = None) -> list[DeliveryOutcome]:
    """Bring every configured destination in line with the run in service, and say where each task stands.

    What is in line already is not sent again. `wait_minutes` is how long to wait for the platforms'
    verdicts, in place of each destination's setting. A destination's failure is an outcome, not an error.
    """
    if not project.settings.destinations:
        return []
    mark = _desired_state(project, _in_service(project))
    schedulers = []
    outcomes: list[DeliveryOutcome] = []
    for name in project.settings.destinations:
        with _errors_as_outcome(name, outcomes):
            schedulers.append(_DeliveryScheduler(open_destination(project, name), wait_minutes))
    # Deliveries have a lock of their own, held for one round at a time, so waiting holds up nobody.
    locked = partial(exclusive, project, "deliveries")
    while due := {scheduler: scheduler.due for scheduler in schedulers if scheduler.due is not None}:
        scheduler = min(due, key=due.__getitem__)
        time.sleep(max(due[scheduler] - time.monotonic(), 0))
        scheduler.due = None
        with locked(), _errors_as_outcome(scheduler.destination.name, outcomes):
            scheduler.run_round(_in_service(project))
    outcomes += [outcome for scheduler in schedulers for outcome in scheduler.outcomes.values()]
    is_open = any(outcome.state in ("waiting", "failed") for outcome in outcomes)
    with locked():
        deliveries(project).replace_record(_LAST, {"mark": mark, "is_open": is_open})
    return sorted(outcomes, key=lambda outcome: (outcome.destination, outcome.key or ""))


def _planned(task: DeliveryTask) -> tuple[State, str]:
    return "planned", task.preview()


def preview(project: Project) -> list[DeliveryOutcome]:
    """Return what `deliver` would send. This needs no credentials, uses no network and changes nothing."""
    outcomes: list[DeliveryOutcome] = []
    for name in sorted(project.settings.destinations):
        with _errors_as_outcome(name, outcomes):
            destination = open_destination(project, name)
            for task in destination.tasks(_in_service(project)):
                outcomes.append(
                    DeliveryOutcome(name, task.key, *_attempt(destination, partial(_planned, task)))
                )
    return outcomes


def outstanding(project: Project) -> str | None:
    """Return a key for the work that a delivery would do now, or None if there is none. This reads only the store.

    There is work when the run in service or the settings have changed since the last delivery, or when that
    ended with a failure or while a platform was still processing.
    """
    if not project.settings.destinations or (run := History.read(project).in_service) is None:
        return None
    mark = _desired_state(project, run)
    last = deliveries(project).read_record(_LAST) or {}
    return None if last.get("mark") == mark and not last["is_open"] else f"{last.get('mark')}-{mark}"
