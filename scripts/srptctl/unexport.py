# SPDX-License-Identifier: GPL-2.0
"""srptctl unexport."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import backstores
import clustered
import disks
import lun_numbers
import machine
import names
import reservations
import saved
from drain import await_commands
from machine import Failure
from saved import Config
from targets import Target, all_targets, luns_of
from values import listing

# How long a command may take before its LUN counts as stuck.
PATIENCE_SECONDS = 5


def mappings_of(backstore: Path, targets: list[Target]) -> Iterator[tuple[Target, Path, int]]:
    """Each ACL that has it, and under which number."""
    for target in targets:
        for acl in target.acls if backstore in target.luns.values() else []:
            for index, lun in target.mappings(acl).items():
                if target.backstores.get(lun) == backstore:
                    yield target, acl, index


def users(mappings: list[tuple[Target, Path, int]]) -> list[str]:
    """The target cannot tell whether a host that is logged in has mounted a LUN."""
    machine.rust_driver()
    acls = {(target.port["port"], acl.name) for target, acl, _ in mappings}
    channels = machine.records(machine.DEBUGFS / "channels")
    return sorted({row["peer"] for row in channels if (row["port"], row["acl"]) in acls})


def remove_with_link(directory: Path) -> None:
    for path in directory.iterdir():
        if path.is_symlink():
            path.unlink()
    directory.rmdir()


def withdraw(backstore: Path) -> None:
    """Takes it out of the fabric, and unless another has it, out of LIO."""
    targets = all_targets()
    for _, acl, index in list(mappings_of(backstore, targets)):
        remove_with_link(acl / f"lun_{index}")
    for _, lun in luns_of(backstore, targets):
        remove_with_link(lun)
    if not backstores.is_exported_elsewhere(backstore):
        disk, is_cached = backstores.disk_of(backstore), backstores.is_write_back(backstore)
        backstores.remove(backstore)
        if is_cached and disk and disk.exists():
            machine.sync(disk)


def may_go(acl: str, others: list[str]) -> bool:
    """An ACL without LUNs still keeps its hosts from those of a group."""
    if names.needs_ip(acl):
        return not any(names.covers(other, acl) for other in others)
    # The address of a host with this GID or port ID is not known.
    return acl == names.EVERYONE or not any(
        it == names.EVERYONE or names.needs_ip(it) for it in others
    )


def is_among(acl: str, hosts: list[str] | None) -> bool:
    """An ACL within a group may have taken the LUN over from that."""
    return not hosts or any(host == acl or names.covers(host, acl) for host in hosts)


def forget(config: Config, path: str, hosts: list[str] | None) -> set[int]:
    """Takes a backstore from `hosts` in `config`, or out of it. Returns the numbers it had."""
    numbers = set()
    for target, tpg in saved.tpgs(config):
        luns = {lun["index"] for lun in tpg["luns"] if lun["storage_object"] == path}
        emptied = []
        for acl in [it for it in tpg["node_acls"] if is_among(it["node_wwn"][3:], hosts)]:
            gone = {it["index"] for it in acl["mapped_luns"] if it["tpg_lun"] in luns}
            acl["mapped_luns"] = [it for it in acl["mapped_luns"] if it["index"] not in gone]
            emptied += [acl] if gone and not acl["mapped_luns"] else []
            numbers |= gone
        others = [it["node_wwn"][3:] for it in tpg["node_acls"] if it not in emptied]
        emptied = [acl for acl in emptied if may_go(acl["node_wwn"][3:], others)]
        tpg["node_acls"] = [acl for acl in tpg["node_acls"] if acl not in emptied]
        if not hosts:
            tpg["luns"] = [lun for lun in tpg["luns"] if lun["index"] not in luns]
        if luns and not any(it["luns"] or it["node_acls"] for it in target["tpgs"]):
            config["targets"] = [it for it in config["targets"] if it is not target]

    luns_left = [lun for _, tpg in saved.tpgs(config, None) for lun in tpg["luns"]]
    if not hosts and not saved.find(luns_left, "storage_object", path):
        stores = config["storage_objects"]
        config["storage_objects"] = [it for it in stores if saved.path_of(it) != path]
    return numbers


def remove_unused(acls: set[Path], touched: set[Path], config: Config) -> None:
    """Those of `acls` and of the targets `touched` that have nothing left, here or in `config`."""
    for target in [it for it in all_targets() if it.path in touched]:
        stored = [tpg for it, tpg in saved.tpgs(config) if it["wwn"] == f"ib.{target.number}"]
        kept = {acl["node_wwn"][3:] for tpg in stored for acl in tpg["node_acls"]}
        empty = [acl for acl in target.acls if acl in acls and not any(acl.glob("lun_*"))]
        others = [names.digits(acl.name) or "" for acl in target.acls if acl not in empty]
        for acl in empty:
            number = names.digits(acl.name) or ""
            if number not in kept and may_go(number, others):
                acl.rmdir()
        has_entries = any(target.path.glob("*/lun/*")) or any(target.path.glob("*/acls/*"))
        # Removing a TPG disables the port, which another target may have too.
        is_alone = "," not in target.port.get("targets", "")
        if not stored and not has_entries and is_alone:
            for directory in *target.tpgs, target.path:
                directory.rmdir()


def find_saved(config: Config, text: str) -> Config:
    for entry in saved.absent_backstores(config):
        is_its_disk = "dev" in entry and disks.is_same(Path(entry["dev"]), Path(text))
        if is_its_disk or text.strip() in (entry.get("name"), saved.path_of(entry)):
            return entry
    raise Failure(f"'{text}' is not exported")


def check_unused(backstore: Path, mappings: list[tuple[Target, Path, int]], force: bool) -> None:
    if not force and mappings:
        if hosts := users(mappings):
            raise Failure(
                f"{backstore.name} is in use by {listing(hosts)}; log out, or use --force"
            )
        if reservations.has_any(backstore):
            raise Failure(f"hosts have keys on {backstore.name}; release them, or use --force")
    # LIO would wait for a stuck command for ever, with configfs locked.
    for target in (
        {it.path: it for it, _, _ in mappings}.values() if machine.DEBUGFS.exists() else []
    ):
        own = {(acl.name, str(index)) for it, acl, index in mappings if it is target}
        if stuck := await_commands(target, PATIENCE_SECONDS, own):
            raise Failure(f"{stuck}; nothing was changed")


def unexport(arguments: argparse.Namespace) -> None:
    hosts = names.names_for(arguments.hosts) if arguments.hosts else None
    text = str(Path(arguments.path).expanduser())
    machine.take_lock()
    config, targets, backstore = saved.load(), all_targets(), backstores.find(text)
    mappings = list(mappings_of(backstore, targets)) if backstore else []
    mappings = [it for it in mappings if is_among(names.digits(it[1].name) or "", hosts)]
    if backstore:
        clustered.refuse([backstore])
        path, serial = backstores.saved_name(backstore), backstores.serial_of(backstore)
        for host in set(hosts or []) - {names.digits(acl.name) for _, acl, _ in mappings}:
            raise Failure(f"{backstore.name} is not exported to {names.describe(host)}")
        check_unused(backstore, mappings, arguments.force)
    else:
        entry = find_saved(config, text)
        path, serial = saved.path_of(entry), entry.get("wwn", "")
        (saved.UNSERVED / saved.copy_name(entry)).unlink(missing_ok=True)

    machine.ignore_signals()
    numbers = forget(config, path, hosts) | {index for _, _, index in mappings}
    lun_numbers.retire(numbers, serial)
    saved.store(config)
    touched = {target.path for target in targets if backstore in target.luns.values()}
    if backstore and not hosts:
        withdraw(backstore)
    for _, acl, index in mappings if hosts else []:
        remove_with_link(acl / f"lun_{index}")
    remove_unused({acl for _, acl, _ in mappings}, touched, config)
    whom = f" to {listing(list(map(names.describe, hosts)))}" if hosts else ""
    print(f"{path} is no longer exported{whom}. Its data is kept.")
