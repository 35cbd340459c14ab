# SPDX-License-Identifier: GPL-2.0
"""What a command costs the target: the figures of the parts "fabric" and "nvme"."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

from attribution import Profile
from figures import WORKLOADS, Figure, Row, read_iops, read_jobs, verdict

DISKS = {"fabric": "null_blk", "nvme": "NVMe"}
DEEP = ("read-4k", "write-4k")
SINGLE = ("read-4k-depth-1", "write-4k-depth-1")
# The ratios that the whole target must and should reach.
OVER_C = {
    ("fabric", "read-4k"): (0.60, 0.50),
    ("fabric", "write-4k"): (0.76, 0.68),
    **{("nvme", name): (0.80, 0.55) for name in DEEP + SINGLE},
}
OVER_NVMET = {("fabric", "read-4k-depth-1"): (0.65, 0.50)}
EVENTS = {
    "doorbells": "Doorbells",
    "requests": "Work requests",
    "posts": "Posts",
    "completions": "Completions",
    "wakeups": "Wake-ups",
}


def commands(path: Path) -> int:
    job = read_jobs(path)[0]
    return int(job["read"]["total_ios"] + job["write"]["total_ios"])


@functools.cache
def profile(run: Path, name: str) -> Profile:
    files = run / f"{name}.perf", run / "kallsyms"
    if run.parent.name == "nvme":
        busy = int((run / f"{name}.busy").read_text()) / commands(run / f"{name}.json")
        result = Profile.read_busy(*files, busy)
    else:
        result = Profile.read(*files, 1e9 / read_iops(run / "null.json")[name])
    (run / f"{name}.txt").write_text(result.describe())
    return result


def target_cost(run: Path, name: str) -> float:
    cost = profile(run, name).target_cost()
    if run.parent.name == "nvme":
        interrupts = int((run / f"{name}.interrupts").read_text())
        cost += interrupts / commands(run / f"traced-{name}.json")
    return cost


def title(part: Path, name: str) -> str:
    return f"Whole target, {DISKS[part.name]}, {WORKLOADS[name]}"


def fabric(run: Path) -> Iterator[Figure]:
    for name in DEEP:
        yield Figure(f"Fabric cost, {WORKLOADS[name]}", profile(run, name).fabric_cost(), 0.6, 0.4)


def whole_target(run: Path) -> Iterator[Figure]:
    for name in DEEP + SINGLE:
        must, aim = OVER_C.get((run.parent.name, name), (None, None))
        yield Figure(title(run.parent, name), target_cost(run, name), must, aim)


def over_nvmet(part: Path) -> Iterator[Row]:
    for name in SINGLE:
        nvmet, rust = (target_cost(part / run, name) for run in ("nvmet-1", "rust-1"))
        must, aim = OVER_NVMET.get((part.name, name), (None, None))
        goal = verdict(Figure("", rust, must, aim), rust / nvmet)
        yield Row(title(part, name), nvmet, rust, rust / nvmet, False, [], goal)


def counts(run: Path) -> Iterator[Figure]:
    for name in "read-4k", "read-4k-depth-1":
        totals: dict[str, int] = {}
        for line in (run / f"{name}.counts").read_text().split("\n"):
            if line:
                totals |= json.loads(line)["data"]
        for event, text in EVENTS.items():
            value = totals[f"@{event}"] / commands(run / f"counted-{name}.json")
            must, aim = (0.25, 0.10) if (event, name) == ("doorbells", "read-4k") else (None, None)
            yield Figure(f"{text}, {WORKLOADS[name]}", value, must, aim)
