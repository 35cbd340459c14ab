# SPDX-License-Identifier: GPL-2.0
"""What hosts and LUNs have done between two readings of the driver's files, as tables."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import limits
from hosts import Hosts, channels, title_of
from machine import DEBUGFS, Record, read, record_of
from targets import all_targets, linked
from usage import Usage, limit_of, of_hosts


@dataclass
class Row:
    name: str
    usage: Usage = field(default_factory=Usage)
    limit: str = ""


def scaled(value: float, base: int, units: list[str]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / base, units[1:]
    return f"{value:.{int(0 < value < 9.95)}f}{units[0]}"


def show_count(value: float) -> str:
    return scaled(value, 1000, ["", "k", "M"])


def show_bytes(value: float) -> str:
    return scaled(value, 1024, ["", "K", "M", "G", "T"])


def show_time(micros: float) -> str:
    return scaled(micros, 1000, ["us", "ms", "s"]) if micros else "-"


# The heading of each, its value over so many seconds, and how that is shown.
Column = tuple[str, Callable[[Usage, float], float], Callable[[float], str]]
COLUMNS: dict[str, Column] = {
    "iops": ("IOPS", lambda it, seconds: it.sums["commands"] / seconds, show_count),
    "read": ("READ/s", lambda it, seconds: it.sums["read_bytes"] / seconds, show_bytes),
    "write": ("WRITE/s", lambda it, seconds: it.sums["written_bytes"] / seconds, show_bytes),
    "mean": ("MEAN", lambda it, _: it.mean("total_us"), show_time),
    "p99": ("P99", lambda it, _: it.percentile(0.99), show_time),
    "inflight": ("INFLIGHT", lambda it, _: it.inflight, "{:.0f}".format),
    "held": ("HELD", lambda it, _: it.mean("held_us"), show_time),
}
ORDERS = ["iops", "bandwidth", *list(COLUMNS)[1:], "name"]


class Reading:
    """The lines of "luns" and "members" by what they are of. Only those that change are parsed."""

    def __init__(self) -> None:
        self.time = time.monotonic()
        lines = (read(DEBUGFS / "luns") + "\n" + read(DEBUGFS / "members")).splitlines()
        self.lines = {line.partition(" commands=")[0]: line for line in lines if line}

    def changes_since(self, old: "Reading") -> list[tuple[Record, Record | None]]:
        """Each with its earlier line, unless its counts have begun anew."""
        changes = []
        for key, line in self.lines.items():
            if line != old.lines.get(key):
                row = record_of(line)
                before = record_of(old.lines[key]) if key in old.lines else None
                is_new = before is None or int(before["commands"]) > int(row["commands"])
                changes.append((row, None if is_new else before))
        return changes


class Tables:
    def __init__(self, old: Reading, new: Reading) -> None:
        targets, live = all_targets(), limits.in_force()
        self.seconds, self.all_hosts = new.time - old.time, Hosts(targets)
        self.backstores = {lun: it for target in targets for lun, it in target.luns.items()}
        self.luns = {backstore: Row(backstore.name) for backstore in self.backstores.values()}
        self.hosts: dict[str, Row] = {}

        def host_of(row: Record) -> Usage:
            key = self.all_hosts.keys_of(row)[0]
            if key not in self.hosts:
                limit = limits.describe(limit_of(row, self.all_hosts, live))
                self.hosts[key] = Row(title_of(key), limit=limit)
            return self.hosts[key].usage

        inflight: dict[tuple[str, str, str], int] = defaultdict(int)
        for row in channels():
            host_of(row).inflight += int(row["inflight"])
            for lun, count in (it.split(":") for it in row["inflight_by_lun"].split(",") if it):
                inflight[row["port"], row["acl"], lun] += int(count)
        for place, commands in inflight.items():
            self.lun_of(*place).inflight += commands
        for row, before in new.changes_since(old):
            usages = list(map(host_of, of_hosts([row])))
            usages += [self.lun_of(row["port"], row["acl"], row["lun"])] if "lun" in row else []
            for usage in usages:
                usage.add(row)
                if before:
                    usage.add(before, -1)

    def lun_of(self, port: str, name: str, number: str) -> Usage:
        """What is not mapped, or no longer, counts for no LUN."""
        with suppress(OSError, KeyError):
            lun = linked(self.all_hosts.by_name[port, name].path / f"lun_{number}")
            return self.luns[self.backstores[lun or Path()]].usage
        return Usage()

    def rank(self, row: Row, order: str) -> tuple[float, int, str]:
        if order == "name":
            return 0, 0, row.name
        keys = ("read", "write") if order == "bandwidth" else (order,)
        value = sum(COLUMNS[key][1](row.usage, self.seconds) for key in keys)
        return -value, -row.usage.inflight, row.name

    def lines(self, kind: str, order: str, width: int | None = None) -> list[str]:
        """The heading and the rows of "host" or "lun". The name is cut last, to fit `width`."""
        rows = list(self.hosts.values() if kind == "host" else self.luns.values())
        rows.sort(key=lambda row: self.rank(row, order))
        names = [kind.upper(), *(row.name for row in rows)]
        figures = ["".join(f" {title:>{max(7, len(title))}}" for title, _, _ in COLUMNS.values())]
        figures += [
            "".join(
                f" {show(value(row.usage, self.seconds)):>{max(7, len(title))}}"
                for title, value, show in COLUMNS.values()
            )
            for row in rows
        ]
        notes = ["LIMIT" * any(row.limit for row in rows), *(row.limit for row in rows)]
        room = max(map(len, names))
        room = room if width is None else min(room, max(9, width - len(figures[0])))
        return [
            f"{shorten(name, room):{room}}{figure}  {note}".rstrip()[:width]
            for name, figure, note in zip(names, figures, notes, strict=True)
        ]


def shorten(name: str, room: int) -> str:
    """Port IDs differ at either end."""
    head = room // 2
    return name if len(name) <= room else f"{name[:head]}~{name[head + 1 - room :]}"
