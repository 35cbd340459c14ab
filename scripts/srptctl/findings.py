# SPDX-License-Identifier: GPL-2.0
"""What is wrong with names in configfs, and the shell commands that mend them."""

import json
import re
from collections.abc import Iterator
from functools import cache
from ipaddress import ip_interface
from pathlib import Path
from shlex import quote
from typing import NamedTuple

import names
from machine import Driver, read, run
from targets import Target, linked

SAVABLE_TPG = re.compile(r"tpgt_(0|[1-9]\d*)")


class Finding(NamedTuple):
    problem: str
    fix: str


def removal(directory: Path) -> str:
    """Works where targetcli does not. LIO's own subdirectories go with their parents."""
    path = quote(str(directory))
    return f"find {path} -type l -delete; find {path} -depth -type d -delete 2>/dev/null"


def renaming(acl: Path, number: str) -> str:
    """Keeps the ACL's LUNs as they are."""
    new = acl.with_name(f"0x{number}")
    steps = [f"mkdir {quote(str(new))}"]
    for mapped in sorted(acl.glob("lun_*")):
        if lun := linked(mapped):
            path = quote(str(new / mapped.name))
            steps += [f"mkdir {path}", f"ln -s {quote(str(lun))} {path}/lun"]
            steps += [f"echo {read(mapped / 'write_protect')} >{path}/write_protect"]
    return f"{removal(acl)}; {' && '.join(steps)}"


def is_unsavable(target: Target) -> bool:
    directories = [target.path, *target.acls]
    return not all(names.suits_targetcli(path.name) for path in directories) or not all(
        SAVABLE_TPG.fullmatch(tpg.name) for tpg in target.tpgs
    )


def recreation(target: Target) -> str:
    create = f"targetcli /srpt create ib.{target.port['gid'][2:]}"
    return f"{removal(target.path)}; {create}  # then add its LUNs and ACLs again"


def target_findings(target: Target) -> Iterator[Finding]:
    name = target.path.name
    if not names.suits_targetcli(name):
        yield Finding(f"The spelling of target {name} breaks targetcli.", recreation(target))
    elif not target.port["gid"].endswith(target.number):
        yield Finding(
            f"The GID of {target.title} has changed, so target {name} would not survive a reboot.",
            recreation(target),
        )
    for tpg in target.tpgs:
        if not SAVABLE_TPG.fullmatch(tpg.name):
            yield Finding(f"targetcli cannot save {tpg.name} of target {name}.", recreation(target))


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


def acl_findings(driver: Driver, target: Target, acl: Path) -> Iterator[Finding]:
    title = f"ACL {acl.name} of {target.title}"
    number = names.digits(acl.name) or ""
    needs_ib_cm = len(number) == 16
    if names.matches_nobody(acl.name) or (
        needs_ib_cm and target.is_present and not target.is_infiniband
    ):
        yield Finding(f"{title} never matches.", removal(acl))
        return
    if len(target.number) == 16 and (subnet := own_subnets().get(number)):
        yield Finding(
            f"{title} is the target's own address, which admits everyone under the C driver and no"
            f" other host under the Rust driver. Its replacement admits {subnet}.",
            renaming(acl, names.name_for(subnet)),
        )
        return

    if not names.suits_targetcli(acl.name):
        fix = renaming(acl, number.zfill(32))
        yield Finding(f"The spelling of {title} breaks targetcli.", fix)
    if not driver.is_rust:
        if names.is_for_rust_only(number, target.is_infiniband):
            yield Finding(f"{title} never matches under the C driver.", "srptctl switch rust")
    elif number == names.EVERYONE:
        yield Finding(f"{title} admits everyone.", removal(acl))
