# SPDX-License-Identifier: GPL-2.0
"""Which number a new LUN gets.

Linux does not notice that a number has come to mean another disk, and writes on. So a number that
unexport has taken from a host is given to no other disk.
"""

import saved
from machine import Failure, read, replace_file
from saved import Config
from targets import Target, index_of

# A line for each: the number, and the serial number of its disk.
RETIRED = saved.FILE.parent / "retired-luns"
# The most that SAM's flat addressing has.
COUNT = 16384


def retired_lines() -> list[str]:
    return read(RETIRED).splitlines() if RETIRED.exists() else []


def retire(numbers: set[int], serial: str) -> None:
    old = retired_lines()
    if new := [line for number in sorted(numbers) if (line := f"{number} {serial}") not in old]:
        replace_file(RETIRED, "".join(f"{line}\n" for line in old + new))


def retired(serial: str) -> set[int]:
    """The numbers of other disks."""
    pairs = (line.partition(" ")[::2] for line in retired_lines())
    return {int(number) for number, owner in pairs if number.isdecimal() and owner != serial}


def mapped(config: Config, targets: list[Target], host: str | None = None) -> set[int]:
    """The numbers that the ACLs of that name, or all, have here or in `config`."""
    served = [
        target.mappings(acl).keys()
        for target in targets
        for acl in target.acls
        if host in (None, acl.name[2:])
    ]
    stored = [
        {it["index"] for it in acl["mapped_luns"]}
        for _, tpg in saved.tpgs(config)
        for acl in tpg["node_acls"]
        if host in (None, acl["node_wwn"][3:])
    ]
    return set().union(*served, *stored)


def taken(config: Config, targets: list[Target]) -> set[int]:
    """By any LUN or mapping."""
    served = {index_of(lun) for target in targets for lun in target.path.glob("*/lun/lun_*")}
    stored = {lun["index"] for _, tpg in saved.tpgs(config) for lun in tpg["luns"]}
    return served | stored | mapped(config, targets)


def lowest(excluded: set[int]) -> int:
    for number in range(COUNT):
        if number not in excluded:
            return number
    raise Failure(f"all {COUNT} LUN numbers are taken, or are in {RETIRED}")
