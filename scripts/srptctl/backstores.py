# SPDX-License-Identifier: GPL-2.0
"""LIO's backstores in configfs, each known by its directory."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import disks
from machine import DEBUGFS, FABRIC, LIO, Failure, read
from targets import Target, linked
from values import listing

CORE = LIO / "core"
# Where targetcli's word differs from the HBA's.
PLUGINS = {"iblock": "block", "rd_mcp": "ramdisk"}


def all_backstores() -> list[Path]:
    return sorted(path.parent for path in CORE.glob("*_*/*/enable"))


def backstores_of(targets: list[Target]) -> set[Path]:
    return {backstore for target in targets for backstore in target.luns.values()}


def plugin_of(backstore: Path) -> str:
    kind = backstore.parent.name.rpartition("_")[0]
    return PLUGINS.get(kind, kind)


def saved_name(backstore: Path) -> str:
    """As targetcli and a saved LUN name it."""
    return f"/backstores/{plugin_of(backstore)}/{backstore.name}"


def duplicates() -> list[str]:
    """The names that several have, under HBAs that targetcli does not save."""
    counts = Counter(map(saved_name, all_backstores()))
    return [name for name, count in counts.items() if count > 1]


def serial_of(backstore: Path) -> str:
    return read(backstore / "wwn/vpd_unit_serial").partition(": ")[2]


def disk_of(backstore: Path) -> Path | None:
    """The file or the block device, if it has one."""
    info = read(backstore / "info")
    match = re.search(r"File: (/.*?)  Size:|UDEV PATH: (/.*?)  readonly:", info)
    return Path(match[1] or match[2]) if match else None


def block_device_of(backstore: Path) -> int | None:
    """The one that iblock has open, whatever its path means now."""
    match = re.search(r"Major: (\d+) Minor: (\d+)", read(backstore / "info"))
    return os.makedev(int(match[1]), int(match[2])) if match else None


def is_read_only(backstore: Path) -> bool:
    return "readonly: 1" in read(backstore / "info")


def is_write_back(backstore: Path) -> bool:
    """Whether a write without FUA gets GOOD while it is in a cache that a power cut empties."""
    if (device := block_device_of(backstore)) is not None:
        return not is_read_only(backstore) and disks.has_write_cache(device)
    is_cached = re.search("Mode: Buffered-WCE|Async: 1", read(backstore / "info")) is not None
    # The Rust driver flushes each write to a LUN that reports no cache.
    is_flushed = DEBUGFS.exists() and read(backstore / "attrib/emulate_write_cache") == "0"
    return is_cached and not is_flushed


def is_exported_elsewhere(backstore: Path) -> bool:
    fabrics = set(LIO.iterdir()) - {FABRIC, CORE}
    return any(linked(lun) == backstore for it in fabrics for lun in it.glob("*/*/lun/lun_*"))


def serving(disk: Path) -> list[Path]:
    """The backstores on a file or a device, under whichever of its names."""
    return [it for it in all_backstores() if (own := disk_of(it)) and disks.is_same(own, disk)]


def find(text: str) -> Path | None:
    """By its file or device, its name, or its path in targetcli."""
    found = serving(Path(text)) or [
        it
        for it in all_backstores()
        if text.strip().rstrip("/") in (it.name, saved_name(it), saved_name(it)[12:], str(it))
    ]
    if len(found) > 1:
        raise Failure(f"'{text}' means several backstores: {listing(list(map(str, found)))}")
    return found[0] if found else None


def remove(backstore: Path) -> None:
    """One that has no LUN. Its data stays."""
    for group in (backstore / "alua").iterdir():
        if group.name != "default_tg_pt_gp":
            group.rmdir()
    backstore.rmdir()
    with suppress(OSError):
        backstore.parent.rmdir()
