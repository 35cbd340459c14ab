# SPDX-License-Identifier: GPL-2.0
"""The resource agent's changes to LIO.

The node with the disk has a backstore on it. The other has one with the same WWN and size, in
ALUA's state standby, so that hosts know its paths before they need them.
"""

import fcntl
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import backstores
import cluster_health as health
import cluster_keys
import clustered
import disks
import export
import layout
import lun_numbers
import lun_steps
import machine
import names
import ocf
import reservations
import saved
import targets
from clustered import ACTIVE, STANDBY
from drain import await_commands
from machine import Failure
from ocf import Lun, WrongNode, WrongParameter
from saved import Config
from targets import Target, all_targets
from unexport import mappings_of, withdraw
from values import listing, show_size

# What a standby backstore opens. Whatever becomes of its ALUA state, no write to it succeeds.
NO_DISK = Path("/dev/full")
# How long targetcli may hold up a change.
PATIENCE_SECONDS = 3
MAX_PORTS = 16


def take_lock() -> None:
    """A targetcli that someone has left open must not keep the cluster from moving a LUN."""
    machine.STATE.mkdir(mode=0o700, exist_ok=True)
    fcntl.flock(os.open(machine.STATE / "cluster.lock", os.O_CREAT, 0o600), fcntl.LOCK_EX)
    for _ in range(10 * PATIENCE_SECONDS):
        with suppress(Failure):
            machine.take_lock()
            return
        time.sleep(0.1)


def choose_targets(lun: Lun, config: Config) -> list[Target]:
    """In the order of the parameter."""
    known = targets.ports_in_sysfs()
    ports = [[port for port in known if targets.is_named(port, text)] for text in lun.ports]
    for text, found in zip(lun.ports, ports, strict=True):
        if not found:
            others = listing([port["port"] for port in known], MAX_PORTS) or "none"
            raise WrongNode(f"ports: '{text}' is no RDMA port here; there are: {others}")
        if len(found) > 1:
            raise WrongParameter(f"ports: '{text}' has several; write {found[0]['port']}")
    if len({found[0]["gid"] for found in ports}) < len(ports) or len(ports) > MAX_PORTS:
        raise WrongParameter(f"ports: name each once, and at most {MAX_PORTS}")
    return export.choose_targets(config, [found[0] for found in ports])


def check_free(lun: Lun, config: Config) -> None:
    """Hosts must not take it for another disk of this node, or the reverse."""
    own, served = clustered.backstores(lun.resource), all_targets()
    for other in backstores.all_backstores():
        if other not in own and backstores.serial_of(other) == lun.serial:
            raise WrongNode(f"serial: the backstore {other.name} has it too")
    numbers = lun_numbers.taken(config, [])
    for target in served:
        numbers |= {targets.index_of(path) for path, it in target.luns.items() if it not in own}
        for acl in target.acls:
            numbers |= {key for key, it in target.backstores_of(acl.name).items() if it not in own}
    if lun.number in numbers:
        raise WrongNode(f"lun: {lun.number} is another disk on this node")
    if lun.number in lun_numbers.retired(lun.serial):
        raise WrongNode(f"lun: {lun.number} was another disk; see {lun_numbers.RETIRED}")


def check_disk(lun: Lun, config: Config) -> None:
    cluster_keys.check_directory(lun)
    if not lun.path.exists():
        raise (WrongNode if lun.is_device else WrongParameter)(f"path: {lun.path} does not exist")
    device = disks.device_of(lun.path)
    if not (device if lun.is_device else lun.path.is_file()):
        raise WrongParameter(f"path: {lun.path} is neither a file nor a block device in /dev")
    actual = disks.size_of(lun.path)
    if actual < lun.size or (device and actual != lun.size):
        raise WrongParameter(f"size: {lun.path} has the size {show_size(actual)}")
    if device and disks.queue_attribute(device, "logical_block_size") != str(export.BLOCK):
        raise WrongParameter(f"path: the blocks of {lun.path} are not of 512 bytes; use a file")
    for other in backstores.serving(lun.path):
        raise WrongNode(f"path: the backstore {other.name} serves {lun.path} too")
    export.existing_backstore(config, lun.path, is_read_only=False)


def set_state(backstore: Path, state: str) -> None:
    for file in backstore.glob("alua/port_*/alua_access_state"):
        file.write_text(state)


def add_groups(backstore: Path, chosen: list[Target]) -> None:
    """A host knows an ALUA group by the disk and a number, so the nodes' numbers have to differ."""
    node = ocf.meta("on_node_uuid")
    first = MAX_PORTS * (int(node) % 4095 if node.isdecimal() else 0) + 1
    for number, target in enumerate(chosen, first):
        group = lun_steps.group_for(backstore, target)
        group.mkdir()
        (group / "tg_pt_gp_id").write_text(str(number))
        (group / "alua_access_type").write_text(lun_steps.IMPLICIT_ALUA)
    # Unlike standby, this refuses PERSISTENT RESERVE OUT too.
    set_state(backstore, health.UNAVAILABLE)


def add_backstore(lun: Lun, role: str, config: Config, undo: ExitStack) -> Path:
    link = clustered.link_for(lun.resource, role)
    link.parent.mkdir(parents=True)
    link.symlink_to(lun.path if role == ACTIVE else NO_DISK)
    backstore = export.new_backstore(config, link)
    layout.apply(export.backstore_steps(backstore, link, lun.size, lun.serial), undo)
    (backstore / "wwn/revision").write_text(clustered.REVISION)
    # A host reads a path's properties only once. A standby node cannot see whether a device discards.
    (backstore / "attrib/emulate_model_alias").write_text("1")
    (backstore / "attrib/emulate_tpu").write_text(str(int(not lun.is_device)))
    # On standby, a PREEMPT would succeed without fencing anyone.
    (backstore / "attrib/emulate_pr").write_text(str(int(role == ACTIVE)))
    return backstore


def add(lun: Lun, role: str, config: Config, keys: list[str]) -> Path:
    """No command gets in before all keys are in force."""
    chosen = choose_targets(lun, config)
    with ExitStack() as undo:
        backstore = add_backstore(lun, role, config, undo)
        undo.pop_all()
        undo.callback(remove, lun.resource)
        if role == ACTIVE:
            cluster_keys.hand_over(lun, backstore, keys)
        add_groups(backstore, chosen)
        plan = lun_steps.Plan(config, backstore, lun.serial, lun.hosts, False, lun.number)
        for _, steps in plan.changes(chosen):
            layout.apply(steps, ExitStack())
        if role == ACTIVE:
            cluster_keys.check_in_force(backstore, keys)
        set_state(backstore, health.OPTIMIZED if role == ACTIVE else health.STANDBY)
        undo.pop_all()
    return backstore


def drain(backstore: Path) -> None:
    """LIO would wait for a stuck command for ever, with configfs locked."""
    set_state(backstore, health.UNAVAILABLE)
    served = all_targets() if machine.DEBUGFS.exists() else []
    try:
        patience = ocf.stuck_after()
    except WrongParameter:
        patience = float("inf")
    for target in served:
        own = {(acl.name, str(index)) for _, acl, index in mappings_of(backstore, [target])}
        while await_commands(target, 1, own):
            health.check_not_stuck(backstore, [target], patience)


def remove(resource: str) -> None:
    """Returns once no write of the LUN can reach the disk. It needs no valid parameters.

    The targets and ACLs stay, and with them the hosts' sessions.
    """
    for backstore in clustered.backstores(resource):
        link, serial = clustered.link_of(backstore), backstores.serial_of(backstore)
        drain(backstore)
        if backstores.is_exported_elsewhere(backstore):
            raise Failure(f"another fabric exports {backstore.name} too")
        others = backstores.serving(link) if clustered.role_of(backstore) == ACTIVE else []
        for other in set(others) - {backstore}:
            raise Failure(f"the backstore {other.name} serves the disk too")
        withdraw(backstore)
        if reservations.file_of(serial).is_symlink():
            reservations.file_of(serial).unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(clustered.DIRECTORY / resource)


def start(lun: Lun) -> None:
    config = saved.load()
    with ExitStack() as undo:
        changes = export.Changes(False, undo)
        export.load_driver(changes)
        chosen = choose_targets(lun, config)
        check_free(lun, config)
        if any(map(names.needs_ip, lun.hosts)) or not all(it.is_infiniband for it in chosen):
            export.listen(changes, None)
        undo.pop_all()
    # So export leaves the number alone, also while the resource is stopped.
    lun_numbers.retire({lun.number}, lun.serial)
    backstore = demote(lun)
    export.check_sessions([it for it, _ in targets.luns_of(backstore, all_targets())], lun.hosts)


def promote(lun: Lun) -> Path:
    config = saved.load()
    if any(clustered.role_of(it) == ACTIVE for it in clustered.backstores(lun.resource)):
        remove(lun.resource)
    check_free(lun, config)
    check_disk(lun, config)
    keys = cluster_keys.stored(lun, [it.path.name for it in choose_targets(lun, config)])
    remove(lun.resource)
    return add(lun, ACTIVE, config, keys)


def demote(lun: Lun) -> Path:
    remove(lun.resource)
    return add(lun, STANDBY, saved.load(), [])
