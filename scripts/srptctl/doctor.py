# SPDX-License-Identifier: GPL-2.0
"""srptctl doctor."""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

import clustered
import machine
import names
from cluster_findings import cluster_findings
from data_findings import data_findings
from drain import journal_of
from findings import Finding, acl_findings, removal, target_findings
from limit import limit_findings
from machine import LISTENER, OPTIONS_FILE, USUAL_PORT, Driver, Record, read, records
from targets import NextAcls, Target, all_targets, has_link, sysfs_of

# As in the driver's log.
STUCK_MS = 30_000
RECENT_SECONDS = 3600


def option_line(option: str) -> str:
    return f"echo 'options ib_srpt_rs {option}' >>{OPTIONS_FILE}"


def boot_findings(driver: Driver, targets: list[Target]) -> Iterator[Finding]:
    options, port = machine.options_at_boot(), machine.listening_port(driver)
    if port and options.get("rdma_cm_port") != str(port):
        yield Finding(
            f"RDMA/CM port {port} would not survive a reboot.", option_line(f"rdma_cm_port={port}")
        )
    guid = driver.parameters["srpt_service_guid"]
    at_boot = options.get("srpt_service_guid", "").lower()
    at_boot = (names.digits(at_boot) or at_boot).removeprefix("0x").lstrip("0")
    candidates = [f"0x{at_boot:0>16}"] if at_boot else machine.node_guids()
    if int(guid, 16) and guid not in candidates:
        yield Finding(
            f"The service GUID {guid} in the login strings would not survive a reboot.",
            option_line(f"srpt_service_guid={guid}"),
        )
    for unit in machine.disabled_restoring_units() if targets else []:
        yield Finding("Nothing restores the targets at boot.", f"systemctl enable {unit}")


def link_fix(port: str) -> str:
    advice = "check the cable, the switch and on InfiniBand the subnet manager"
    for interface in json.loads(machine.run("rdma", "--json", "link", "show", port)):
        if "netdev" in interface:
            return f"ip link set dev {quote(interface['netdev'])} up  # if it is up, {advice}"
    return f"cat {quote(str(sysfs_of(port)))}/phys_state  # {advice}"


def port_findings(driver: Driver, target: Target) -> Iterator[Finding]:
    if not target.is_present:
        yield Finding(
            f"Target {target.title} waits for its adapter.",
            f"{removal(target.path)}  # if that is gone for good; 'rdma link' lists the others",
        )
    elif not target.is_enabled:
        yield Finding(f"{target.title} is disabled.", f"srptctl resume {quote(target.title)}")
    elif journal_of([target])[1]:
        problem = f"A drain of {target.title} has not ended, and keeps its LUNs offline."
        yield Finding(problem, f"srptctl resume {quote(target.title)}")
    elif not target.is_infiniband and not machine.listening_port(driver):
        yield Finding(f"Nothing listens on {target.title}.", f"echo {USUAL_PORT} >{LISTENER}")
    if target.is_present and not has_link(target.title):
        yield Finding(f"The link of {target.title} is down.", link_fix(target.title))


def release_of(backstore: Path | None) -> str | None:
    """The command that ends the usual cause of a backend that does not answer."""
    info = read(backstore / "info") if backstore else ""
    if device := re.search(r"iBlock device: (dm-\d+)", info):
        mapper = Path("/sys/class/block", device[1], "dm")
        if read(mapper / "suspended") == "1":
            return f"dmsetup resume {quote(read(mapper / 'name'))}"
    if file := re.search(r"File: (/(?!dev/).*?)  Size:", info):
        mount = next(parent for parent in Path(file[1]).parents if parent.is_mount())
        return f"fsfreeze --unfreeze {quote(str(mount))}  # if it is frozen; else check its disk"
    return None


def stuck_findings(target: Target) -> Iterator[Finding]:
    for channel in target.channels():
        if int(channel["oldest_ms"]) < STUCK_MS:
            continue
        backstores = target.backstores_of(channel["acl"])
        if not backstores:
            continue
        lun, stage = int(channel["oldest_lun"]), channel["oldest_stage"]
        fix = f"echo {channel['id']} >{machine.FABRIC}/discovery_auth/close_channel  # makes the initiator start over"
        if stage not in ("fetch", "response"):
            fix = release_of(backstores.get(lun)) or f"{fix}; check the LUN's device too"
        name = f" ({backstores[lun].name})" if lun in backstores else ""
        yield Finding(
            f"LUN {lun}{name} of {channel['peer']} on {target.title} is stuck, in stage {stage}.",
            fix,
        )


def session_findings(target: Target, next_acls: NextAcls) -> Iterator[Finding]:
    """A session keeps the ACL of its login."""
    stale = defaultdict(list)
    for row in target.channels():
        acl = next_acls.get((row["initiator"], row["peer"]), row["acl"])
        if row["state"] == "live" and acl not in (row["acl"], "none"):
            stale[row["peer"], row["acl"], acl].append(row["id"])
    for (peer, old, new), ids in stale.items():
        yield Finding(
            f"{peer} still has the LUNs of ACL {names.describe(old)} on {target.title}, but now"
            f" belongs to ACL {names.describe(new)}.",
            f"for id in {' '.join(ids)}; do echo $id >{machine.FABRIC}/discovery_auth/close_channel; done",
        )


def remedy(target: Target, refusal: Record, next_acls: NextAcls) -> str | None:
    """None if the cause has been removed, or is a finding of its own."""
    match refusal["reason"]:
        case "no_acl":
            if next_acls.get((refusal["initiator"], refusal["peer"])) != "none":
                return None
            acl = target.tpgs[0] / "acls" / f"0x{names.digits(refusal['peer'])}"
            then = f"srptctl export PATH --to {refusal['peer']}"
            return f"mkdir {quote(str(acl))}  # if you know that host; for a disk: {then}"
        case "disabled":
            return None
        case "wrong_target":
            return f"cat {quote(str(target.tpgs[0]))}/login_info  # and log in with one of these"
        case "too_many_channels" | "iu_length" as reason:
            name = "srp_max_req_size" if reason == "iu_length" else "max_channels"
            value = min(2 * int(machine.loaded_driver().parameters[name]), 1 << 20)
            return f"{option_line(f'{name}={value}')}  # for the next boot"
        case "no_resources":
            return f"echo 1 >{quote(str(target.tpgs[0]))}/attrib/use_srq  # takes less memory"
        case _:
            return "dmesg | grep 'login from.*refused'  # the fault is at the other end"


def refusal_findings(target: Target, next_acls: NextAcls) -> Iterator[Finding]:
    age = target.port.get("last_refusal_s", "none")
    if age == "none" or int(age) > RECENT_SECONDS or not target.tpgs:
        return
    admitted = {(channel["initiator"], channel["peer"]) for channel in target.channels()}
    for refusal in records(target.tpgs[0] / "last_refusals"):
        initiator, peer = refusal["initiator"], refusal["peer"]
        if (initiator, peer) not in admitted and (fix := remedy(target, refusal, next_acls)):
            who = f"{peer}, with the port ID {initiator}"
            yield Finding(f"{target.title} has refused {who}: {refusal['reason']}.", fix)


def all_findings(driver: Driver) -> Iterator[Finding]:
    targets = all_targets()
    for target in targets:
        yield from port_findings(driver, target)
        if driver.is_rust:
            next_acls = target.next_acls()
            yield from stuck_findings(target)
            yield from session_findings(target, next_acls)
            yield from refusal_findings(target, next_acls)
        for acl in target.acls:
            yield from acl_findings(driver, target, acl)
        yield from target_findings(driver, target)
    yield from boot_findings(driver, targets)
    yield from limit_findings(driver, targets)
    yield from data_findings(driver, targets)
    yield from cluster_findings()


def doctor(_: argparse.Namespace) -> int:
    driver = machine.loaded_driver()
    if driver.is_rust:
        machine.rust_driver()
    else:
        print("The C driver is loaded. It does not tell of stuck LUNs and refused logins.")
    findings = dict.fromkeys(all_findings(driver))
    for backstore in clustered.backstores():
        name, role = clustered.resource_of(backstore), clustered.role_of(backstore)
        print(f"{name} belongs to the cluster, and this is its {role} node.")
    for finding in findings:
        print(f"{finding.problem}\n  fix: {finding.fix}")
    if not findings:
        print("Nothing is wrong.")
    return 1 if findings else 0
