# SPDX-License-Identifier: GPL-2.0
"""srptctl resize."""

import argparse
import os
import re
from contextlib import ExitStack
from pathlib import Path

import backstores
import clustered
import disks
import machine
import saved
from machine import FABRIC, Failure, read, warn
from values import listing, show_size

RESCAN = FABRIC / "discovery_auth/rescan_capacity"
# The protection information of a block that has not been written.
UNWRITTEN = b"\xff" * 8


def save_size(backstore: Path, size: int) -> None:
    config = saved.load()
    entry = saved.find_backstore(config, backstores.saved_name(backstore))
    if entry is None or entry.get("wwn") != backstores.serial_of(backstore):
        warn(f"{backstore.name} is not saved; run 'targetcli saveconfig'")
    elif "size" in entry:
        entry["size"] = size
        saved.store(config)


def extend_protection(file: Path, old_blocks: int, blocks: int) -> None:
    """Zeroes there would make each new block fail its check."""
    with open(f"{file}.protection", "r+b") as opened:
        opened.seek(old_blocks * len(UNWRITTEN))
        firsts = range(old_blocks, blocks, 1 << 17)
        opened.writelines(UNWRITTEN * min(firsts.step, blocks - first) for first in firsts)
        opened.flush()
        os.fsync(opened.fileno())


def grow_file(backstore: Path, file: Path, wanted: int | None) -> int:
    match = re.search(r"  Size: (\d+)  Mode: \S+ Async: \d$", read(backstore / "info"))
    if not match or not file.is_file():
        raise Failure(f"{file}, which {backstore.name} was made from, is not there")
    if disks.has_writer(file) is False:
        raise Failure(f"{file} is no longer the file that {backstore.name} has open")
    old, block = int(match[1]), int(read(backstore / "attrib/block_size"))
    size = wanted or max(old, disks.size_of(file) // block * block)
    if size < old:
        raise Failure(
            f"{backstore.name} has {show_size(old)}, and {show_size(size)} would shrink it"
        )
    if size > old and size % block:
        raise Failure(f"{size} bytes are not a multiple of the block size, {block}")

    is_protected, space = read(backstore / "attrib/pi_prot_type") != "0", os.statvfs(file)
    free, protection = space.f_bavail * space.f_frsize, (size - old) // block * len(UNWRITTEN)
    if is_protected and protection > free:
        raise Failure(f"the new blocks' protection takes {protection} bytes, and {free} are free")

    machine.ignore_signals()
    with ExitStack() as undo:
        if size > disks.size_of(file):
            undo.callback(os.truncate, file, disks.size_of(file))
            os.truncate(file, size)
            machine.sync(file)
        if is_protected:
            undo.callback(os.truncate, f"{file}.protection", os.path.getsize(f"{file}.protection"))
            extend_protection(file, old // block, size // block)
        # Saved first: after a crash, a host must find the blocks that it has written.
        save_size(backstore, size)
        undo.pop_all()
    (backstore / "control").write_text(f"fd_dev_size={size}")
    if size - old > free:
        warn(f"{file} is sparse, and its file system lacks the room to fill it")
    return size


def follow_device(backstore: Path, device: Path, wanted: int | None) -> int:
    """LIO asks the device for its size each time."""
    number = backstores.block_device_of(backstore)
    size = disks.size_of(device) if number is None else disks.size_of_device(number)
    if wanted and wanted != size:
        advice = "grow that first" if wanted > size else f"{show_size(wanted)} would shrink it"
        raise Failure(f"{backstore.name} has the size of {device}, {show_size(size)}; {advice}")
    save_size(backstore, size)
    return size


def resize(arguments: argparse.Namespace) -> None:
    machine.take_lock()
    backstore = backstores.find(arguments.backstore)
    if backstore is None:
        known = listing([it.name for it in backstores.all_backstores()], 8) or "none"
        raise Failure(f"'{arguments.backstore}' is no backstore; there are: {known}")
    clustered.refuse([backstore])
    plugin, disk = backstores.plugin_of(backstore), backstores.disk_of(backstore)
    if plugin not in ("fileio", "block") or disk is None:
        raise Failure(f"{backstore.name} is a {plugin} backstore; only fileio and block can grow")
    # A damaged file has to stop this before anything has changed.
    saved.load()
    is_device = plugin == "block" or disks.device_of(disk)
    size = (follow_device if is_device else grow_file)(backstore, disk, arguments.size)

    print(f"{backstore.name} has {show_size(size)}.")
    if RESCAN.exists():
        RESCAN.write_text("1")
    elif FABRIC.exists():
        warn("the driver that is loaded cannot tell its hosts; they have to rescan the LUN")
    if backstores.is_exported_elsewhere(backstore):
        warn("the hosts of other fabrics are not told; they have to rescan the LUN")
