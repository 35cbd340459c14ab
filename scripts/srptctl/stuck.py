# SPDX-License-Identifier: GPL-2.0
"""Finds commands that do not end. A change of the driver would stop all LUNs until they do."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import backstores
import disks
from machine import DEBUGFS, read, records

# How long a command may take before its LUN counts as stuck.
PATIENCE_SECONDS = 5


def old_commands(seconds: float) -> set[str]:
    return {
        f"LUN {channel['oldest_lun']} of {channel['peer']} is stuck"
        for channel in records(DEBUGFS / "channels")
        if int(channel.get("oldest_ms", 0)) > 1000 * seconds and channel["oldest_stage"] != "limit"
    }


def waiting_threads() -> Iterator[tuple[str, str]]:
    """The C driver's that sleep in a backend, each with a text that changes when it has run."""
    for task in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            status = read(task / "status")
            stack = read(task / "stack") if "State:\tD" in status else ""
            if "[target_core_" in stack and "[ib_srpt]" in stack:
                switches = re.findall(r"ctxt_switches:\t(\d+)", status)
                yield "a command is stuck in its backstore", f"{task} {switches}"


def busy_disks(stores: set[Path]) -> Iterator[tuple[str, str]]:
    """Those that hold requests, each with a text that changes when one has ended."""
    for backstore in stores:
        device = backstores.block_device_of(backstore)
        # A disk that has been unplugged fails its requests.
        if device is None or not (directory := disks.sysfs_of(device)).exists():
            continue
        suspended, stat = directory / "dm/suspended", read(directory / "stat").split()
        if stat[8] != "0" or (suspended.exists() and read(suspended) == "1"):
            # The reads, writes, discards and flushes so far.
            yield f"the disk of {backstore.name} is stuck", str([stat[it] for it in (0, 4, 11, 15)])


def stuck_luns(stores: set[Path]) -> list[str]:
    """Waits for the commands that are in flight now. The C driver does not tell of them."""
    start, waits = time.monotonic(), None
    while True:
        waited = time.monotonic() - start
        if DEBUGFS.exists():
            stuck = old_commands(waited)
        else:
            now = {*waiting_threads(), *busy_disks(stores)}
            waits = now if waits is None else waits & now
            stuck = {text for text, _ in waits}
        if not stuck or waited > PATIENCE_SECONDS:
            return [f"{text}, and would hold up all LUNs" for text in sorted(stuck)]
        time.sleep(0.1)
