"""Runs jobs in child processes, so that a crash or a hang costs only its own case."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from volta_py import children
from volta_py.limits import MAY_FORK
from volta_py.results import Finding, Result, Scope, Verdict
from volta_py.suites.jobs import Job, Outcome

GRACE = 10.0  # Seconds beyond a job's own time limit, after which its process is killed.


class _Child:
    """Started when first asked, and again after each death. With `alone`, it may use two cores and the terminal."""

    def __init__(self, alone: bool = False) -> None:
        self._alone, self._ended = alone, False
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, job: Job) -> Outcome:
        if job.request is None or self._ended:
            return job.outcome or Outcome()
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({self._alone})"]
        pipe, paths = subprocess.PIPE, os.pathsep.join(map(os.path.abspath, sys.path))
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": paths}
        process = self._process = self._process or subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
        )
        assert process.stdin and process.stdout
        limit, start = job.request.deadline.seconds, time.monotonic()
        timer = threading.Timer(min(limit + GRACE, threading.TIMEOUT_MAX), children.kill, [process])
        timer.start()
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            outcome: Outcome = pickle.load(process.stdout)
            return outcome
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.close()
        finally:
            timer.cancel()
        if (seconds := time.monotonic() - start) < limit + GRACE:
            status = process.returncode
            cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            return Outcome(error=f"its process {cause}", crashed=True, seconds=seconds)
        finding = Finding(
            Verdict.UNKNOWN,
            f"the time limit of {limit:g} s ran out, and its process was killed",
            hint="Raise --timeout.",
        )
        return Outcome(
            Result(finding.kind, finding.message, Scope(), findings=(finding,), seconds=seconds), seconds=seconds
        )

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            children.kill(process)
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def end(self) -> None:
        """From another thread, which may be waiting for it."""
        self._ended = True
        if self._process is not None:
            children.kill(self._process)


def serve(alone: bool) -> None:
    from volta_py.cli.progress import progress

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it ends its own children.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A specification may print.
    MAY_FORK.set(alone and children.cores() > 1)
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            job = pickle.load(sys.stdin.buffer)
            with progress(sys.stderr) if alone else contextlib.nullcontext():
                pickle.dump(job.run(), answers)
            answers.flush()


def run_isolated(job: Job) -> Outcome:
    with contextlib.closing(_Child()) as child:
        return child.ask(job)


def run_locally(jobs: Sequence[Job], count: int) -> Iterator[Outcome]:
    """In order, `count` at a time."""
    workers, idle = [_Child(count == 1) for _ in range(min(count, len(jobs)))], queue.SimpleQueue[_Child]()
    for worker in workers:
        idle.put(worker)

    def ask(job: Job) -> Outcome:
        worker = idle.get()
        try:
            return worker.ask(job)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count)
    try:
        yield from threads.map(ask, jobs)
    finally:
        for worker in workers:
            worker.end()
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def run_on(executor: Executor | Any, jobs: Sequence[Job]) -> Iterator[Outcome]:
    """In order. The executor's workers need volta, and none of the cases' files."""
    futures: list[Any] = []
    try:
        for job in map(Job.packed, jobs):
            futures.append(job.outcome or executor.submit(run_isolated, job))
        for future in futures:
            try:
                yield future if isinstance(future, Outcome) else future.result()
            except Exception as error:
                yield Outcome(error=f"its worker failed: {error!r}", crashed=True)
    finally:
        for future in (own for own in futures if not isinstance(own, Outcome)):
            future.cancel()
