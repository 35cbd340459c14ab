# SPDX-License-Identifier: GPL-2.0
"""The limits of hosts: those that are saved, and those that are in force.

They have a file of their own. In saveconfig.json they would be attributes of every ACL, which the C
driver cannot restore.
"""

import json
from pathlib import Path

from machine import DEBUGFS, FABRIC, Failure, records, replace_file, warn
from values import show_size

FILE = Path("/etc/srptctl/limits.json")
CONTROL = FABRIC / "discovery_auth/set_limit"
# As in srpt/proto/host.rs and limits.rs.
RANGES = {"iops": (1, 10_000_000), "bandwidth": (4 << 10, 1 << 40), "depth": (1, 65535)}
MAX_HOSTS = 4096

# Some of the keys of RANGES.
Limit = dict[str, int]
# By the keys of hosts.py.
Limits = dict[str, Limit]


def show(kind: str, value: int) -> str:
    return show_size(value) if kind == "bandwidth" else str(value)


def describe(limit: Limit) -> str:
    forms = {"iops": "{} IOPS", "bandwidth": "{}/s", "depth": "depth {}"}
    return ", ".join(forms[it].format(show(it, limit[it])) for it in RANGES if it in limit)


def load() -> Limits:
    try:
        limits = dict(json.loads(FILE.read_text())) if FILE.exists() else {}
        for key, limit in limits.items():
            if not key.startswith(("acl=", "tag=")) or key.split() != [key] or not limit:
                raise ValueError(f"'{key}'")
            for kind, value in limit.items():
                if type(value) is not int or not RANGES[kind][0] <= value <= RANGES[kind][1]:
                    raise ValueError(f"{kind} of '{key}'")
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Failure(f"{FILE} is damaged ({error}); mend or remove it") from None
    return limits


def store(limits: Limits) -> None:
    if limits:
        FILE.parent.mkdir(exist_ok=True)
        replace_file(FILE, json.dumps(limits, sort_keys=True, indent=2) + "\n")
    else:
        FILE.unlink(missing_ok=True)


def in_force() -> Limits:
    limits = {}
    for row in records(DEBUGFS / "limits") if (DEBUGFS / "limits").exists() else []:
        key = "=".join(next(iter(row.items())))
        limits[key] = {kind: int(row[kind]) for kind in RANGES if row[kind] != "0"}
    return limits


def enforce(key: str, limit: Limit) -> None:
    CONTROL.write_text(" ".join([key, *(f"{kind}={value}" for kind, value in limit.items())]))


def restore() -> None:
    """Puts the saved limits in force, if the driver has any. No failure here keeps a disk away."""
    try:
        for key, limit in load().items() if CONTROL.exists() else []:
            enforce(key, limit)
    except (Failure, OSError) as error:
        warn(f"the limits of hosts are not in force: {error}")
