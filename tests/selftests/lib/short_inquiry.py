# SPDX-License-Identifier: GPL-2.0
"""Ask a disk for 96 bytes of INQUIRY data, with a patterned buffer of 64 KiB.

Prints each distinct outcome of twenty tries: the residual, and how many bytes past the
first 96 were changed. sg3_utils cannot do this, since it shows only what was "received".
"""

import ctypes
import fcntl
import mmap
import os
import struct
import sys

SG_IO = 0x2285
SG_DXFER_FROM_DEV = -3
SG_IO_HDR = struct.Struct("iiBBHIPPPIIiPBBBBHHiII0P")
WANTED = 96
SIZE = 65536
PATTERN = 0xEE


def inquire(disk: int) -> str:
    # Page-aligned, so that the kernel maps it for the target rather than copying it.
    data = mmap.mmap(-1, SIZE)
    data.write(bytes([PATTERN]) * SIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(data))
    cdb = ctypes.create_string_buffer(bytes([0x12, 0, 0, 0, WANTED, 0]), 6)
    request = (ord("S"), SG_DXFER_FROM_DEV, len(cdb), 0, 0, SIZE, address, ctypes.addressof(cdb))
    header = bytearray(SG_IO_HDR.pack(*request, 0, 180_000, *[0] * 12))
    fcntl.ioctl(disk, SG_IO, header)
    *_, residual, _duration, failed = SG_IO_HDR.unpack(header)
    changed = SIZE - WANTED - data[WANTED:].count(PATTERN)
    return f"failed={failed & 1} vendor={data[8:15]!r} residual={residual} changed={changed}"


if __name__ == "__main__":
    descriptor = os.open(sys.argv[1], os.O_RDONLY)
    print(*sorted({inquire(descriptor) for _ in range(20)}), sep="\n")
