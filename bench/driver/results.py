"""The figures of every run, as saved in JSON. A new measurement replaces only its own entry."""

import json
import os
import re
import statistics
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from . import mariadb, postgres
from .places import FLINK, KAFKA_JARS
from .rig import Figures


class Results:
    def __init__(self, file: Path) -> None:
        self._file = file
        saved = json.loads(file.read_text()) if file.exists() else {}
        self.setting: dict[str, str] = saved.get("setting", {})
        self._measurements: dict[str, dict[str, Any]] = saved.get("measurements", {})

    def record(self, measurement: str, contender: str, records: int, runs: list[Figures]) -> None:
        """With no runs it forgets the entry, so that old figures never stand in for a failure."""
        entries = self._measurements.setdefault(measurement, {})
        entries.pop(contender, None)
        if runs:
            entries[contender] = {
                "at": datetime.now(UTC).isoformat(timespec="seconds"),
                "records": records,
                "runs": [{name: round(value, 3) for name, value in run.items()} for run in runs],
            }
        self.setting = _setting()
        saved = {"setting": self.setting, "measurements": self._measurements}
        self._file.write_text(json.dumps(saved, indent=1, sort_keys=True) + "\n")

    def runs(self, measurement: str, contender: str) -> list[Figures]:
        return list(self._measurements.get(measurement, {}).get(contender, {}).get("runs", []))

    def medians(self, measurement: str, contender: str) -> Figures:
        runs = self.runs(measurement, contender)
        return {name: statistics.median(run.get(name, 0) for run in runs) for name in runs[0]} if runs else {}


def _setting() -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    model = _find(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "Machine": f"{len(os.sched_getaffinity(0))} cores, {model}, {memory:.0f} GiB",
        "Redis": _find(r"v=(\S+)", subprocess.check_output(["redis-server", "--version"], text=True)),
        "PostgreSQL": postgres.version(),
        "MariaDB": mariadb.version(),
        "Java": _find(r" (\S+)", subprocess.check_output(["java", "--version"], text=True)),
        "Kafka": _jar_version(KAFKA_JARS, "kafka-server"),
        "Flink": _jar_version(FLINK / "lib", "flink-runtime"),
    }


def _jar_version(folder: Path, name: str) -> str:
    return _find(rf"{name}-([\d.]+)\.jar", " ".join(jar.name for jar in folder.glob("*.jar")))


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else "unknown"
