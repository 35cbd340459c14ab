# SPDX-License-Identifier: GPL-2.0
"""srptctl metrics."""

import argparse
from collections import defaultdict
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from exposition import family, histogram, pairs_of, sample
from host_metrics import print_hosts
from machine import DEBUGFS, Failure, Record, find_driver, records, replace_file, rust_driver, warn
from targets import Target, all_targets, has_link

# Those of the buckets in the file "luns".
BOUNDS = [*(str(16 * 4**index / 1e6) for index in range(11)), "+Inf"]


def labels_of(row: Record, *keys: str) -> Record:
    return {key: row[key] for key in keys}


def print_ports() -> None:
    ports = records(DEBUGFS / "ports")
    family("port_enabled", "gauge", "Whether the port takes logins once its adapter is there")
    for port in ports:
        sample("port_enabled", labels_of(port, "port", "gid"), port["enabled"])
    family("port_link_up", "gauge", "Whether the link of a port that has a target is active")
    for port in [port for port in ports if port["targets"]]:
        sample("port_link_up", labels_of(port, "port", "gid"), int(has_link(port["port"])))
    family("refused_logins_total", "counter", "Logins that were refused")
    for row in records(DEBUGFS / "refusals"):
        port_name = row.pop("port")
        # Only these names can occur twice.
        if not port_name.startswith(("waiting/", "removed/")):
            for reason, count in row.items():
                sample("refused_logins_total", {"port": port_name, "reason": reason}, count)


def print_initiators(channels: list[Record]) -> None:
    keys = "port", "acl", "initiator", "peer"
    groups = defaultdict(list)
    for row in channels:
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


def print_luns(served: list[Target], rows: list[Record]) -> None:
    luns = [(pairs_of(labels_of(row, "port", "target", "acl", "lun")), row) for row in rows]
    for key, text in (
        ("commands", "Commands that have ended"),
        ("failures", "Commands that have failed"),
        ("read_bytes", "Data sent to the initiators"),
        ("written_bytes", "Data that they have written"),
    ):
        family(f"lun_{key}_total", "counter", text)
        print("".join(f"srpt_lun_{key}_total{{{it}}} {row[key]}\n" for it, row in luns), end="")

    family("lun_latency_seconds", "histogram", "From a command's arrival to its end in LIO")
    for pairs, row in luns:
        counts = map(int, row["latency"].split(","))
        histogram("lun_latency_seconds", pairs, BOUNDS, counts, int(row["total_us"]))

    family("lun_info", "gauge", "The backstore of a LUN")
    targets = {target.number: target for target in served}
    mapped: dict[tuple[str, str], dict[int, Path]] = {}
    for pairs, row in luns:
        key_of_acl = row["target"].removeprefix("0x").replace(":", ""), row["acl"]
        if key_of_acl not in mapped and (target := targets.get(key_of_acl[0])):
            mapped[key_of_acl] = target.backstores_of(row["acl"])
        if backstore := mapped.get(key_of_acl, {}).get(int(row["lun"])):
            print(f"srpt_lun_info{{{pairs},{pairs_of({'backstore': backstore.name})}}} 1")


def print_driver() -> None:
    driver = rust_driver()
    family("driver_info", "gauge", "The driver's version")
    sample("driver_info", {"version": driver.version}, 1)
    family("buffer_bytes", "gauge", "Data buffers of all channels")
    sample("buffer_bytes", {}, records(DEBUGFS / "memory")[0]["buffer_bytes"])
    print_ports()
    targets, luns, channels = (
        all_targets(),
        records(DEBUGFS / "luns"),
        records(DEBUGFS / "channels"),
    )
    print_initiators(channels)
    print_luns(targets, luns)
    print_hosts(targets, luns, channels)


def metrics(arguments: argparse.Namespace) -> None:
    """Also without the driver, or a collector would go on with the last figures."""
    figures, state = StringIO(), StringIO()
    try:
        with redirect_stdout(figures):
            print_driver()
    except (Failure, OSError) as error:
        warn(str(error))
        figures = StringIO()
    with redirect_stdout(state):
        family("up", "gauge", "Whether the Rust driver is loaded, and its figures could be read")
        print("srpt_up", int(figures.tell() > 0))
        family("c_driver_loaded", "gauge", "Whether the C driver serves in its place")
        print("srpt_c_driver_loaded", int(bool((driver := find_driver()) and not driver.is_rust)))
    if arguments.output:
        replace_file(Path(arguments.output), state.getvalue() + figures.getvalue())
    else:
        print(state.getvalue(), figures.getvalue(), sep="", end="")
