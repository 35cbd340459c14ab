# SPDX-License-Identifier: GPL-2.0
"""srptctl status."""

import argparse
import json
from collections import defaultdict
from typing import Any

import names
from machine import DEBUGFS, Record, listening_port, read, records, rust_driver
from targets import Target, all_targets, has_link, index_of
from values import listing

Report = dict[str, Any]


def describe_luns(target: Target, acl: str, usage: list[Record]) -> list[Report]:
    """Slowest first."""
    backstores = target.backstores_of(acl)
    luns: list[Report] = []
    for row in usage:
        keys = "lun", "commands", "read_bytes", "written_bytes", "failures"
        lun: Report = {key: int(row[key]) for key in keys}
        lun["backstore"] = backstores[lun["lun"]].name if lun["lun"] in backstores else None
        lun["mean_us"] = int(row["total_us"]) // max(lun["commands"], 1)
        luns.append(lun)
    return sorted(luns, key=lambda lun: -lun["mean_us"])


def describe_initiator(channels: list[Record], luns: list[Report]) -> Report:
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
    report["luns"] = luns
    return report


def describe_target(target: Target, usage: list[Record]) -> Report:
    acls = {acl.name for acl in target.acls}
    initiators = defaultdict(list)
    for channel in target.channels():
        if channel["acl"] in acls:
            initiators[channel["initiator"], channel["peer"], channel["acl"]].append(channel)
    rows_of = defaultdict(list)
    for row in usage:
        if row["target"].removeprefix("0x").replace(":", "") == target.number:
            rows_of[row["acl"]].append(row)
    luns = {acl: describe_luns(target, acl, rows_of[acl]) for acl in {key[2] for key in initiators}}
    state = "enabled" if target.is_enabled else "disabled"
    return {
        "port": target.port["port"] if target.is_present else None,
        "target": f"ib.{target.number}",
        "state": state if target.is_present else "waiting",
        "login_strings": read(target.tpgs[0] / "login_info").splitlines() if target.tpgs else [],
        "link": "up" if has_link(target.port["port"]) else "down",
        "luns": [{"lun": index_of(lun), "backstore": it.name} for lun, it in target.luns.items()],
        "acls": [acl.name for acl in target.acls],
        "initiators": [describe_initiator(rows, luns[key[2]]) for key, rows in initiators.items()],
    }


def table_row(initiator: Report) -> list[str]:
    oldest = initiator["oldest"]
    slowest = [
        f"{lun['backstore'] or '-'} (LUN {lun['lun']}, {lun['mean_us'] / 1000:.1f} ms)"
        for lun in initiator["luns"]
    ]
    return [
        initiator["peer"],
        names.describe(initiator["acl"]),
        *(str(initiator[key]) for key in ("channels", "failures", "inflight")),
        "{age_ms} ms, LUN {lun}, {stage}".format_map(oldest) if oldest else "-",
        listing(slowest, 2) or "-",
    ]


def show(report: Report) -> None:
    print(f"ib_srpt_rs {report['version']}, RDMA/CM port {report['rdma_cm_port'] or 'none'}")
    if not report["ports"]:
        print("There is no target.")
    for port in report["ports"]:
        link = ", link down" if port["port"] and port["link"] == "down" else ""
        print(f"\n{port['port'] or '-'}  {port['target']}  {port['state']}{link}")
        luns = ["{lun} ({backstore})".format_map(lun) for lun in port["luns"]]
        print(f"  LUNs: {listing(luns, 6) or 'none'}")
        print(f"  ACLs: {listing(list(map(names.describe, port['acls']))) or 'none'}")
        for string in port["login_strings"]:
            print(f"  login: {string}")
        if not port["initiators"]:
            print("  No initiator is logged in.")
            continue
        rows = [["HOST", "ACL", "CHANNELS", "FAILURES", "IN FLIGHT", "OLDEST", "SLOWEST LUNS"]]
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
