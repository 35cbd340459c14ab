# SPDX-License-Identifier: GPL-2.0
"""What is wrong with names in configfs, and the shell commands that mend them."""

import json
import re
from collections.abc import Iterator
from functools import cache
from ipaddress import ip_interface
from pathlib import Path
from shlex import join, quote
from typing import NamedTuple

import names
from machine import Driver, run
from targets import Target

SAVABLE_TPG = re.compile(r"tpgt_(0|[1-9]\d*)")


class Finding(NamedTuple):
    problem: str
    fix: str


def removal(directory: Path) -> str:
    """Works where targetcli does not. LIO's own subdirectories go with their parents."""
    path = quote(str(directory))
    return f"find {path} -type l -delete; find {path} -depth -type d -delete 2>/dev/null"


def renaming(driver: Driver, directory: Path, *new: str) -> str:
    """The C driver compares names as text, so under it another spelling admits other hosts."""
    command = join(["srptctl", "repair", "rename", str(directory), *new])
    return command if driver.is_rust else f"srptctl switch rust && {command}"


def is_unsavable(target: Target) -> bool:
    return (
        not all(names.suits_targetcli(path.name) for path in [target.path, *target.acls])
        or not all(SAVABLE_TPG.fullmatch(tpg.name) for tpg in target.tpgs)
        or len(target.tpgs) > 1
    )


def target_findings(driver: Driver, target: Target) -> Iterator[Finding]:
    """The fix of each leaves the directories of the later ones where they are."""
    name = target.path.name
    if len(target.tpgs) > 1:
        yield Finding(
            f"targetcli restores only one of the {len(target.tpgs)} TPGs of target {name}.",
            f"ls {quote(str(target.path))}/*/acls  # move these to one TPG, and remove the others",
        )
    elif target.tpgs and not SAVABLE_TPG.fullmatch(target.tpgs[0].name):
        fix = renaming(driver, target.tpgs[0], "tpgt_1")
        yield Finding(f"targetcli cannot save {target.tpgs[0].name} of target {name}.", fix)

    fix = renaming(driver, target.path, target.port["gid"])
    if not names.suits_targetcli(name):
        yield Finding(f"The spelling of target {name} breaks targetcli.", fix)
    elif not target.port["gid"].endswith(target.number):
        problem = (
            f"The GID of {target.title} has changed, so target {name} would not survive a reboot."
        )
        yield Finding(problem, fix)


@cache
def own_subnets() -> dict[str | None, str]:
    """For the digits of each address of this machine, its subnet."""
    subnets: dict[str | None, str] = {}
    for interface in json.loads(run("ip", "-json", "address")):
        for address in interface["addr_info"]:
            own = ip_interface(f"{address['local']}/{address['prefixlen']}").network
            # A group has at most 64 bits, and a subnet of one would be this address again.
            length = min(own.prefixlen, 64 if own.version == 6 else 31)
            subnets.setdefault(names.digits(address["local"]), str(own.supernet(new_prefix=length)))
    return subnets


def everyone_fix(driver: Driver, target: Target, acl: Path) -> str:
    peers = {row["peer"] for row in target.channels() if row["acl"] == acl.name}
    if not peers:
        return f"{removal(acl)}  # once its hosts have ACLs of their own"
    fix = renaming(driver, acl, *sorted(f"0x{names.digits(peer)}" for peer in peers))
    return f"{fix}  # keeps the hosts that are logged in; add the others"


def acl_findings(driver: Driver, target: Target, acl: Path) -> Iterator[Finding]:
    title = f"ACL {names.describe(acl.name)} of {target.title}"
    number = names.digits(acl.name) or ""
    is_guid = len(number) == 16
    if names.matches_nobody(acl.name) or (
        is_guid and target.is_present and not target.is_infiniband
    ):
        yield Finding(f"{title} never matches.", removal(acl))
        return
    if len(target.number) == 16 and (subnet := own_subnets().get(number)):
        yield Finding(
            f"{title} is the target's own address, which admits everyone under the C driver and no"
            f" other host under the Rust driver. Its replacement admits {subnet}.",
            renaming(driver, acl, f"0x{names.name_for(subnet)}"),
        )
    elif not names.suits_targetcli(acl.name):
        # A GUID becomes the GID that its port has on the target's subnet.
        new = f"{target.port['gid'][:18]}{number}" if is_guid else f"0x{number}"
        problem = f"The spelling of ACL {acl.name} of {target.title} breaks targetcli."
        yield Finding(problem, renaming(driver, acl, new))
    elif not driver.is_rust and names.is_for_rust_only(number, target.is_infiniband):
        yield Finding(f"{title} never matches under the C driver.", "srptctl switch rust")
    elif number == names.EVERYONE:
        yield Finding(f"{title} admits everyone.", everyone_fix(driver, target, acl))
