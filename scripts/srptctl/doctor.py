# SPDX-License-Identifier: GPL-2.0
"""srptctl doctor."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

import lio
import machine
import names
from findings import Finding, acl_findings, is_unsavable, removal, target_findings
from machine import LISTENER, Driver, Record, read, records
from reservations import backstores_of
from targets import Target, all_targets

# As in the driver's log.
STUCK_MS = 30_000
RECENT_SECONDS = 3600
USUAL_PORT = 5555
RESTORING_UNITS = "rtslib-fb-targetctl.service", "target.service"


def option_line(option: str) -> str:
    # Of two lines for one option, the later counts.
    return f"echo 'options ib_srpt_rs {option}' >>/etc/modprobe.d/zz-srptctl.conf"


def absent_findings(targets: list[Target]) -> Iterator[Finding]:
    if machine.UNFINISHED.exists():
        yield Finding("A switch or a reload has not ended.", "srptctl reload")
        return
    config, present = lio.saved_config(), {f"ib.{target.number}" for target in targets}
    absent = [
        f"{lio.path_of(it)} ({it.get('dev', 'no file')})" for it in lio.absent_backstores(config)
    ]
    absent += [
        f"Target {target.get('wwn')}"
        for target in config.get("targets", [])
        if target.get("fabric") == "srpt" and target.get("wwn") not in present
    ]
    for name in absent:
        yield Finding(
            f"{name} is saved, but not served. Leaving targetcli would drop it from {lio.SAVED}.",
            "srptctl restore  # once its disk is there; if it is meant to go, leave targetcli",
        )


def cache_findings(driver: Driver, targets: list[Target]) -> Iterator[Finding]:
    for backstore in sorted(backstores_of(targets)):
        cache = backstore / "attrib/emulate_write_cache"
        if "Mode: Buffered-WCE" in read(backstore / "info") and read(cache) == "1":
            # LIO would refuse the FUA writes of a host that still believes in the cache.
            guard = f'[ "$(wc -c <{machine.DEBUGFS}/channels)" = 0 ]'
            fix = (
                f"{guard} && echo 0 >{quote(str(cache))} && sync  # once all hosts have logged out"
            )
            yield Finding(
                f"{backstore.name} is write-back: a power cut loses what hosts have not flushed.",
                fix if driver.is_rust else "srptctl switch rust  # and run doctor again",
            )


def boot_findings(driver: Driver, targets: list[Target]) -> Iterator[Finding]:
    options, port = machine.options_at_boot(), machine.listening_port(driver)
    if port and options.get("rdma_cm_port") != str(port):
        yield Finding(
            f"RDMA/CM port {port} would not survive a reboot.", option_line(f"rdma_cm_port={port}")
        )
    guid = driver.parameters["srpt_service_guid"]
    at_boot = options.get("srpt_service_guid", "").lower().removeprefix("0x").lstrip("0")
    candidates = [f"0x{at_boot:0>16}"] if at_boot else machine.node_guids()
    if int(guid, 16) and guid not in candidates:
        yield Finding(
            f"The service GUID {guid} in the login strings would not survive a reboot.",
            option_line(f"srpt_service_guid={guid}"),
        )

    absent = list(absent_findings(targets))
    yield from absent
    # Saving would drop what is absent.
    if not absent and not any(map(is_unsavable, targets)) and not lio.is_saved():
        yield Finding(f"There are changes that {lio.SAVED} lacks.", "targetcli saveconfig")
    for unit in RESTORING_UNITS:
        is_in_use = Path("/run/systemd/system").exists() and targets
        is_enabled = any(Path("/etc/systemd/system").glob(f"*.wants/{unit}"))
        if is_in_use and Path("/usr/lib/systemd/system", unit).exists() and not is_enabled:
            yield Finding("Nothing restores the targets at boot.", f"systemctl enable {unit}")


def port_findings(driver: Driver, target: Target) -> Iterator[Finding]:
    if not target.is_present:
        yield Finding(
            f"Target {target.title} waits for its adapter.",
            f"{removal(target.path)}  # if that is gone for good; 'rdma link' lists the others",
        )
    elif not target.is_enabled:
        yield Finding(f"{target.title} is disabled.", f"srptctl resume {quote(target.title)}")
    elif not target.is_infiniband and not machine.listening_port(driver):
        yield Finding(f"Nothing listens on {target.title}.", f"echo {USUAL_PORT} >{LISTENER}")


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
        backstores = target.backstores_of(channel["acl"])
        if int(channel["oldest_ms"]) < STUCK_MS or not backstores:
            continue
        lun, stage = int(channel["oldest_lun"]), channel["oldest_stage"]
        fix = f"echo {channel['id']} >{machine.DEBUGFS}/close  # makes the initiator start over"
        if stage not in ("fetch", "response"):
            fix = release_of(backstores.get(lun)) or f"{fix}; check the LUN's device too"
        name = f" ({backstores[lun].name})" if lun in backstores else ""
        yield Finding(
            f"LUN {lun}{name} of {channel['peer']} on {target.title} is stuck, in stage {stage}.",
            fix,
        )


def remedy(target: Target, refusal: Record) -> str | None:
    """None if the cause has been removed, or is a finding of its own."""
    match refusal["reason"]:
        case "no_acl":
            acls = {names.digits(acl.name) for acl in target.acls}
            if acls & {names.digits(refusal["initiator"]), names.digits(refusal["peer"])}:
                return None
            create = f"create ib.{refusal['initiator'][2:]}"
            return f"targetcli /srpt/ib.{target.number}/acls {create}  # if you know that host"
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


def refusal_findings(target: Target) -> Iterator[Finding]:
    age = target.port.get("last_refusal_s", "none")
    if age == "none" or int(age) > RECENT_SECONDS or not target.tpgs:
        return
    admitted = {(channel["initiator"], channel["peer"]) for channel in target.channels()}
    for refusal in records(target.tpgs[0] / "last_refusals"):
        initiator, peer = refusal["initiator"], refusal["peer"]
        if (initiator, peer) not in admitted and (fix := remedy(target, refusal)):
            who = f"{initiator} from {peer}"
            yield Finding(f"{target.title} has refused {who}: {refusal['reason']}.", fix)


def all_findings(driver: Driver) -> Iterator[Finding]:
    targets = all_targets()
    for target in targets:
        yield from port_findings(driver, target)
        yield from target_findings(target)
        for acl in target.acls:
            yield from acl_findings(driver, target, acl)
        if driver.is_rust:
            yield from stuck_findings(target)
            yield from refusal_findings(target)
    yield from cache_findings(driver, targets)
    yield from boot_findings(driver, targets)


def doctor(_: argparse.Namespace) -> int:
    driver = machine.loaded_driver()
    if driver.is_rust:
        machine.rust_driver()
    else:
        print("The C driver is loaded. It does not tell of stuck LUNs and refused logins.")
    findings = dict.fromkeys(all_findings(driver))
    for finding in findings:
        print(f"{finding.problem}\n  fix: {finding.fix}")
    if not findings:
        print("Nothing is wrong.")
    return 1 if findings else 0
