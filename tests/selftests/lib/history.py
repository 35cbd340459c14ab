# SPDX-License-Identifier: GPL-2.0
"""Keep rewriting a few blocks of each DISK, and check them against their history.

A block must hold its last acknowledged write, or a later one that failed and so may still be
outstanding. Runs until SIGTERM. Ends with status 1 at the first block that holds anything else.
"""

import argparse
import itertools
import mmap
import os
import signal
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

BLOCK = 4096
# A stale write shows until its block's next turn, and all blocks are read after each write.
BLOCKS = 4
PAUSE = 0.2
# The block's index, and the number of the write.
STAMP = struct.Struct("QQ")


def contents(index: int, number: int) -> bytes:
    return STAMP.pack(index, number) * (BLOCK // STAMP.size)


class Violation(Exception):
    pass


@dataclass
class History:
    """What one block may hold. Until a write is acknowledged, that is anything."""

    index: int
    acknowledged: int | None = None
    outstanding: list[int] = field(default_factory=list)

    def record(self, number: int, acknowledged: bool) -> None:
        if acknowledged:
            self.acknowledged, self.outstanding = number, []
        else:
            self.outstanding.append(number)

    def check(self, data: bytes) -> None:
        if self.acknowledged is None:
            return
        if any(data == contents(self.index, n) for n in (self.acknowledged, *self.outstanding)):
            return
        _, number = STAMP.unpack_from(data)
        found = f"write {number}" if data == contents(self.index, number) else "foreign data"
        raise Violation(
            f"block {self.index} holds {found}, but write {self.acknowledged} was acknowledged"
            f" (outstanding: {self.outstanding})"
        )


class Disk:
    def __init__(self, path: str, offset: int) -> None:
        self.path, self.offset = path, offset
        self.descriptor = os.open(path, os.O_RDWR | os.O_DIRECT)
        self.histories = [History(index) for index in range(BLOCKS)]
        # Direct I/O needs aligned memory.
        self.buffer = memoryview(mmap.mmap(-1, BLOCKS * BLOCK))
        self.checks = self.failures = 0

    def write(self, number: int) -> None:
        index, block = number % BLOCKS, self.buffer[:BLOCK]
        block[:] = contents(index, number)
        try:
            done = os.pwritev(self.descriptor, [block], self.offset + index * BLOCK) == BLOCK
        except OSError:
            done = False
        self.failures += not done
        self.histories[index].record(number, done)

    def check(self) -> bool:
        """Return whether the blocks could be read."""
        try:
            done = os.preadv(self.descriptor, [self.buffer], self.offset) == len(self.buffer)
        except OSError:
            done = False
        self.failures += not done
        if done:
            self.checks += 1
            for history in self.histories:
                history.check(bytes(self.buffer[history.index * BLOCK :][:BLOCK]))
        return done

    def run(self, stop: threading.Event) -> bool:
        """Return whether all was well. If not, stop the other disks too."""
        try:
            for number in itertools.count():
                self.write(number)
                self.check()
                if stop.wait(PAUSE):
                    break
            if not self.check():
                raise Violation("the last check could not read")
        except Violation as violation:
            print(f"{self.path}: {violation}", flush=True)
            return False
        finally:
            stop.set()
        print(f"{self.path}: {self.checks} checks, {self.failures} failed commands", flush=True)
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("offset", type=int, help="where the blocks begin, in bytes")
    parser.add_argument("disks", metavar="DISK", nargs="+")
    args = parser.parse_args()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    disks = [Disk(path, args.offset) for path in args.disks]
    with ThreadPoolExecutor(len(disks)) as pool:
        results = list(pool.map(lambda disk: disk.run(stop), disks))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
