#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Run a command while the machine's free memory consists of single pages."""

import argparse
import mmap
import socket
import subprocess
from pathlib import Path

LARGE_ORDER = 2


def free_pages(from_order: int) -> int:
    """In the zones that ordinary allocations use."""
    zones = (line.split()[3:] for line in Path("/proc/buddyinfo").read_text().splitlines())
    return sum(
        int(count) << order
        for zone, *counts in zones
        for order, count in enumerate(counts)
        if order >= from_order and zone != "DMA"
    )


def punch_holes(ramfs: Path) -> None:
    """Give all memory to two files in turn, and delete one. Compaction cannot move the other."""
    page = bytes(mmap.PAGESIZE)
    with (ramfs / "kept").open("wb", 0) as kept, (ramfs / "holes").open("wb", 0) as holes:
        while free_pages(0) > 8192:
            for _ in range(256):
                kept.write(page)
                holes.write(page)
    (ramfs / "holes").unlink()


def take_large_blocks() -> list[socket.socket]:
    """Socket buffers prefer large blocks, and so get those that are left."""
    sockets: list[socket.socket] = []
    while free_pages(LARGE_ORDER) > 64:
        if len(sockets) > 900:
            raise SystemExit("Large blocks of memory are still free.")
        sockets += socket.socketpair()
        sockets[-1].send(bytes(192 << 10), socket.MSG_DONTWAIT)
    return sockets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ramfs", type=Path, help="an empty ramfs")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    # Otherwise allocations could fall back to the DMA zone.
    Path("/proc/sys/vm/lowmem_reserve_ratio").write_text("1")
    Path("/proc/sys/vm/drop_caches").write_text("3")
    punch_holes(args.ramfs)
    sockets = take_large_blocks()
    subprocess.run(args.command, check=True)
    del sockets


if __name__ == "__main__":
    main()
