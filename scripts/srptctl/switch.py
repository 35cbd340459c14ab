# SPDX-License-Identifier: GPL-2.0
"""srptctl switch and reload."""

import argparse
import json
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import lio
import machine
import names
import reservations
from findings import is_unsavable
from machine import DEBUGFS, FABRIC, LISTENER, RUST_PARAMETER, STATE, Driver, Failure, read, run
from targets import Target, all_targets, ports_in_sysfs

C_PARAMETERS = "srp_max_req_size", "srpt_srq_size", "srpt_service_guid"
# The Rust driver's options, while the C driver is loaded.
KEPT_OPTIONS = STATE / "options.json"
# Targets that are taken down, and not back yet. The next change makes them again.
KEPT_TARGETS = STATE / "targets.json"


@dataclass
class Snapshot:
    """All that has to be the same under the next driver."""

    options: dict[str, str]
    has_default_guid: bool
    port: int
    targets: list[lio.Config]
    keys: reservations.Keys
    # Files that rtslib does not save, with their contents.
    files: dict[Path, str]


def module_of(kind: str) -> str | None:
    for module in "ib_srpt_rs", "ib_srpt":
        with suppress(Failure):
            is_rust = RUST_PARAMETER in run("modinfo", "--field=parm", module)
            if is_rust == (kind == "rust"):
                return module
    return None


def take_snapshot(driver: Driver, targets: list[Target]) -> Snapshot:
    options = json.loads(KEPT_OPTIONS.read_text()) if KEPT_OPTIONS.exists() else {}
    options |= driver.parameters
    # The listener is started through configfs, which both drivers have.
    options["rdma_cm_port"] = "0"

    files = {}
    for lun in [lun for target in targets for lun in target.luns]:
        if read(lun / "alua_tg_pt_gp") and read(lun / "alua_tg_pt_offline") == "1":
            files[lun / "alua_tg_pt_offline"] = "1"
    enabled = [tpg for target in targets for tpg in target.tpgs if read(tpg / "enable") == "1"]
    files |= {tpg / "rtpi": read(tpg / "rtpi") for tpg in enabled}

    configs = json.loads(KEPT_TARGETS.read_text()) if KEPT_TARGETS.exists() else []
    configs = list({config["wwn"]: config for config in configs + lio.dump_targets()}.values())
    return Snapshot(
        options,
        machine.node_guids()[:1] == [options["srpt_service_guid"]]
        and "srpt_service_guid" not in machine.options_at_boot(),
        machine.listening_port(driver),
        configs,
        reservations.Keys(reservations.backstores_of(targets)),
        files,
    )


def losses_under_c(driver: Driver, targets: list[Target]) -> Iterator[str]:
    for target in targets:
        if not target.is_present or not target.port["gid"].endswith(target.number):
            yield f"target ib.{target.number} would be gone under C: no port has that name now"
        for acl in target.acls:
            if names.is_for_rust_only(acl.name[2:], target.is_infiniband):
                yield f"the C driver would not match ACL {acl.name} of {target.title}"
    guid = driver.parameters["srpt_service_guid"]
    for channel in machine.records(DEBUGFS / "channels") if DEBUGFS.exists() else []:
        if channel["acl"] != channel["initiator"]:
            yield f"the C driver would not admit {channel['peer']} on {channel['port']}"
        if channel.get("service_guid", guid) != guid:
            yield f"the C driver would not answer to the service GUID that {channel['peer']} uses"


def take_down() -> None:
    if FABRIC.exists():
        for file in FABRIC.glob("*/*/enable"):
            file.write_text("0")
        lio.delete_targets()
        FABRIC.rmdir()
    for module in "ib_srpt_rs", "ib_srpt":
        if Path("/sys/module", module).exists():
            run("rmmod", module)


def load(kind: str, snapshot: Snapshot) -> None:
    module = module_of(kind)
    if module is None:
        raise Failure(f"this kernel has no {kind} driver")
    options = {
        name: value
        for name, value in snapshot.options.items()
        if kind == "rust" or name in C_PARAMETERS
    }
    # Left to its default, the Rust driver answers to the GUIDs of the other adapters too.
    if kind == "rust" and snapshot.has_default_guid:
        options["srpt_service_guid"] = "0"
    run("modprobe", "--ignore-install", module, *map("=".join, options.items()))
    if machine.loaded_driver().is_rust != (kind == "rust"):
        raise Failure(f"an alias in modprobe.d sends {module} to the other driver")


def bring_up(kind: str, snapshot: Snapshot) -> list[lio.Config]:
    """Returns the targets that this driver cannot have."""
    load(kind, snapshot)
    FABRIC.mkdir()
    if snapshot.port:
        LISTENER.write_text(str(snapshot.port))
    targets = snapshot.targets
    if kind == "c":
        gids = {port["gid"][2:] for port in ports_in_sysfs()}
        targets = [target for target in targets if target["wwn"][3:] in gids]
    tpgs = [(f"0x{target['wwn'][3:]}", tpg) for target in targets for tpg in target["tpgs"]]

    # No initiator gets in before all keys are back.
    snapshot.keys.restore(
        {(name, f"0x{acl['node_wwn'][3:]}") for name, tpg in tpgs for acl in tpg["node_acls"]}
    )
    lio.create_disabled(targets)
    for file, value in snapshot.files.items():
        if file.exists():
            file.write_text(value)
    for name, tpg in tpgs:
        (FABRIC / name / f"tpgt_{tpg['tag']}/enable").write_text(str(int(tpg["enable"])))
    return [target for target in snapshot.targets if target not in targets]


def replace(kinds: list[str], snapshot: Snapshot) -> None:
    """Serves with the first of the drivers that works."""
    KEPT_TARGETS.write_text(json.dumps(snapshot.targets))
    problem = None
    for kind in kinds:
        try:
            snapshot.keys.note_losses()
            take_down()
            left_out = bring_up(kind, snapshot)
        except (Failure, OSError) as error:
            problem = problem or error
            continue
        KEPT_TARGETS.write_text(json.dumps(left_out))
        for target in left_out:
            print(f"warning: {target['wwn']} is gone until 'srptctl switch rust'", file=sys.stderr)
        if problem:
            raise Failure(f"{problem}; rolled back, and the {kind} driver serves")
        return
    # Half a target would pass for the whole next time.
    with suppress(Failure, OSError):
        lio.delete_targets()
    raise Failure(f"{problem}; the rollback failed too: load a driver, and run 'srptctl reload'")


def change(driver: Driver, kind: str, force: bool) -> None:
    machine.take_lock()
    if not Path("/sys/module", driver.module, "initstate").exists():
        raise Failure("the driver is built into the kernel")
    if module_of(kind) is None:
        raise Failure(f"this kernel has no {kind} driver")
    targets = all_targets()
    if any(map(is_unsavable, targets)):
        raise Failure("targetcli could not make these targets again; run 'srptctl doctor'")

    snapshot = take_snapshot(driver, targets)
    losses = list(reservations.losses(reservations.backstores_of(targets)))
    if kind == "c" and driver.is_rust:
        losses += losses_under_c(driver, targets)
    for loss in dict.fromkeys(losses):
        print(f"warning: {loss}", file=sys.stderr)
    if losses and not force:
        raise Failure("nothing was changed; use --force to go on regardless")

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE:
        signal.signal(number, signal.SIG_IGN)
    if driver.is_rust:
        KEPT_OPTIONS.write_text(json.dumps(driver.parameters))
    start = time.monotonic()
    # After an upgrade the old Rust module is gone, and C is the only way back.
    replace([kind, "rust", "c"] if driver.is_rust else [kind, "c"], snapshot)
    if kind == "rust":
        KEPT_OPTIONS.unlink(missing_ok=True)
    print(f"The {kind} driver serves, after a pause of {time.monotonic() - start:.1f} s.")


def kind_of(driver: Driver) -> str:
    return "rust" if driver.is_rust else "c"


def switch(arguments: argparse.Namespace) -> None:
    driver = machine.loaded_driver()
    if kind_of(driver) == arguments.driver:
        print(f"The {arguments.driver} driver serves already.")
    else:
        change(driver, arguments.driver, arguments.force)


def reload(arguments: argparse.Namespace) -> None:
    driver = machine.loaded_driver()
    change(driver, kind_of(driver), arguments.force)
