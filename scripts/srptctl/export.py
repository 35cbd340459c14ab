# SPDX-License-Identifier: GPL-2.0
"""srptctl export."""

import argparse
import os
import re
import socket
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote

import backstores
import clustered
import disks
import layout
import limits
import lun_steps
import machine
import names
import reservations
import saved
import targets
from findings import is_unsavable
from layout import Step
from machine import FABRIC, LISTENER, OPTIONS_FILE, Failure, Record, read, run, warn
from saved import Config
from targets import Target, all_targets
from values import listing, show_size

BLOCK = 512
# FD_MAX_DEV_NAME, without its null byte.
MAX_PATH = 255


@dataclass
class Changes:
    """Makes changes that `undo` takes back, or in a dry run only lists them."""

    is_dry: bool
    undo: ExitStack
    lines: list[str] = field(default_factory=list)

    def call(self, text: str, change: Callable[[], object]) -> None:
        self.lines.append(text)
        if not self.is_dry:
            change()

    def apply(self, text: str, steps: list[Step]) -> None:
        if steps:
            self.call(text, lambda: layout.apply(steps, self.undo))


def check_disk(disk: Path, size: int | None) -> None:
    """All that can be said against it before anything is loaded."""
    text = str(disk)
    if "," in text or not text.isprintable() or text != text.strip() or "  " in text:
        raise Failure(f"LIO cannot take {text!r}: it has a comma, or blanks that would get lost")
    if len(text.encode()) > MAX_PATH:
        raise Failure(f"LIO takes paths of at most {MAX_PATH} bytes")
    if mount := next(filter(disk.is_relative_to, disks.absent_mounts()), None):
        raise Failure(f"{disk} belongs on {mount}, which is in fstab but is not mounted")
    if not disk.exists():
        if size is None:
            raise Failure(f"{disk} does not exist; give --size to create it")
        if not disk.parent.is_dir() or (disk.is_relative_to("/dev") and disk.parts[2] != "shm"):
            raise Failure(f"{disk.parent} is not a directory that {disk.name} could be made in")
        if size % BLOCK:
            raise Failure(f"the size must be a multiple of {BLOCK} bytes")
    elif not (disk.is_file() or disk.is_block_device()):
        raise Failure(f"{disk} is neither a file nor a block device")
    elif size not in (None, actual := disks.size_of(disk)):
        raise Failure(f"{disk} has the size {show_size(actual)}, and is never resized by export")
    elif actual < BLOCK:
        raise Failure(f"{disk} is empty")


def existing_backstore(config: Config, disk: Path, is_read_only: bool) -> Path | None:
    """The disk's backstore, if it can be used. Without one, the disk has to be free."""
    for entry in saved.absent_backstores(config):
        if "dev" in entry and disks.is_same(Path(entry["dev"]), disk):
            raise Failure(f"{disk} is saved, but not served; run 'srptctl restore', or unexport it")
    found = [it for it in backstores.serving(disk) if read(it / "enable") == "1"]
    clustered.refuse(found)
    if len(found) > 1:
        raise Failure(f"{disk} has several backstores: {listing([it.name for it in found])}")
    if found and (not disk.exists() or (disk.is_file() and disks.has_writer(disk) is False)):
        raise Failure(f"backstore {found[0].name} serves an earlier {disk}; run 'srptctl doctor'")
    if found and backstores.is_write_back(found[0]) and not is_read_only:
        raise Failure(f"{disk} has the write-back backstore {found[0].name}; run 'srptctl doctor'")
    if not found and disk.exists():
        others = filter(None, map(backstores.disk_of, backstores.all_backstores()))
        if disks.is_in_use(disk) or any(disks.overlap(disk, other) for other in others):
            raise Failure(f"{disk} is mounted or in use")
        disks.check_name(disk)
    device = disks.device_of(disk)
    is_fixed = backstores.is_read_only(found[0]) if found else device and disks.is_read_only(device)
    if is_fixed and not is_read_only:
        raise Failure(f"{disk} cannot be written; give --read-only")
    return found[0] if found else None


def choose_ports(wanted: list[str] | None) -> list[Record]:
    ports = [port for port in targets.ports_in_sysfs() if int(port["gid"], 16)]
    known = listing([port["port"] for port in ports], 16) or "none"
    wanted = [text for argument in wanted or [] for text in argument.split(",")]
    for text in wanted:
        if not any(targets.is_named(port, text) for port in ports):
            raise Failure(f"'{text}' is no RDMA port; there are: {known}")
    chosen = [
        port
        for port in ports
        if any(targets.is_named(port, text) for text in wanted)
        or (not wanted and targets.has_link(port["port"]))
    ]
    if not chosen:
        raise Failure(f"no RDMA port is active; there are: {known}")
    # The ports of a bond can have one GID, which names the first of them.
    return list({port["gid"]: port for port in reversed(chosen)}.values())[::-1]


def choose_targets(config: Config, ports: list[Record]) -> list[Target]:
    """One for each port, which need not exist yet."""
    served, chosen = all_targets(), []
    absent = {entry["wwn"] for entry in saved.absent_targets(config, served)}
    for port in ports:
        number = port["gid"][2:]
        own = [target for target in served if target.port["gid"] == port["gid"]]
        if any(is_unsavable(it) or it.number != number for it in own):
            raise Failure(
                f"targetcli cannot keep the target of {port['port']}; run 'srptctl doctor'"
            )
        if f"ib.{number}" in absent:
            raise Failure(
                f"the target of {port['port']} is saved, but not served; run 'srptctl restore'"
            )
        chosen.append(own[0] if own else Target(FABRIC / port["gid"], number, port))
    return chosen


def load_driver(changes: Changes) -> None:
    if machine.UNFINISHED.exists():
        raise Failure("a switch or a reload has not ended; run 'srptctl reload'")
    if not machine.find_driver():
        changes.call("load the driver", machine.load_rust_driver)
    if machine.find_driver():
        machine.rust_driver()
    if not changes.is_dry:
        saved.start_lio()
        reservations.make_directory()
        if not FABRIC.exists():
            FABRIC.mkdir()
            limits.restore()


def listen(changes: Changes, wanted: int | None) -> None:
    """Now, and after a reboot."""
    driver, at_boot = machine.find_driver(), machine.options_at_boot().get("rdma_cm_port", "")
    current = machine.listening_port(driver) if driver else 0
    if wanted and current not in (0, wanted):
        raise Failure(f"the target listens on RDMA/CM port {current}, which its hosts rely on")
    port = current or wanted or (int(at_boot) if at_boot.isdecimal() else 0) or machine.USUAL_PORT

    def start() -> None:
        try:
            LISTENER.write_text(str(port))
        except OSError as error:
            raise Failure(f"RDMA/CM port {port}: {error.strerror}; give --cm-port") from None
        changes.undo.callback(LISTENER.write_text, "0")

    def keep() -> None:
        old = OPTIONS_FILE.read_text() if OPTIONS_FILE.exists() else ""
        lines = [*old.splitlines(), f"options ib_srpt_rs rdma_cm_port={port}", ""]
        OPTIONS_FILE.parent.mkdir(exist_ok=True)
        machine.replace_file(OPTIONS_FILE, "\n".join(lines))
        changes.undo.callback(
            lambda: OPTIONS_FILE.write_text(old) if old else OPTIONS_FILE.unlink()
        )

    if not current:
        changes.call(f"listen on RDMA/CM port {port}", start)
    if at_boot != str(port):
        changes.call(f"keep that port in {OPTIONS_FILE}", keep)


def create_file(file: Path, size: int, undo: ExitStack) -> None:
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as created:
        undo.callback(file.unlink)
        try:
            created.truncate(size)
        except OSError as error:
            raise Failure(
                f"{file} cannot have the size {show_size(size)}: {error.strerror}"
            ) from None
    machine.sync(file)
    machine.sync(file.parent)


def new_backstore(config: Config, disk: Path) -> Path:
    """Its directory, under an HBA of its own as in targetcli."""
    stem = disk.resolve().stem if disk.parent.name == "by-id" else disk.stem
    # The name is also the disk's model, which has 15 characters.
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")[:15] or "disk"
    taken = {it.name for it in backstores.all_backstores()}
    taken |= {entry.get("name") for entry in config["storage_objects"]}
    candidates = [stem, *(f"{stem[:10]}-{number}" for number in range(2, len(taken) + 2))]
    name = next(it for it in candidates if it not in taken)
    hbas = {it.name.rpartition("_")[2] for it in backstores.CORE.glob("*_*")}
    index = next(it for it in range(len(hbas) + 1) if str(it) not in hbas)
    # iblock passes a disk's cache on to the hosts, and fileio syncs each write.
    device = disks.device_of(disk)
    is_direct = device and (disks.is_read_only(device) or not disks.has_write_cache(device))
    return backstores.CORE / f"{'iblock' if is_direct else 'fileio'}_{index}" / name


def backstore_steps(backstore: Path, disk: Path, size: int, serial: str) -> list[Step]:
    device = disks.device_of(disk)
    if device and backstores.plugin_of(backstore) == "block":
        control = f"udev_path={disk},readonly={int(disks.is_read_only(device))}"
    else:
        control = f"fd_dev_name={disk}" + ("" if device else f",fd_dev_size={size}")
    return [
        ("mkdir", str(backstore.parent), ""),
        ("mkdir", str(backstore), ""),
        ("control", f"{backstore}/control", control),
        ("control", f"{backstore}/udev_path", str(disk)),
        ("control", f"{backstore}/wwn/vpd_unit_serial", serial),
        ("control", f"{backstore}/enable", "1"),
    ]


def set_attributes(backstore: Path, disk: Path) -> None:
    (backstore / "attrib/emulate_model_alias").write_text("1")
    if not backstores.is_read_only(backstore) and disks.can_discard(disk):
        (backstore / "attrib/emulate_tpu").write_text("1")


def add_backstore(
    changes: Changes, config: Config, disk: Path, size: int | None, serial: str
) -> Path:
    # What a run that was killed has left.
    for unfinished in [] if changes.is_dry else backstores.serving(disk):
        backstores.remove(unfinished)
    size = size or disks.size_of(disk)
    if not disk.exists():
        text = f"create {disk}, a sparse file of {show_size(size)}"
        changes.call(text, lambda: create_file(disk, size, changes.undo))
    backstore = new_backstore(config, disk)
    text = f"make the write-through backstore {backstores.saved_name(backstore)} on {disk}"
    changes.apply(text, backstore_steps(backstore, disk, size, serial))
    return backstore


def is_named(channel: Record, hosts: list[str]) -> bool:
    guid = channel["initiator"][18:]
    own = (
        names.digits(channel["peer"]),
        channel["initiator"][2:],
        int(guid, 16) and names.LINK_LOCAL + guid,
    )
    return any(name in hosts for name in own)


def check_sessions(chosen: list[Target], hosts: list[str]) -> None:
    """The driver says which ACL each host that is logged in would get now."""
    for target in chosen:
        now = target.next_acls()
        for channel in target.channels():
            peer, old = channel["peer"], channel["acl"]
            new = now.get((channel["initiator"], peer), old)
            advice = f"{peer} logs in under the ACL {names.describe(old)}; name that instead"
            if is_named(channel, hosts) and new[2:] not in hosts:
                raise Failure(advice)
            if new != old and new[2:] in hosts:
                if not target.backstores_of(old).items() <= target.backstores_of(new).items():
                    raise Failure(advice)
                warn(f"{peer} gets the LUN once it has logged in again; run 'srptctl doctor'")


def serve(changes: Changes, disk: Path, arguments: argparse.Namespace) -> None:
    hosts, ports = names.names_for(arguments.to), choose_ports(arguments.port)
    check_disk(disk, arguments.size)
    config = saved.load()
    backstore = existing_backstore(config, disk, arguments.read_only)
    load_driver(changes)
    chosen = choose_targets(config, ports)

    has_ip = any(map(names.needs_ip, hosts))
    if arguments.cm_port or has_ip or not all(target.is_infiniband for target in chosen):
        listen(changes, arguments.cm_port)
    serial = backstores.serial_of(backstore) if backstore else str(uuid.uuid4())
    backstore = backstore or add_backstore(changes, config, disk, arguments.size, serial)
    is_new = not saved.find_backstore(config, backstores.saved_name(backstore))
    if not changes.is_dry and is_new and "DEACTIVATED" in read(backstore / "info"):
        set_attributes(backstore, disk)
    plan = lun_steps.Plan(config, backstore, serial, hosts, arguments.read_only)
    planned = plan.changes(chosen)
    if plan.groups and not changes.is_dry:
        machine.replace_file(lun_steps.UNFINISHED_ACLS, "\n".join(map(str, plan.groups)))
        changes.undo.callback(lun_steps.UNFINISHED_ACLS.unlink)
    for text, steps in planned:
        changes.apply(text, steps)

    if changes.is_dry:
        changes.lines += [f"save that in {saved.FILE}"] if changes.lines else []
        return
    numbers = {target.number for target in chosen}
    chosen = [target for target in all_targets() if target.number in numbers]
    check_sessions(chosen, hosts)
    reservations.make_files([backstore])
    for unit in machine.disabled_restoring_units():
        changes.lines.append(f"enable {unit}")
        run("systemctl", "enable", unit)
    for needed in [backstore, *plan.copied]:
        saved.add_backstore(config, needed, chosen)
    plan.copy_saved_mappings()
    if saved.store(config):
        changes.lines.append(f"save that in {saved.FILE}")
    if plan.groups:
        lun_steps.UNFINISHED_ACLS.unlink()


def export(arguments: argparse.Namespace) -> None:
    disk = disks.lasting_name(Path(arguments.path).expanduser())
    if not arguments.dry_run:
        machine.take_lock()
        machine.ignore_signals()
    with ExitStack() as undo:
        changes = Changes(arguments.dry_run, undo)
        serve(changes, disk, arguments)
        undo.pop_all()

    if not changes.lines:
        print(f"{disk} is exported so already.")
    for line in changes.lines:
        print(f"{'would' if changes.is_dry else 'done:'} {line}")
    if not changes.is_dry:
        program = quote(os.path.abspath(sys.argv[0]))
        print("\nOn each host, run:")
        print(f"  ssh {quote(socket.gethostname())} {quote(program)} host-setup | sudo sh")
