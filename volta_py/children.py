"""Runs a child process under the limits of the check, and leaves none of its descendants behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from volta_py.limits import Deadline

_POLL_SECONDS = 0.1


def run(
    command: Sequence[str],
    deadline: Deadline,
    activity: str,
    text: str = "",
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[int, str, str]:
    """The exit status, the standard output and the standard error."""
    pipe, given = subprocess.PIPE, text.encode() or None
    with subprocess.Popen(
        command,
        stdin=pipe if given else subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        cwd=folder,
        env={**os.environ, **(environment or {})},
        start_new_session=True,
    ) as child:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = child.communicate(given, _POLL_SECONDS)
                    return child.returncode, output.decode(errors="replace"), errors.decode(errors="replace")
                given = None
                deadline.check(activity)
        finally:
            if child.returncode is None:
                kill(child)


def kill(child: subprocess.Popen[bytes]) -> None:
    """For one that was started in a new session. It first gets a moment to end the sessions that it started."""
    if child.returncode is not None:
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS * 3)
        os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else child.kill()


def cores() -> int:
    """Those that this process may use, where a fork is safe; else 1."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
