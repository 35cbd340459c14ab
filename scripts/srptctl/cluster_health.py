# SPDX-License-Identifier: GPL-2.0
"""What the resource agent's monitor looks at. It touches no disk, and does not load rtslib."""

from pathlib import Path

import backstores
import clustered
import machine
import names
from drain import ACTIVE_STATES, group_of
from machine import Failure, read
from ocf import Lun
from targets import Target, has_link, index_of, luns_of

# ALUA's.
OPTIMIZED, STANDBY, UNAVAILABLE = "0", "2", "3"


def check_whole(lun: Lun, backstore: Path, targets: list[Target]) -> None:
    luns = [it for it in luns_of(backstore, targets) if index_of(it[1]) == lun.number]
    if len(luns) < len(lun.ports):
        raise Failure(f"LUN {lun.number} is on {len(luns)} of {len(lun.ports)} ports")
    if backstores.serial_of(backstore) != lun.serial:
        raise Failure(f"LUN {lun.number} has another serial number")
    states = ACTIVE_STATES if clustered.role_of(backstore) == clustered.ACTIVE else (STANDBY,)
    for target, path in luns:
        for host in lun.hosts:
            if target.backstores_of(f"0x{host}").get(lun.number) != backstore:
                raise Failure(f"{names.describe(host)} lacks LUN {lun.number} on {target.title}")
        group = group_of(path)
        if group is None or read(group / "alua_access_state") not in states:
            raise Failure(f"LUN {lun.number} has the wrong ALUA state on {target.title}")


def fault_of(target: Target, lun: Path) -> str | None:
    if not target.is_present:
        return f"the adapter of {target.title} is gone"
    if not has_link(target.title):
        return f"the link of {target.title} is down"
    if not target.is_enabled or read(lun / "alua_tg_pt_offline") == "1":
        return f"{target.title} is disabled"
    if not target.is_infiniband and not machine.listening_port(machine.loaded_driver()):
        return f"nothing listens on {target.title}"
    return None


def dead_ports(backstore: Path, targets: list[Target]) -> str:
    """What is wrong with some of its ports. Fails if that is all of them."""
    faults = [fault_of(*it) for it in luns_of(backstore, targets)]
    text = ", ".join(filter(None, faults))
    if all(faults):
        raise Failure(text)
    return text


def check_not_stuck(backstore: Path, targets: list[Target], seconds: float) -> None:
    for target, _ in luns_of(backstore, targets):
        for row in target.channels():
            # In those two stages, a command waits for its host.
            if (
                int(row["oldest_ms"]) > 1000 * seconds
                and row["oldest_stage"] not in ("fetch", "response")
                and target.backstores_of(row["acl"]).get(int(row["oldest_lun"])) == backstore
            ):
                age = int(row["oldest_ms"]) // 1000
                raise Failure(f"the disk has not answered a command of {row['peer']} for {age} s")
