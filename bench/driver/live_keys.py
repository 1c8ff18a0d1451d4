"""Many live keys in etl: building them up, restoring them, and closing them all at once."""

from .backlog import Stopwatch
from .job import Job
from .process import Process
from .rig import Figures, Rig


def live_keys(rig: Rig, job: Job, _contender: str) -> Figures:
    keys = len(job.expected())
    with rig.run(job) as run:
        redis = run.store.first
        stopwatch = Stopwatch(rig, run)
        with rig.etl.running(run) as process:
            figures = stopwatch.measure(process, lambda: _wait_until_committed(rig, job, process))
            figures["bytes_per_key"] = process.memory() / keys
            figures["redis_bytes_per_key"] = redis.call("INFO", "memory")["used_memory"] / keys

        # The log holds commands inside scripts too, and only a slow one of those gets in.
        redis.call("CONFIG", "SET", "slowlog-log-slower-than", 1000, "slowlog-max-len", 1_000_000)
        redis.call("SLOWLOG", "RESET")
        with rig.etl.running(run, "--until-end", "--close-windows") as process:
            restored = process.wait_for("restoring", lambda: _restored(rig, process))
            process.wait_for("closing all windows", lambda: not process.alive(), every=0.1)
        figures["restore_s"] = restored - process.started
        slowest_us = max((entry[2] for entry in redis.call("SLOWLOG", "GET", -1)), default=1000)
        figures["blocked_ms"] = slowest_us / 1000
        return figures


def _wait_until_committed(rig: Rig, job: Job, process: Process) -> float:
    def committed() -> bool:
        tasks = rig.etl.status().get("tasks", [])
        return sum(task["offset"] or 0 for task in tasks) >= job.dataset.records

    return process.wait_for("committing all records", committed, every=0.05)


def _restored(rig: Rig, process: Process) -> bool:
    # With few keys it may be over between two looks.
    return rig.etl.status().get("state") in ("running", "stopping") or not process.alive()
