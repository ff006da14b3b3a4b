"""Advancing every destination's tasks in rounds, until they have ended or the time to wait is over.

Destinations take turns, so one that pauses or fails holds up no other. Each round starts from the run that
is in service at that moment, so an opt-out or a rollback takes the place of what was being sent.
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
from conv_assets.publishing.destinations.base import Busy, Destination, Outcome, State, Task, deliveries
from conv_assets.publishing.destinations.registry import open_destination

_LAST = "last.json"
_PAUSES = (2, 4, 8, 16, 32, 64)
"""Seconds after each of several faults in a row. Together they outlast a limit that is counted by the minute."""
_FIRST_POLL, _LONGEST_POLL = 30, 1200


def _attempt(destination: Destination, step: Callable[[], tuple[State, str]]) -> tuple[State, str]:
    """The step's result, with any error but `Busy` as a failure. A client's traceback could show a login."""
    try:
        state, message = step()
    except Busy:
        raise
    except InputError as error:
        state, message = "failed", str(error)
    except Exception as error:
        state, message = "failed", f"{type(error).__name__}: {error}"
    return state, destination.censored(message)


class _Courier:
    """One destination's part in one delivery: its outcomes so far, and when its next round is due."""

    def __init__(self, destination: Destination, wait_minutes: float | None) -> None:
        self.destination = destination
        self.wait = 60 * (destination.settings.wait_minutes if wait_minutes is None else wait_minutes)
        self.due: float | None = time.monotonic()
        self.deadline: float | None = None
        self.outcomes: dict[tuple[str | None, str], Outcome] = {}
        self._faults: Counter[str | None] = Counter()
        self._faults_in_a_row, self._poll = 0, _FIRST_POLL

    def round(self, run: Run) -> None:
        """Advance each task that has not ended, and decide when to come back."""
        name, accepted, fault = self.destination.name, self.destination.accepted, None
        tasks = {(task.key, task.version): task for task in self.destination.tasks(run)}
        self.outcomes = {goal: each for goal, each in self.outcomes.items() if goal in tasks}
        ended = {goal for goal, each in self.outcomes.items() if each.state != "waiting"}
        # A task that the platform keeps failing on goes last, so that it cannot block the others.
        goals = sorted((goal for goal in tasks if goal not in ended), key=lambda goal: self._faults[goal[0]])
        for goal in tracked(goals, len(goals), f"Delivering to {name}"):
            task = tasks.pop(goal)  # it holds its list once it has run, so only one is kept at a time
            try:
                self.outcomes[goal] = Outcome(name, task.key, *_attempt(self.destination, task.advance))
            except Busy as busy:
                self._faults[goal[0]] += 1
                self.outcomes.pop(goal, None)
                fault = busy
                break
        if fault is None or self.destination.accepted > accepted:
            self._faults_in_a_row = 0
        self.due = self._after_a_poll() if fault is None else self._after_a_fault(fault)
        if fault is not None and self.due is None:
            message = f"{self.destination.censored(str(fault))} The next delivery goes on from here."
            self.outcomes = {
                goal: Outcome(name, goal[0], "failed", message) for goal in goals
            } | self.outcomes

    def _after_a_poll(self) -> float | None:
        now, waiting = time.monotonic(), sum(each.state == "waiting" for each in self.outcomes.values())
        self.deadline = self.deadline or now + self.wait
        if not waiting or now >= self.deadline:
            return None
        log.info(
            "%s: waiting for verdicts (lists: %d), up to %.0f more minutes. It is safe to stop here.",
            *(self.destination.name, waiting, (self.deadline - now) / 60),
        )
        pause, self._poll = self._poll, min(2 * self._poll, _LONGEST_POLL)
        return min(now + pause, self.deadline)

    def _after_a_fault(self, fault: Busy) -> float | None:
        if self._faults_in_a_row == len(_PAUSES) or fault.seconds > max(self.wait, _PAUSES[-1]):
            return None
        pause = max(fault.seconds, _PAUSES[self._faults_in_a_row])
        self._faults_in_a_row += 1
        log.info(
            "%s: %s Next try in %d s.", self.destination.name, self.destination.censored(str(fault)), pause
        )
        return time.monotonic() + pause


@contextmanager
def _reported(name: str, outcomes: list[Outcome]) -> Iterator[None]:
    """Turn a fault of a whole destination, such as one in its settings, into an outcome."""
    try:
        yield
    except InputError as error:
        outcomes.append(Outcome(name, None, "failed", str(error)))


def _in_service(project: Project) -> Run:
    if (run := History.read(project).in_service) is None:
        raise InputError("Nothing has been published yet. Do `conv-assets run`.")
    return run


def _mark(project: Project, run: Run) -> str:
    return fingerprint([run.checksums, project.settings.destinations])


def deliver(project: Project, wait_minutes: float | None = None) -> list[Outcome]:
    """Bring every configured destination in line with the run in service, and say where each task stands.

    What is in line already is not sent again. `wait_minutes` is how long to wait for the platforms'
    verdicts, in place of each destination's setting. A destination's failure is an outcome, not an error.
    """
    if not project.settings.destinations:
        return []
    mark, couriers = _mark(project, _in_service(project)), []
    outcomes: list[Outcome] = []
    for name in project.settings.destinations:
        with _reported(name, outcomes):
            couriers.append(_Courier(open_destination(project, name), wait_minutes))
    # Deliveries have a lock of their own, held for one round at a time, so waiting holds up nobody.
    locked = partial(exclusive, project, "deliveries")
    while due := {each: each.due for each in couriers if each.due is not None}:
        courier = min(due, key=due.__getitem__)
        time.sleep(max(due[courier] - time.monotonic(), 0))
        courier.due = None
        with locked(), _reported(courier.destination.name, outcomes):
            courier.round(_in_service(project))
    outcomes += [outcome for each in couriers for outcome in each.outcomes.values()]
    is_open = any(each.state in ("waiting", "failed") for each in outcomes)
    with locked():
        deliveries(project).replace_record(_LAST, {"mark": mark, "is_open": is_open})
    return sorted(outcomes, key=lambda each: (each.destination, each.key or ""))


def _planned(task: Task) -> tuple[State, str]:
    return "planned", task.preview()


def preview(project: Project) -> list[Outcome]:
    """What `deliver` would send. It needs no login, uses no network and changes nothing."""
    outcomes: list[Outcome] = []
    for name in sorted(project.settings.destinations):
        with _reported(name, outcomes):
            destination = open_destination(project, name)
            for task in destination.tasks(_in_service(project)):
                outcomes.append(Outcome(name, task.key, *_attempt(destination, partial(_planned, task))))
    return outcomes


def outstanding(project: Project) -> str | None:
    """A name for the work that a delivery would find now, or None if there is none. It reads only records.

    There is work when the run in service or the settings have changed since the last delivery, or when that
    ended before a verdict or with a failure.
    """
    if not project.settings.destinations or (run := History.read(project).in_service) is None:
        return None
    mark, last = _mark(project, run), deliveries(project).read_record(_LAST) or {}
    return None if last.get("mark") == mark and not last["is_open"] else f"{last.get('mark')}-{mark}"
