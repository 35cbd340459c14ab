#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: files.py write|check DIRECTORY LOG

"write" makes numbered files until it is killed, and adds a byte to LOG once each is synced. "check"
compares each file that LOG counts. LOG has to outlast a power cut.
"""

import hashlib
import itertools
import os
import sys
import time
from pathlib import Path


def contents(number: int) -> bytes:
    # From less than immediate data holds, to several RDMA READs.
    return hashlib.sha256(str(number).encode()).digest() * 128 * (1, 3, 24)[number % 3]


def write(directory: Path, log: Path) -> None:
    parent = os.open(directory, os.O_DIRECTORY)
    with log.open("ab", buffering=0) as synced:
        for number in itertools.count(log.stat().st_size):
            with (directory / str(number)).open("wb", buffering=0) as file:
                file.write(contents(number))
                os.fsync(file)
            os.fsync(parent)
            synced.write(b".")
            time.sleep(0.5)


def check(directory: Path, log: Path) -> None:
    count = log.stat().st_size
    lost = [it for it in range(count) if (directory / str(it)).read_bytes() != contents(it)]
    if lost or not count:
        sys.exit(f"of {count} files, these differ: {lost}")
    print(f"{count} files are as they were written")


{"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
