# SPDX-License-Identifier: GPL-2.0
"""srptctl restore."""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import compress
from pathlib import Path
from shlex import quote
from typing import Any

import limits
import machine
import reservations
import saved
from machine import Failure, run, warn
from saved import Config, rtslib
from targets import all_targets


def is_mounted(directory: Path) -> bool:
    """Waits for the file systems that fstab and mount units put on the way to `directory`."""
    if not Path("/run/systemd/system").exists():
        return True
    properties = "--service-type=oneshot", f"--property=RequiresMountsFor={quote(str(directory))}"
    try:
        run("timeout", "300", "systemd-run", "--collect", *properties, "true")
    except Failure as error:
        warn(f"waiting for {directory}: {error}")
        return False
    return True


def whole_backstores(backstores: list[Config]) -> list[Config]:
    """Leaves out each file that LIO would create, and so show as a blank disk under the old WWN."""
    files = {
        saved.path_of(it): Path(it.get("dev", ""))
        for it in backstores
        if it.get("plugin") == "fileio"
    }
    directories = list({file.parent for file in files.values()})
    with ThreadPoolExecutor(max_workers=64) as pool:
        mounted = set(compress(directories, pool.map(is_mounted, directories)))
    missing = {it for it, file in files.items() if file.parent not in mounted or not file.exists()}
    for path in sorted(missing):
        warn(f"{path} is left out: {files[path]} is missing, or its file system is not mounted")
    return [it for it in backstores if saved.path_of(it) not in missing]


def has_its_keys(backstore: Config) -> bool:
    file = reservations.file_of(backstore.get("wwn", ""))
    if is_cut_short := reservations.is_cut_short(file):
        warn(
            f"{saved.path_of(backstore)} is left out: its keys were lost while LIO wrote them; stop"
            f" the hosts that are fenced, and remove {file}"
        )
    return not is_cut_short


def add_luns(tpg: Any, entry: Config, backstores: set[str], offline: ExitStack) -> None:
    """The saved LUNs of `backstores`, and their mappings, where their numbers are free."""
    taken = {lun.lun for lun in tpg.luns}
    luns = {
        lun["index"]: lun
        for lun in entry["luns"]
        if lun["storage_object"] in backstores and lun["index"] not in taken
    }
    for lun in luns.values():
        rtslib.LUN.setup(tpg, lun, warn)
        # A reservation and write protection hold only once all mappings are there. A passed-through
        # LUN has no ALUA state.
        with suppress(OSError):
            state = Path(tpg.path, f"lun/lun_{lun['index']}/alua_tg_pt_offline")
            state.write_text("1")
            offline.callback(state.write_text, "0")
    mappings = {acl["node_wwn"]: acl["mapped_luns"] for acl in entry["node_acls"]}
    for acl in tpg.node_acls if luns else []:
        taken = {mapped.mapped_lun for mapped in acl.mapped_luns}
        for mapped in mappings.get(acl.node_wwn, []):
            if mapped["tpg_lun"] in luns and mapped["index"] not in taken:
                rtslib.MappedLUN.setup(tpg, acl, mapped, warn)


def keep_copies(config: Config) -> None:
    """targetcli saves only what is served, also when one just leaves it."""
    absent = saved.absent_backstores(config) + saved.absent_targets(config, all_targets())
    for entry in config["storage_objects"] + config["targets"]:
        copy = saved.UNSERVED / saved.copy_name(entry)
        if entry in absent:
            saved.UNSERVED.mkdir(exist_ok=True)
            machine.replace_file(copy, saved.FILE.read_text(), 0o600)
        else:
            copy.unlink(missing_ok=True)


def load_driver() -> None:
    """As rtslib would. If that fails, rtslib says so, and restores the other fabrics."""
    with suppress(Failure, OSError):
        if not machine.find_driver():
            run("modprobe", "ib_srpt")
        machine.FABRIC.mkdir(exist_ok=True)


@saved.rtslib_errors()
def restore_absent(only: str | None = None) -> None:
    """With `only`, just the backstore of that path in targetcli, and its LUNs."""
    root, config = saved.start_lio(), saved.load()
    # rtslib hands reservations back to LIO only with a backstore that it makes.
    if machine.UNFINISHED.exists() and any(root.storage_objects):
        raise Failure("a switch or a reload has not ended; run 'srptctl reload'")
    machine.UNFINISHED.unlink(missing_ok=True)
    reservations.make_directory()
    backstores = [it for it in saved.absent_backstores(config) if only in (None, saved.path_of(it))]
    # rtslib would give the first disk of a name the LUNs of all.
    counts = Counter(map(saved.path_of, backstores))
    for path in [path for path, count in counts.items() if count > 1]:
        warn(f"{path} is left out: {saved.FILE} has several disks of that name")
    backstores = whole_backstores([it for it in backstores if counts[saved.path_of(it)] == 1])
    backstores = list(filter(has_its_keys, backstores))
    if saved.tpgs(config):
        load_driver()
    limits.restore()
    tpgs = {(tpg.parent_target.wwn, tpg.tag): tpg for tpg in root.tpgs}
    present = {target.wwn for target in root.targets}
    absent = {
        "storage_objects": backstores,
        "fabric_modules": [] if present else config["fabric_modules"],
        "targets": [it for it in config["targets"] if it.get("wwn") not in present and not only],
    }
    for error in root.restore(absent):
        warn(error)
    with ExitStack() as offline:
        for target, entry in saved.tpgs(config, None):
            if tpg := tpgs.get((target.get("wwn"), entry.get("tag"))):
                add_luns(tpg, entry, set(map(saved.path_of, backstores)), offline)
    reservations.sync_reservations()
    # rtslib has taken `config` apart.
    keep_copies(saved.load())


def restore(_: argparse.Namespace) -> None:
    machine.take_lock(wait=True)
    restore_absent()
