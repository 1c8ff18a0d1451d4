"""Carries out measurements that are compared: warm-up, then the contenders' runs in turn."""

import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import psycopg
import pymysql
from confluent_kafka import KafkaException
from redis import RedisError

from .plan import Measurement
from .process import BenchError
from .report import describe
from .rig import COMMON, Figures, Rig

# A JVM is warm once compiling takes less than this share of its CPU time in a run.
QUIET_COMPILER_PERCENT = 10
FAILURES = (
    BenchError,
    KafkaException,
    RedisError,
    psycopg.Error,
    pymysql.Error,
    OSError,
    subprocess.SubprocessError,
)


class Entrant(NamedTuple):
    measurement: Measurement
    contender: str


def measure(rig: Rig, entrants: Sequence[Entrant], runs: int) -> list[list[Figures]]:
    """Gives each entrant's runs. One that fails is reported and left with none, and the others go on."""
    figures: list[list[Figures]] = [[] for _ in entrants]
    remaining = list(range(len(entrants)))
    for number in range(runs + 1):
        for place in list(remaining):
            measurement, contender = entrants[place]
            try:
                if number > 0:
                    figures[place].append(_run(rig, measurement, contender, f"run {number}"))
                else:
                    _warm_up(rig, measurement, contender)
            except FAILURES as error:
                print(f"FAILED: {measurement.name}, {contender}: {error}", file=sys.stderr, flush=True)
                remaining.remove(place)
                figures[place] = []
    rig.flinks[COMMON].close()
    return figures


def _warm_up(rig: Rig, measurement: Measurement, contender: str) -> None:
    for _ in range(measurement.broker_warm_ups):
        _run(rig, measurement, contender, "warm-up")
    for _ in range(measurement.jvm_warm_ups if contender in rig.flinks else 0):
        if _run(rig, measurement, contender, "warm-up").get("compiler_percent", 0) < QUIET_COMPILER_PERCENT:
            return


def _run(rig: Rig, measurement: Measurement, contender: str, label: str) -> Figures:
    began = time.monotonic()
    figures = measurement.method(rig, measurement.job_of(contender), contender)
    took = time.monotonic() - began
    print(f"{measurement.name}, {contender}, {label} ({took:.0f} s): {describe(figures)}", flush=True)
    return figures
