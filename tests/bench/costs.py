# SPDX-License-Identifier: GPL-2.0
"""What a request costs the target: the figures of the parts "fabric" and "nvme"."""

import functools
from collections.abc import Iterator
from pathlib import Path

import attribution
from attribution import DRIVER, TARGET, VERBS, WAKE, Cost
from figures import Figure, Row, verdict

# For a disk and a workload, the ratios that the whole target must and should reach.
OVER_C = {
    "null-read-4k-32": (0.65, 0.58),
    "null-write-4k-32": (0.82, 0.72),
    "null-read-1m-4": (0.05, 0.03),
    "null-write-1m-4": (0.05, 0.03),
    "null-read-128k-8": (0.19, 0.15),
}
OVER_NVMET = {"timer-read-4k-1": (0.80, 0.65), "timer-write-4k-1": (0.88, 0.70)}
SIZES = {"4k": "4 KiB", "128k": "128 KiB", "1m": "1 MiB"}


@functools.cache
def profile(run: Path, name: str) -> list[Cost]:
    costs = attribution.read(run / f"{name}.stacks")
    (run / f"{name}.txt").write_text(attribution.tree(costs, 10))
    return costs


def workloads(run: Path) -> list[str]:
    return sorted(path.stem for path in run.glob("*.stacks"))


def title(name: str) -> str:
    disk, direction, size, depth = name.split("-")
    return f"{disk}, {SIZES[size]} {direction}, {depth}"


def whole_target(run: Path) -> Iterator[Figure]:
    for name in workloads(run):
        cost = attribution.instructions(profile(run, name), *TARGET)
        yield Figure(f"Whole target, {title(name)}", cost, *OVER_C.get(name, (None, None)))


def details(run: Path) -> Iterator[Figure]:
    for name in [name for name in workloads(run) if "-4k-" in name]:
        costs = profile(run, name)
        yield Figure(f"Driver, {title(name)}", attribution.instructions(costs, DRIVER))
        yield Figure(f"Send posts, {title(name)}", attribution.calls(costs, "rxe_post_send", VERBS))
        yield Figure(f"Wake-ups, {title(name)}", attribution.calls(costs, "try_to_wake_up", WAKE))


def over_nvmet(part: Path) -> Iterator[Row]:
    for name in workloads(part / "nvmet-1"):
        nvmet, rust = (
            attribution.instructions(profile(part / run, name), *TARGET)
            for run in ("nvmet-1", "rust-1")
        )
        goal = verdict(Figure("", rust, *OVER_NVMET.get(name, (None, None))), rust / nvmet)
        yield Row(f"Whole target, {title(name)}", nvmet, rust, rust / nvmet, False, [], goal)
