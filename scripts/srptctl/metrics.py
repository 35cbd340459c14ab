# SPDX-License-Identifier: GPL-2.0
"""srptctl metrics: Prometheus's text format."""

import argparse
from collections import defaultdict
from itertools import accumulate

from machine import DEBUGFS, Record, records, rust_driver

ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def labels_of(row: Record, *keys: str) -> Record:
    return {key: row[key] for key in keys}


def family(name: str, kind: str, text: str) -> None:
    print(f"# HELP srpt_{name} {text}.\n# TYPE srpt_{name} {kind}")


def sample(name: str, labels: Record, value: float | str) -> None:
    pairs = ",".join(f'{key}="{text.translate(ESCAPES)}"' for key, text in labels.items())
    print(f"srpt_{name}{{{pairs}}} {value}")


def print_ports() -> None:
    ports = records(DEBUGFS / "ports")
    family("port_enabled", "gauge", "Whether the port takes logins once its adapter is there")
    for port in ports:
        sample("port_enabled", labels_of(port, "port", "gid"), port["enabled"])
    family("refused_logins_total", "counter", "Logins that were refused")
    for row in records(DEBUGFS / "refusals"):
        port_name = row.pop("port")
        # Only these names can occur twice.
        if not port_name.startswith(("waiting/", "removed/")):
            for reason, count in row.items():
                sample("refused_logins_total", {"port": port_name, "reason": reason}, count)


def print_initiators() -> None:
    keys = "port", "acl", "initiator", "peer"
    groups = defaultdict(list)
    for row in records(DEBUGFS / "channels"):
        groups[tuple(row[key] for key in keys)].append(row)
    initiators = [(labels_of(rows[0], *keys), rows) for rows in groups.values()]

    family("channels", "gauge", "Channels of an initiator")
    for labels, rows in initiators:
        sample("channels", labels, len(rows))
    family("commands_in_flight", "gauge", "Commands that have not been answered")
    for labels, rows in initiators:
        sample("commands_in_flight", labels, sum(int(row["inflight"]) for row in rows))
    family("oldest_command_seconds", "gauge", "The age of the oldest of those")
    for labels, rows in initiators:
        sample("oldest_command_seconds", labels, max(int(row["oldest_ms"]) for row in rows) / 1e3)


def print_luns() -> None:
    rows = records(DEBUGFS / "luns")
    luns = [(labels_of(row, "port", "target", "acl", "lun"), row) for row in rows]
    for key, text in (
        ("commands", "Commands that have ended"),
        ("failures", "Commands that have failed"),
        ("read_bytes", "Data sent to the initiators"),
        ("written_bytes", "Data that they have written"),
    ):
        family(f"lun_{key}_total", "counter", text)
        for labels, row in luns:
            sample(f"lun_{key}_total", labels, row[key])

    family("lun_latency_seconds", "histogram", "From a command's arrival to its end in LIO")
    for labels, row in luns:
        *counts, total = accumulate(int(count) for count in row["latency"].split(","))
        for index, count in enumerate(counts):
            sample("lun_latency_seconds_bucket", labels | {"le": str(16 * 4**index / 1e6)}, count)
        sample("lun_latency_seconds_bucket", labels | {"le": "+Inf"}, total)
        sample("lun_latency_seconds_sum", labels, int(row["total_us"]) / 1e6)
        sample("lun_latency_seconds_count", labels, total)


def metrics(_: argparse.Namespace) -> None:
    driver = rust_driver()
    family("driver_info", "gauge", "The driver's version")
    sample("driver_info", {"version": driver.version}, 1)
    family("buffer_bytes", "gauge", "Data buffers of all channels")
    sample("buffer_bytes", {}, records(DEBUGFS / "memory")[0]["buffer_bytes"])
    print_ports()
    print_initiators()
    print_luns()
