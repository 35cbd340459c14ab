# SPDX-License-Identifier: GPL-2.0
"""What a run measured, and how two runs make a row of a table."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

WORKLOADS = {
    "read-4k-depth-1": "4 KiB read, depth 1",
    "read-4k": "4 KiB read",
    "read-128k": "128 KiB read",
    "read-1m": "1 MiB read",
    "write-512": "512 B write",
    "write-4k-depth-1": "4 KiB write, depth 1",
    "write-4k": "4 KiB write",
    "write-128k": "128 KiB write",
    "write-1m": "1 MiB write",
    "mixed": "mixed sizes",
}


class Figure(NamedTuple):
    """One run's value, and the ratios to its peer that it must and should reach."""

    name: str
    value: float
    must: float | None = None
    aim: float | None = None
    higher_is_better: bool = False


@dataclass
class Row:
    name: str
    c: float
    rust: float
    ratio: float
    higher_is_better: bool
    # C against C, or the lowest and highest ratio of the rounds.
    noise: list[float]
    goal: str


def read_jobs(path: Path) -> list[dict[str, Any]]:
    """The jobs of a fio report, all of which have done I/O without an error."""
    jobs: list[dict[str, Any]] = json.loads(path.read_text())["jobs"]
    for job in jobs:
        if job["error"] or not job["read"]["iops"] + job["write"]["iops"]:
            raise SystemExit(f"{path}: {job['jobname']} failed")
    return jobs


def read_iops(path: Path) -> dict[str, float]:
    return {job["jobname"]: job["read"]["iops"] + job["write"]["iops"] for job in read_jobs(path)}


def verdict(figure: Figure, ratio: float) -> str:
    if figure.must is None or figure.aim is None:
        return ""
    sign, direction = (">=", 1) if figure.higher_is_better else ("<=", -1)
    if direction * (ratio - figure.aim) >= 0:
        return f"aim met ({sign} {figure.aim:.2f})"
    met = direction * (ratio - figure.must) >= 0
    return f"{'met' if met else 'MISSED'} ({sign} {figure.must:.2f})"


def compare(part: Path, measure: Callable[[Path], Iterator[Figure]]) -> Iterator[Row]:
    runs = [part / "c-1", part / "rust-1", *part.glob("c-2")]
    for c, rust, *again in zip(*map(measure, runs), strict=True):
        ratio = rust.value / c.value
        noise = [figure.value / c.value for figure in again]
        goal = verdict(c, ratio)
        yield Row(c.name, c.value, rust.value, ratio, c.higher_is_better, noise, goal)
