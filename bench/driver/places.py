"""Where the benchmark's files are."""

import os
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ETL_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "etl"
KAFKA_JARS = ETL_CACHE / "kafka"
CACHE = ETL_CACHE / "bench"
FLINK = CACHE / "flink"
# Emptied at each start, so the logs of the latest invocation stay there to be read.
WORK = CACHE / "work"
