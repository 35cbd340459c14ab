# SPDX-License-Identifier: GPL-2.0
"""srptctl repair: those of doctor's fixes that take more than a line of shell."""

import argparse
import copy
import re
from contextlib import ExitStack
from pathlib import Path

import backstores
import clustered
import disks
import layout
import machine
import names
import reservations
import saved
from findings import is_unsavable
from layout import Step
from machine import FABRIC, Failure, run
from restore import restore_absent
from saved import Config
from targets import all_targets
from unexport import mappings_of, users, withdraw
from values import listing

# The attributes that a backend takes from its device.
LIMITS = "unmap|max_|optimal_sectors|queue_depth"


def moved(steps: list[Step], old: Path, new: Path) -> list[Step]:
    def move(text: str) -> str:
        return f"{new}{text.removeprefix(str(old))}" if f"{text}/".startswith(f"{old}/") else text

    return [(kind, move(path), move(value)) for kind, path, value in steps]


def rename_saved(parts: tuple[str, ...], new: list[str]) -> None:
    config = saved.load()
    for target, tpg in saved.tpgs(config):
        if target["wwn"] != f"ib.{parts[0][2:]}":
            continue
        if len(parts) == 1:
            target["wwn"] = f"ib.{new[0][2:]}"
        elif acl := saved.find(tpg["node_acls"], "node_wwn", f"ib.{parts[-1][2:]}"):
            tpg["node_acls"].remove(acl)
            tpg["node_acls"] += [acl | {"node_wwn": f"ib.{name[2:]}"} for name in new]
    saved.store(config)


def rename(directory: Path, new: list[str]) -> None:
    """A target, a TPG or an ACL, with all that is in it. An ACL may become several."""
    target = next((it for it in all_targets() if directory in (it.path, *it.tpgs, *it.acls)), None)
    if target is None:
        raise Failure(f"{directory} is no target, TPG or ACL")
    is_acl = directory in target.acls
    if (
        not new
        or (len(new) > 1 and not is_acl)
        or any("/" in it or not it.strip(".") for it in new)
    ):
        raise Failure(f"give a new name for {directory.name}")
    for path in filter(Path.exists, map(directory.with_name, new)):
        raise Failure(f"{path} exists; move the LUNs of {directory.name} there with targetcli")
    used = target.backstores_of(directory.name) if is_acl else target.luns
    clustered.refuse(list(used.values()), "first put this node in standby")
    for backstore in filter(reservations.has_any, used.values()):
        raise Failure(f"the keys and the reservation on {backstore.name} would be lost")

    steps = [it for it in layout.steps_of(target.path) if Path(it[1]).is_relative_to(directory)]
    layout.remove({"": steps})
    try:
        with ExitStack() as undo:
            for name in new:
                layout.apply(
                    layout.in_order({"": moved(steps, directory, directory.with_name(name))}), undo
                )
            undo.pop_all()
    except OSError:
        layout.create({"": steps})
        raise
    rename_saved(directory.relative_to(FABRIC).parts, new)


def replace_backstore(text: str, write_through: bool) -> None:
    """Makes it anew under its WWN, from what its path means now."""
    backstore, targets = backstores.find(text), all_targets()
    disk = backstores.disk_of(backstore) if backstore else None
    if backstore is None or disk is None:
        raise Failure(f"'{text}' is no backstore on a file or a block device")
    clustered.refuse([backstore])
    if any(map(is_unsavable, targets)) or backstores.duplicates():
        raise Failure("targetcli could not restore the targets; first run doctor's other fixes")
    if hosts := users(list(mappings_of(backstore, targets))):
        raise Failure(f"{backstore.name} is in use by {listing(hosts)}; log those out first")
    if backstores.is_exported_elsewhere(backstore):
        raise Failure(f"another fabric exports {backstore.name} too; remove its LUN there first")
    for loss in reservations.losses({backstore}):
        raise Failure(loss)
    if write_through and (not disk.exists() or (disk.is_file() and not disks.has_writer(disk))):
        raise Failure(f"{backstore.name} serves an earlier {disk}; run 'srptctl doctor'")

    config, path = saved.load(), backstores.saved_name(backstore)
    saved.add_backstore(config, backstore, targets)
    entry = saved.find_backstore(config, path) or {}
    entry |= saved.dump_backstore(backstore)
    if write_through:
        path = make_write_through(config, entry)
    saved.store(config)
    withdraw(backstore)
    for mount in filter(disk.is_relative_to, disks.absent_mounts()):
        run("mount", str(mount))
    saved.start_lio().invalidate_caches()
    restore_absent(path)
    if backstores.find(path) is None:
        raise Failure(f"{path} is saved, but not served; mend the cause, and run 'srptctl restore'")


def make_write_through(config: Config, entry: Config) -> str:
    """Returns its path. iblock cannot hide a disk's cache, so fileio takes its place."""
    old = saved.path_of(entry)
    if entry["plugin"] == "block":
        if saved.find_backstore(config, f"/backstores/fileio/{entry['name']}"):
            raise Failure(f"a fileio backstore has the name {entry['name']} too")
        del entry["readonly"]
        if entry["attributes"].get("pi_prot_type"):
            raise Failure(f"fileio would not keep the protection information of {entry['name']}")
        entry["dev"] = str(disks.lasting_name(Path(entry["dev"])))
        disks.check_name(Path(entry["dev"]))
        entry["attributes"] = {
            key: value for key, value in entry["attributes"].items() if not re.search(LIMITS, key)
        }
    entry |= {"plugin": "fileio", "write_back": False, "aio": False}
    entry["attributes"] |= {"emulate_write_cache": 0}
    for lun in [lun for _, tpg in saved.tpgs(config) for lun in tpg["luns"]]:
        if lun["storage_object"] == old:
            lun["storage_object"] = saved.path_of(entry)
    return saved.path_of(entry)


def copy_luns(old: Config, new: Config, paths: set[str]) -> None:
    """Those of the backstores `paths` in a TPG, with their mappings, where the numbers are free."""
    taken = {lun["index"] for lun in new["luns"]}
    luns = [it for it in old["luns"] if it["storage_object"] in paths and it["index"] not in taken]
    new["luns"] += luns
    for acl in old["node_acls"]:
        if own := saved.find(new["node_acls"], "node_wwn", acl["node_wwn"]):
            for mapped in acl["mapped_luns"]:
                if saved.find(luns, "index", mapped["tpg_lun"]):
                    saved.put(own["mapped_luns"], "index", mapped)


def recover(name: str) -> None:
    """Puts a backstore or a target back in the saved configuration, and serves it."""
    old, config = saved.load(saved.UNSERVED / Path(name).name), saved.load()
    entries = [it for it in old["storage_objects"] + old["targets"] if saved.copy_name(it) == name]
    if not entries:
        raise Failure(f"{saved.UNSERVED} has no copy of '{name}'")
    entry, is_target = entries[0], "plugin" not in entries[0]
    if is_target:
        blank = copy.deepcopy(entry)
        for tpg in blank["tpgs"]:
            tpg["luns"] = []
            tpg["node_acls"] = [acl | {"mapped_luns": []} for acl in tpg["node_acls"]]
        saved.put(config["targets"], "wwn", blank)
    elif not saved.find_backstore(config, saved.path_of(entry)):
        config["storage_objects"].append(entry)

    # A name may have come to mean another disk.
    same = {(saved.path_of(it), it.get("wwn")) for it in config["storage_objects"]}
    wanted = old["storage_objects"] if is_target else [entry]
    paths = {saved.path_of(it) for it in wanted if (saved.path_of(it), it.get("wwn")) in same}
    tpgs = {(target["wwn"], tpg["tag"]): tpg for target, tpg in saved.tpgs(config, None)}
    for target, tpg in saved.tpgs(old, None):
        if (key := (target["wwn"], tpg["tag"])) in tpgs and (target is entry or not is_target):
            copy_luns(tpg, tpgs[key], paths)
    saved.store(config)
    restore_absent()


def repair(arguments: argparse.Namespace) -> None:
    machine.take_lock()
    machine.ignore_signals()
    first, *rest = arguments.names
    if arguments.fix == "rename":
        rename(Path(first), [f"0x{names.digits(it)}" if names.digits(it) else it for it in rest])
        return
    for name in arguments.names:
        if arguments.fix == "recover":
            recover(name)
        else:
            replace_backstore(name, arguments.fix == "write-through")
