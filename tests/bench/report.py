#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Compare the drivers: print a table, and write results.json and the chart's data.

DIRECTORY holds PART/c-N/ and PART/rust-N/, as measure.sh leaves them. Ratios are to
c-1, except on the wall clock, where each is to the C run with the same number.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import costs
from figures import WORKLOADS, Figure, Row, compare, read_iops, read_jobs

SETUPS = {"null": "", "srq": ", SRQ", "fileio": ", fileio"}
MUST_BE_FASTER = {"read-4k-depth-1", "read-4k", "read-128k"}
MAX_GROWTH = 1.10
# The ratio to C that each must reach, and the one that it should. None stands for that of the
# local threads.
SLOW_WORKLOADS = {
    "random-read": ("random 4 KiB read", 16.0, 30.0),
    "random-write": ("random 4 KiB write", 1.5, None),
    "sequential-read": ("sequential 128 KiB read", 1.0, 1.1),
    "sequential-write": ("sequential 128 KiB write", 1.0, 1.1),
}
MAX_SLOWDOWN = 2.0
MAX_UNFAIRNESS = 2.5
LATENCY_CASES = {"alone": "alone", "deep": "beside a deep queue", "idle": "160 idle channels"}


@dataclass
class Slowdown:
    """A read's time beside a frozen LUN over its time alone, or None if it never ends."""

    name: str
    c: float | None
    rust: float | None
    goal: str


def iops(run: Path) -> Iterator[Figure]:
    for setup, suffix in SETUPS.items():
        for name, value in read_iops(run / f"{setup}.json").items():
            must = 1.05 if setup == "null" and name in MUST_BE_FASTER else 1.0
            yield Figure(f"IOPS, {WORKLOADS[name]}{suffix}", value, must, 1.1, True)


def fragmented(run: Path) -> Iterator[Figure]:
    for name, value in read_iops(run / "null.json").items():
        yield Figure(f"Fragmented, {WORKLOADS[name]}", value, 1.0, 1.1, True)


def percentiles(run: Path) -> Iterator[Figure]:
    for case, title in LATENCY_CASES.items():
        job = read_jobs(run / f"{case}.json")[0]
        times = job["read"]["lat_ns"]["percentile"]
        must, aim = (1.0, 0.8) if case == "deep" else (None, None)
        yield Figure(f"Median, {title}", times["50.000000"], must, aim)
        yield Figure(f"99.9 %, {title}", times["99.900000"], 1.0, 0.5)


def command_cost(run: Path, count: int) -> float:
    return 1e9 / read_iops(run / f"{count}.json")["read-4k-depth-1"]


def login_cost(run: Path, count: int) -> float:
    return int((run / f"{count}.login").read_text())


def channels(run: Path) -> Iterator[Figure]:
    few, many = (int((run / f"{count}.free").read_text()) for count in (16, 160))
    yield Figure("KiB per idle channel", (few - many) / (160 - 16) / 1024, 0.4, 0.25)
    yield Figure("Instructions per login", login_cost(run, 16), 1.0, 0.5)


def slow_iops(run: Path, name: str) -> float:
    return read_iops(run / f"{name}.json")[name]


def local_iops(part: Path) -> dict[str, float]:
    """What 32 threads get from the file itself."""
    names = (name for name in SLOW_WORKLOADS if name.startswith("random"))
    return {name: slow_iops(part / "c-1", f"local-{name}") for name in names}


def slow(run: Path) -> Iterator[Figure]:
    for name, (title, must, aim) in SLOW_WORKLOADS.items():
        aim = aim or local_iops(run.parent)[name] / slow_iops(run.parent / "c-1", name)
        yield Figure(f"Slow disk, {title}", slow_iops(run, name), must, aim, True)


def latency(path: Path) -> float:
    read_iops(path)
    return float(json.loads(path.read_text())["jobs"][0]["read"]["lat_ns"]["mean"])


def slowdown(part: Path) -> Slowdown:
    c, rust = (
        latency(run / "beside.json") / latency(run / "alone.json")
        if (run / "beside.json").exists()
        else None
        for run in (part / "c-1", part / "rust-1")
    )
    met = rust is not None and rust <= MAX_SLOWDOWN
    goal = f"{'met' if met else 'MISSED'} (Rust <= {MAX_SLOWDOWN:.2f})"
    return Slowdown("Read beside a frozen LUN, over alone", c, rust, goal)


def unfairness(run: Path) -> float:
    """The time of the quiet host's reads beside the busy hosts, over their time alone."""
    return latency(run / "beside.json") / latency(run / "alone.json")


def busy_hosts(run: Path) -> Iterator[Figure]:
    yield Figure("Four reads beside four hosts, ms", latency(run / "beside.json") / 1e6)
    for name, title in ("one", "one busy host"), ("four", "four busy hosts"):
        yield Figure(f"IOPS, {title}", sum(read_iops(run / f"{name}.json").values()), 1, 1, True)


def fairness(part: Path) -> Iterator[Row]:
    c, rust, *again = map(unfairness, [part / "c-1", part / "rust-1", *part.glob("c-2")])
    goal = f"{'met' if rust <= MAX_UNFAIRNESS else 'MISSED'} (Rust <= {MAX_UNFAIRNESS:.2f})"
    name = "Four reads beside four hosts, over alone"
    yield Row(name, c, rust, rust / c, False, [value / c for value in again], goal)
    yield from compare(part, busy_hosts)


def growth(part: Path) -> Iterator[Row]:
    """Each driver's cost with many channels, over its own cost with few."""
    for what, cost, few, many in (
        ("Command", command_cost, 1, 16),
        ("Command", command_cost, 1, 160),
        ("Login", login_cost, 16, 160),
    ):
        runs = [part / "c-1", part / "rust-1", *part.glob("c-2")]
        c, rust, *again = (cost(run, many) / cost(run, few) for run in runs)
        goal = f"{'met' if rust <= MAX_GROWTH else 'MISSED'} (Rust <= {MAX_GROWTH:.2f})"
        name = f"{what} cost, {many} channels over {few}"
        yield Row(name, c, rust, rust / c, False, [value / c for value in again], goal)


def wall_clock(part: Path) -> Iterator[Row]:
    rounds = sorted(run.name.removeprefix("c-") for run in part.glob("c-*"))
    c, rust = (
        [read_iops(part / f"{driver}-{number}" / "null.json") for number in rounds]
        for driver in ("c", "rust")
    )
    for name in c[0]:
        ratios = [new[name] / old[name] for old, new in zip(c, rust, strict=True)]
        yield Row(
            name=f"Wall-clock IOPS, {WORKLOADS[name]}",
            c=statistics.median(run[name] for run in c),
            rust=statistics.median(run[name] for run in rust),
            ratio=statistics.median(ratios),
            higher_is_better=True,
            noise=[min(ratios), max(ratios)],
            goal="",
        )


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.3f}"


def print_table(name: str, rows: list[Row]) -> None:
    layout = "{:44} {:>10} {:>10} {:>7} {:>11}  {}"
    peer, noise = {"wall_clock": ("C", "range"), "nvmet": ("nvmet", "")}.get(name, ("C", "C/C"))
    print()
    print(layout.format("", peer, "Rust", "Ratio", noise, "").rstrip())
    for row in rows:
        spread = "-".join(f"{ratio:.3f}" for ratio in row.noise)
        values = map(number, (row.c, row.rust, row.ratio))
        print(layout.format(row.name, *values, spread, row.goal).rstrip())


def print_slow_extras(local: dict[str, float], beside: Slowdown) -> None:
    print()
    values = ("never ends" if value is None else number(value) for value in (beside.c, beside.rust))
    print("{:44} {:>10} {:>10} {:19}  {}".format(beside.name, *values, "", beside.goal))
    for name, value in local.items():
        print(f"{'32 local threads, ' + SLOW_WORKLOADS[name][0]:44} {number(value):>10}")


def chart_line(row: Row) -> str:
    name = row.name.removeprefix("Whole target, ")
    return f'"{name}" {row.ratio} {row.noise[0] if row.noise else "NaN"}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    parts = {path.name: path for path in directory.iterdir()}

    tables: dict[str, list[Row]] = {"instruction_clock": []}
    for measure in channels, iops:
        if part := parts.get(measure.__name__):
            tables["instruction_clock"] += compare(part, measure)
    if part := parts.get("channels"):
        tables["growth"] = list(growth(part))
    if part := parts.get("wall"):
        tables["wall_clock"] = list(wall_clock(part))
    if part := parts.get("slow"):
        tables["slow_disk"] = list(compare(part, slow))
    if part := parts.get("fair"):
        tables["fairness"] = list(fairness(part))
    for name in sorted({"fabric", "nvme"} & parts.keys()):
        tables[f"whole_target_{name}"] = list(compare(parts[name], costs.whole_target))
        tables[f"details_{name}"] = list(compare(parts[name], costs.details))
        tables.setdefault("nvmet", []).extend(costs.over_nvmet(parts[name]))
    for name, measure in (
        ("latency", percentiles),
        ("fragmented", fragmented),
    ):
        if part := parts.get(name):
            tables[name] = list(compare(part, measure))
    tables = {name: rows for name, rows in tables.items() if rows}
    if not tables:
        raise SystemExit(f"{directory} holds no results.")

    for name, rows in tables.items():
        print_table(name, rows)
    results: dict[str, object] = {name: list(map(asdict, rows)) for name, rows in tables.items()}
    if part := parts.get("slow"):
        local, beside = local_iops(part), slowdown(part)
        print_slow_extras(local, beside)
        results |= {"slow_disk_local": local, "frozen_neighbour": asdict(beside)}
    (directory / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    if charted := tables.get("whole_target_fabric"):
        (directory / "chart.data").write_text("".join(map(chart_line, charted)))


if __name__ == "__main__":
    main()
