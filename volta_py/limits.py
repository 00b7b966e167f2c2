"""The limits of the tool, as opposed to faults of the analysed kernel."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar

from volta_py.results import Finding, Location, Verdict

DEFAULT_TIMEOUT = 600.0
EARLY_TESTS = "early tests"  # The name of an alarm.
# Only the command line forks: a library cannot know what threads and devices its process holds.
MAY_FORK = ContextVar("may fork", default=False)
# Told, many times a second, what a run is doing.
LISTENER: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
FEWER = "Use smaller sizes, or pick blocks with `--blocks 0,0` or with `blocks = [[0, 0, 0]]` in a case file."


class Undecided(Exception):
    """The analysis cannot go on. Becomes an `unknown` finding."""

    kind = Verdict.UNKNOWN

    def __init__(self, message: str, hint: str, *locations: Location) -> None:
        super().__init__(message)
        self.finding = Finding(self.kind, message, locations, hint)


class Unsupported(Undecided):
    """Something that is not modelled was reached."""

    kind = Verdict.UNSUPPORTED


class OutOfBudget(Undecided):
    """Time or memory ran out, so nothing further is tried."""


def too_large(blocks: int, reason: str = "") -> OutOfBudget:
    return OutOfBudget(
        f"a grid of {blocks:,} blocks is too large to run whole" + f", and {reason}" * bool(reason), FEWER
    )


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.stage = ""  # Where the whole check has got to.
        self.listener = LISTENER.get()
        # By name: actions that are taken once, if the run is still going after so many seconds.
        self.alarms: dict[str, tuple[float, Callable[[], None]]] = {}
        self.start = time.monotonic()

    def share(self, least: float, stage: str, proportion: float = 1) -> Deadline:
        """Time for something that a verdict can do without: `least` seconds, and a part of the run so far."""
        part = Deadline(min(self.remaining(), least + self.elapsed() * proportion))
        part.stage = stage
        return part

    def restarted(self, seconds: float | None = None) -> Deadline:
        return Deadline(self.seconds if seconds is None else seconds)

    def __reduce__(self) -> tuple[object, ...]:
        """In another process, the time starts again."""
        return Deadline, (self.seconds,)

    def hasten(self, name: str, due: float) -> None:
        if name in self.alarms:
            self.alarms[name] = min(due, self.alarms[name][0]), self.alarms[name][1]

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def remaining(self) -> float:
        return self.seconds - self.elapsed()

    def check(self, activity: str, *locations: Location) -> None:
        elapsed = self.elapsed()
        for name, (due, action) in list(self.alarms.items()):
            if elapsed >= due and name in self.alarms:
                del self.alarms[name]
                action()
        if self.listener:
            self.listener(f"{self.stage}: {activity}" if self.stage else activity)
        if self.remaining() <= 0:
            raise OutOfBudget(
                f"the time limit of {self.seconds:g} s ran out while {activity}",
                FEWER.replace("Use", "Raise --timeout, use"),
                *locations,
            )
