"""Throughput, CPU and memory while working off a full topic."""

import csv
import subprocess
from collections.abc import Callable

from .job import Job, Run
from .process import HOST, MIB, PATIENCE, BenchError, Process
from .rig import CEILING, Figures, Rig
from .store import TTL_SECONDS, fresh_store

# More than the broker sends in answer to anything but a fetch of records.
FIRST_FETCH_BYTES = 128 * 1024


class Stopwatch:
    """Times a run from the moment at which the broker begins to send records.

    That leaves out start-up, in the same way for every contender, and none of the work on records.
    Make it before starting the contender.
    """

    def __init__(self, rig: Rig, run: Run) -> None:
        self._broker = rig.kafka.process
        self._sent = self._broker.bytes_written()
        self._run = run

    def measure(self, process: Process, wait_for_end: Callable[[], float]) -> Figures:
        store, database, records = self._run.store, self._run.database, self._run.job.dataset.records
        began = process.wait_for("fetching", self._fetching, every=0.002)
        cpu, redis_cpu = process.cpu_seconds(), store.cpu_seconds()
        compiling = process.compiler_seconds()
        sql_cpu = database.cpu_seconds() if database else 0
        ended = wait_for_end()
        cpu, compiling = process.cpu_seconds() - cpu, process.compiler_seconds() - compiling
        return {
            "rate": records / (ended - began),
            # A job that has run for hours compiles nothing, so a JVM is not charged for that.
            "cpu_us": (cpu - compiling) / records * 1e6,
            "redis_cpu_us": (store.cpu_seconds() - redis_cpu) / records * 1e6,
            "peak_mib": process.peak_memory() / MIB,
            **({"sql_cpu_us": (database.cpu_seconds() - sql_cpu) / records * 1e6} if database else {}),
            **({"compiler_percent": compiling / cpu * 100} if compiling else {}),
        }

    def _fetching(self) -> bool:
        return self._broker.bytes_written() - self._sent > FIRST_FETCH_BYTES


def backlog(rig: Rig, job: Job, contender: str) -> Figures:
    if contender == CEILING:
        return _ceiling(job)
    with rig.run(job) as run:
        stopwatch = Stopwatch(rig, run)
        with rig.contender(contender).running(run) as process:
            return stopwatch.measure(process, lambda: run.store.wait_until_written(job.expected(), process))


def _ceiling(job: Job) -> Figures:
    """As many bare SETEX as the job makes, with values of the same size. Its figures are per SETEX."""
    writes, value = len(job.expected()), next(reversed(job.expected().values()))
    with fresh_store() as store:
        command = ["redis-benchmark", "-h", HOST, "-p", str(store.first.port), "--csv"]
        command += ["-c", "4", "-P", "250", "-n", str(writes), "-r", str(2**31 - 1)]
        command += ["SETEX", "view:__rand_int__", str(TTL_SECONDS), "x" * len(value)]
        cpu = store.cpu_seconds()
        report = subprocess.check_output(command, text=True, timeout=PATIENCE)
        cpu = store.cpu_seconds() - cpu
        if store.expiring_keys() < 0.99 * writes:
            raise BenchError(f"redis-benchmark left {store.expiring_keys()} keys, not about {writes}")
    [row] = csv.DictReader(report.splitlines())
    return {"rate": float(row["rps"]), "redis_cpu_us": cpu / writes * 1e6}
