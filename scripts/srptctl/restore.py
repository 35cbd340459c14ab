# SPDX-License-Identifier: GPL-2.0
"""srptctl restore."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import compress
from pathlib import Path
from shlex import quote
from typing import Any

import lio
import machine
from lio import Config, rtslib
from machine import Failure, run


def report(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def is_mounted(directory: Path) -> bool:
    """Waits for the file systems that fstab and mount units put on the way to `directory`."""
    if not Path("/run/systemd/system").exists():
        return True
    properties = "--service-type=oneshot", f"--property=RequiresMountsFor={quote(str(directory))}"
    try:
        run("timeout", "300", "systemd-run", "--collect", *properties, "true")
    except Failure as error:
        report(f"waiting for {directory}: {error}")
        return False
    return True


def whole_backstores(backstores: list[Config]) -> list[Config]:
    """Leaves out each file that LIO would create, and so show as a blank disk under the old WWN."""
    files = {
        lio.path_of(it): Path(it.get("dev", ""))
        for it in backstores
        if it.get("plugin") == "fileio"
    }
    directories = list({file.parent for file in files.values()})
    with ThreadPoolExecutor(max_workers=64) as pool:
        mounted = set(compress(directories, pool.map(is_mounted, directories)))
    missing = {it for it, file in files.items() if file.parent not in mounted or not file.exists()}
    for path in sorted(missing):
        report(f"{path} is left out: {files[path]} is missing, or its file system is not mounted")
    return [it for it in backstores if lio.path_of(it) not in missing]


def add_luns(tpg: Any, saved: Config, backstores: set[str], offline: ExitStack) -> None:
    """The saved LUNs of `backstores`, and their mappings, where their numbers are free."""
    taken = {lun.lun for lun in tpg.luns}
    luns = {
        lun["index"]: lun
        for lun in saved["luns"]
        if lun["storage_object"] in backstores and lun["index"] not in taken
    }
    for lun in luns.values():
        rtslib.LUN.setup(tpg, lun, report)
        # A reservation and write protection hold only once all mappings are there. A passed-through
        # LUN has no ALUA state.
        with suppress(OSError):
            state = Path(tpg.path, f"lun/lun_{lun['index']}/alua_tg_pt_offline")
            state.write_text("1")
            offline.callback(state.write_text, "0")
    mappings = {acl["node_wwn"]: acl["mapped_luns"] for acl in saved["node_acls"]}
    for acl in tpg.node_acls if luns else []:
        taken = {mapped.mapped_lun for mapped in acl.mapped_luns}
        for mapped in mappings.get(acl.node_wwn, []):
            if mapped["tpg_lun"] in luns and mapped["index"] not in taken:
                rtslib.MappedLUN.setup(tpg, acl, mapped, report)


@lio.rtslib_errors()
def restore(_: argparse.Namespace) -> None:
    machine.take_lock(wait=True)
    root, config = rtslib.RTSRoot(), lio.saved_config()
    # rtslib hands reservations back to LIO only with a backstore that it makes.
    if machine.UNFINISHED.exists() and any(root.storage_objects):
        raise Failure("a switch or a reload has not ended; run 'srptctl reload'")
    machine.UNFINISHED.unlink(missing_ok=True)
    backstores = whole_backstores(lio.absent_backstores(config))
    tpgs = {(tpg.parent_target.wwn, tpg.tag): tpg for tpg in root.tpgs}
    present = {target.wwn for target in root.targets}
    targets = config.get("targets", [])
    absent = {
        "storage_objects": backstores,
        "fabric_modules": [] if present else config.get("fabric_modules", []),
        "targets": [target for target in targets if target.get("wwn") not in present],
    }
    for error in root.restore(absent):
        report(error)
    with ExitStack() as offline:
        for target in targets:
            for saved in target["tpgs"] if target.get("wwn") in present else []:
                if tpg := tpgs.get((target["wwn"], saved["tag"])):
                    add_luns(tpg, saved, set(map(lio.path_of, backstores)), offline)
