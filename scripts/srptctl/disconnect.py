# SPDX-License-Identifier: GPL-2.0
"""srptctl disconnect."""

import argparse
import time
from contextlib import suppress

import names
from hosts import Hosts, channels, title_of
from machine import DEBUGFS, FABRIC, Record, records, rust_driver
from targets import Target, all_targets
from values import listing

# How long to wait for the commands that backends still have.
PATIENCE_SECONDS = 5


def ways_back(key: str, own: list[Record], hosts: Hosts, targets: list[Target]) -> list[str]:
    """The ports and ACLs that a login would get. The driver knows that of a host that is there."""
    if own:
        logins = {(row["port"], row["initiator"], row["peer"]) for row in own}
        rows = records(DEBUGFS / "next_login")
        ways = {
            (it["port"], it["acl"])
            for it in rows
            if (it["port"], it["initiator"], it["peer"]) in logins
        }
    else:
        ways = {
            (acl.port, acl.path.name)
            for acl in hosts.acls
            if key in acl.keys
            or (key not in hosts.known and names.covers(acl.keys[-1][6:], key[6:]))
        }
    enabled = {target.port["port"] for target in targets if target.is_enabled}
    return [
        f"{names.describe(acl)} on {port}"
        for port, acl in sorted(ways)
        if port in enabled and acl != "none"
    ]


def disconnect(arguments: argparse.Namespace) -> None:
    rust_driver()
    targets = all_targets()
    hosts = Hosts(targets)
    key = hosts.find(arguments.host)
    keys = {key, *(acl.keys[-1] for acl in hosts.untagged(key))}
    own = [row for row in channels() if keys.intersection(hosts.keys_of(row))]
    ways, ids = ways_back(key, own, hosts, targets), {row["id"] for row in own}
    for channel in ids:
        with suppress(FileNotFoundError):
            (FABRIC / "discovery_auth/close_channel").write_text(channel)

    deadline = time.monotonic() + PATIENCE_SECONDS
    while (left := [it for it in channels() if it["id"] in ids]) and time.monotonic() < deadline:
        time.sleep(0.05)
    count = f"{len(ids)} channel{'s' * (len(ids) > 1)}"
    print(f"Closed {count} of {title_of(key)}." if ids else f"{title_of(key)} is not logged in.")
    if commands := sum(int(row["inflight"]) for row in left):
        print(f"Disks still have {commands} of its commands, which may yet write.")
    if ways:
        print(f"It can log in again, through ACL {listing(ways)}. Linux does that by itself.")
        print("To keep it out: srptctl unexport PATH --from HOST, or delete the ACL in targetcli.")
    else:
        print("It cannot log in again: no enabled port has an ACL for it.")
