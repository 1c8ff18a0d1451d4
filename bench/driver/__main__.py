"""The command line."""

import argparse
import fcntl
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path

from . import chart, framing, report
from .data import Dataset, Users
from .etl import Etl, release_binary
from .flink import Flink
from .job import Run
from .kafka import Kafka
from .places import BENCH, CACHE, WORK
from .plan import PLAN, Measurement
from .process import BenchError
from .results import Results
from .rig import COMMON, CONTENDERS, ETL, FLINK, Rig
from .runner import Entrant, measure
from .store import fresh_store


def parse_options() -> argparse.Namespace:
    names = [measurement.name for measurement in PLAN]
    parser = argparse.ArgumentParser(
        prog="driver",
        description="Measures etl beside Flink and beside a plain SQL client.",
        epilog="measurements:\n" + "\n".join(f"  {m.name:23} {m.title}" for m in PLAN),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help="only these measurements")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="only these contenders")
    add("--runs", type=int, default=3, metavar="N", help="counted runs of each (default: 3)")
    add("--etl", type=Path, metavar="PATH", help="the binary (default: cargo's release build)")
    add("--scale", type=float, default=1.0, metavar="X", help="multiply all record counts, for a quick trial")
    add("--output", type=Path, metavar="FOLDER", help="default: bench/results, or the cache with --scale")
    add("--serve", action="store_true", help="start the servers, print etl's command lines, and wait")
    add("--report", action="store_true", help="measure nothing; write the tables and the chart again")
    options = parser.parse_args()
    if options.runs < 1 or options.scale < 0.05:
        parser.error("--runs must be at least 1, and --scale at least 0.05")
    return options


@contextmanager
def open_rig(binary: Path, plan: Sequence[Measurement]) -> Iterator[Rig]:
    with ExitStack() as cleanup:
        try:
            fcntl.flock(cleanup.enter_context((CACHE / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchError(f"another benchmark is using {CACHE}") from None
        shutil.rmtree(WORK, ignore_errors=True)
        WORK.mkdir()
        kafka, flinks = Kafka(), {FLINK: Flink(), COMMON: Flink(common=True)}
        cleanup.callback(kafka.process.stop)
        for flink in flinks.values():
            cleanup.callback(flink.close)
        kafka.connect()
        cleanup.callback(kafka.disconnect)
        for measurement in plan:
            for contender in measurement.contenders:
                measurement.job_of(contender).prepare(kafka)
        example = next(Dataset(Users.DISTINCT, 1).events())
        registry_url = cleanup.enter_context(framing.registry(example.fields()))
        yield Rig(kafka, Etl(binary, registry_url), flinks)


def serve(rig: Rig, plan: Sequence[Measurement]) -> None:
    with ExitStack() as cleanup:
        stores = {
            shards: cleanup.enter_context(fresh_store(shards)) for shards in {m.job.shards for m in plan}
        }
        kinds = {m.job.database for m in plan if m.job.database}
        databases = {kind: cleanup.enter_context(kind.fresh()) for kind in kinds}
        print(f"Kafka: {rig.kafka.brokers}")
        for store in stores.values():
            print(f"Redis: {store.url}")
        for server in databases.values():
            print(f"SQL: {server.url}")
        if any(m.job.pipeline == "lookup" for m in plan):
            stores[1].load_profiles()
        for m in plan:
            database = databases[m.job.database] if m.job.database else None
            run = Run(m.job, rig.kafka.brokers, stores[m.job.shards], m.job.dataset.topic, database)
            print(f"\n# {m.name}: {m.title}\n{rig.etl.shell_command(run)} --until-end")
        print("\nCtrl-C stops the servers.", flush=True)
        signal.pause()


def run_plan(
    rig: Rig, plan: Sequence[Measurement], options: argparse.Namespace, results: Results
) -> list[str]:
    """Saves each measurement as it ends. Returns the names of the runs that failed."""
    failed = []
    for _, group in groupby(plan, key=lambda measurement: measurement.beside or measurement.name):
        entrants = [Entrant(m, name) for m in group for name in m.contenders if name in options.contenders]
        for (measurement, contender), runs in zip(
            entrants, measure(rig, entrants, options.runs), strict=True
        ):
            records = measurement.job_of(contender).dataset.records
            results.record(measurement.name, contender, records, runs)
            if not runs:
                failed.append(f"{measurement.name} ({contender})")
    return failed


def main() -> None:
    options, began = parse_options(), time.monotonic()
    plan = [
        measurement.scaled(options.scale)
        for measurement in PLAN
        if measurement.name in options.only and set(measurement.contenders) & set(options.contenders)
    ]
    binary = (options.etl or release_binary()).resolve()
    if options.serve:
        with open_rig(binary, plan) as rig:
            serve(rig, plan)
        return

    output = options.output or (BENCH / "results" if options.scale == 1 else CACHE / f"scale-{options.scale}")
    output.mkdir(parents=True, exist_ok=True)
    results, failed = Results(output / "results.json"), []
    if not options.report:
        if ETL in options.contenders and not binary.is_file():
            raise BenchError(f"there is no {binary}: run `cargo build --release`, or give --etl")
        with open_rig(binary, plan) as rig:
            failed = run_plan(rig, plan, options, results)
    tables = report.markdown(results)
    (output / "results.md").write_text(tables, encoding="utf-8")
    (output / "chart.svg").write_text(chart.svg(results), encoding="utf-8")
    print(f"\n{tables}\nSaved in {output}, after {time.monotonic() - began:.0f} s.")
    if failed:
        raise BenchError(f"these runs failed: {', '.join(failed)}")


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        main()
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
