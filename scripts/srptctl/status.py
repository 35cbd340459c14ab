# SPDX-License-Identifier: GPL-2.0
"""srptctl status."""

import argparse
import json
from collections import defaultdict
from typing import Any

import names
from machine import DEBUGFS, Record, listening_port, read, records, rust_driver
from targets import Target, all_targets

Report = dict[str, Any]


def describe_luns(target: Target, acl: str, usage: list[Record]) -> list[Report]:
    """Slowest first."""
    backstores = target.backstores_of(acl)
    luns: list[Report] = []
    for row in usage:
        if (names.digits(row["target"]), row["acl"]) == (target.number, acl):
            keys = "lun", "commands", "read_bytes", "written_bytes", "failures"
            lun: Report = {key: int(row[key]) for key in keys}
            lun["backstore"] = backstores[lun["lun"]].name if lun["lun"] in backstores else None
            lun["mean_us"] = int(row["total_us"]) // max(lun["commands"], 1)
            luns.append(lun)
    return sorted(luns, key=lambda lun: -lun["mean_us"])


def describe_initiator(target: Target, channels: list[Record], usage: list[Record]) -> Report:
    report: Report = {key: channels[0][key] for key in ("initiator", "peer", "acl")}
    report["channels"] = len(channels)
    for key in "inflight", "failures":
        report[key] = sum(int(channel[key]) for channel in channels)
    report["oldest"] = None
    if busy := [channel for channel in channels if channel["inflight"] != "0"]:
        oldest = max(busy, key=lambda channel: int(channel["oldest_ms"]))
        report["oldest"] = {
            "age_ms": int(oldest["oldest_ms"]),
            "lun": int(oldest["oldest_lun"]),
            "stage": oldest["oldest_stage"],
        }
    report["luns"] = describe_luns(target, report["acl"], usage)
    return report


def describe_target(target: Target, usage: list[Record]) -> Report:
    acls = {acl.name for acl in target.acls}
    initiators = defaultdict(list)
    for channel in target.channels():
        if channel["acl"] in acls:
            initiators[channel["initiator"], channel["peer"], channel["acl"]].append(channel)
    state = "enabled" if target.is_enabled else "disabled"
    return {
        "port": target.port["port"] if target.is_present else None,
        "target": f"ib.{target.number}",
        "state": state if target.is_present else "waiting",
        "login_strings": read(target.tpgs[0] / "login_info").splitlines() if target.tpgs else [],
        "initiators": [describe_initiator(target, rows, usage) for rows in initiators.values()],
    }


def table_row(initiator: Report) -> list[str]:
    oldest = initiator["oldest"]
    slowest = [f"{lun['lun']} ({lun['mean_us'] / 1000:.1f} ms)" for lun in initiator["luns"][:3]]
    return [
        *(str(initiator[key]) for key in ("initiator", "peer", "channels", "failures", "inflight")),
        "{age_ms} ms, LUN {lun}, {stage}".format_map(oldest) if oldest else "-",
        ", ".join(slowest) or "-",
    ]


def show(report: Report) -> None:
    print(f"ib_srpt_rs {report['version']}, RDMA/CM port {report['rdma_cm_port'] or 'none'}")
    if not report["ports"]:
        print("There is no target.")
    for port in report["ports"]:
        print(f"\n{port['port'] or '-'}  {port['target']}  {port['state']}")
        for string in port["login_strings"]:
            print(f"  login: {string}")
        if not port["initiators"]:
            print("  No initiator is logged in.")
            continue
        rows = [
            ["INITIATOR", "PEER", "CHANNELS", "FAILURES", "IN FLIGHT", "OLDEST", "SLOWEST LUNS"]
        ]
        rows += map(table_row, port["initiators"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def status(arguments: argparse.Namespace) -> None:
    driver = rust_driver()
    usage = records(DEBUGFS / "luns")
    report = {
        "version": driver.version,
        "rdma_cm_port": listening_port(driver),
        "ports": [describe_target(target, usage) for target in all_targets()],
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        show(report)
