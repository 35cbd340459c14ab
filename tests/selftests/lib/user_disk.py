# SPDX-License-Identifier: GPL-2.0
"""A target_core_user handler that serves a file as a disk, until its backstore is removed.

Arguments: the name of the UIO device, the file, and a log. The log gets a line for each command:
its CDB and the length of its buffer, as in "28 00 00 00 00 00 00 00 08 00 /4096".

The vendor-specific command c0 returns as many bytes of the file as its last byte says, together
with CHECK CONDITION and ILI, as a tape does for a short record.
"""

import errno
import mmap
import os
import struct
import sys

BLOCK = 512
GOOD, CHECK_CONDITION = 0, 2

# The layout of <linux/target_core_user.h>, with offsets into the mailbox and into an entry.
RING, HEAD, TAIL = 4, 12, 64
USER_FLAGS, REQUEST, CDB_OFFSET, VECTORS, RESPONSE = 7, 8, 24, 48, 8
OP_MASK, OP_COMMAND = 7, 1
FLAG_READ_LENGTH = 2
VECTOR = struct.Struct("PN")

# By the top three bits of the opcode.
CDB_LENGTHS = (6, 10, 10, 12, 16, 12, 10, 10)
INQUIRY_DATA = b"\0\0\5\2\x1f\0\0\2" + b"SELFTEST" + b"USER DISK".ljust(16) + b"1   "


def fixed_sense(flags_and_key: int, code: int) -> bytes:
    return struct.pack(">BxB4xB4xB5x", 0x70, flags_and_key, 10, code)


INVALID_OPCODE = fixed_sense(0x05, 0x20)
OUT_OF_RANGE = fixed_sense(0x05, 0x21)
INVALID_FIELD = fixed_sense(0x05, 0x24)
SHORT_RECORD = fixed_sense(0x20, 0x00)


def execute(image: int, cdb: bytes, buffer: bytes) -> tuple[bytes, bytes]:
    """The data that a command returns, and its sense data."""
    blocks = os.fstat(image).st_size // BLOCK
    match cdb[0]:
        case 0x00 | 0x35:  # TEST UNIT READY, SYNCHRONIZE CACHE
            return b"", b""
        case 0x12:  # INQUIRY
            return (b"", INVALID_FIELD) if cdb[1] else (INQUIRY_DATA, b"")
        case 0x25:  # READ CAPACITY (10)
            return struct.pack(">II", blocks - 1, BLOCK), b""
        case 0x28 | 0x2A | 0x88 | 0x8A:  # READ and WRITE, (10) and (16)
            first, count = struct.unpack_from(">IxH" if len(cdb) == 10 else ">QI", cdb, 2)
            if first + count > blocks:
                return b"", OUT_OF_RANGE
            if count * BLOCK != len(buffer):
                return b"", INVALID_FIELD
            if cdb[0] in (0x28, 0x88):
                return os.pread(image, len(buffer), first * BLOCK), b""
            os.pwrite(image, buffer, first * BLOCK)
            return b"", b""
        case 0xC0:
            return os.pread(image, cdb[-1], 0), SHORT_RECORD
    return b"", INVALID_OPCODE


def serve_entry(memory: mmap.mmap, entry: int, image: int, log: int) -> None:
    (count,) = struct.unpack_from("I", memory, entry + REQUEST)
    (start,) = struct.unpack_from("Q", memory, entry + CDB_OFFSET)
    cdb = memory[start : start + CDB_LENGTHS[memory[start] >> 5]]
    vectors = [VECTOR.unpack_from(memory, entry + VECTORS + i * VECTOR.size) for i in range(count)]
    buffer = b"".join(memory[base : base + length] for base, length in vectors)
    os.write(log, f"{cdb.hex(' ')} /{len(buffer)}\n".encode())

    data, sense = execute(image, cdb, buffer)
    done = 0
    for base, length in vectors:
        part = data[done : done + length]
        memory[base : base + len(part)] = part
        done += len(part)
    memory[entry + USER_FLAGS] = FLAG_READ_LENGTH
    status = CHECK_CONDITION if sense else GOOD
    struct.pack_into("B3xI96s", memory, entry + RESPONSE, status, done, sense)


def serve(name: str, image: int, log: int) -> None:
    device = os.open(f"/dev/{name}", os.O_RDWR)
    with open(f"/sys/class/uio/{name}/maps/map0/size") as size:
        memory = mmap.mmap(device, int(size.read(), 16))
    # The kernel reads the tail at any time, so it has to be stored as one word.
    words = memoryview(memory).cast("I")
    ring, ring_size = struct.unpack_from("II", memory, RING)
    while True:
        while (tail := words[TAIL // 4]) != words[HEAD // 4]:
            length_and_op = words[(ring + tail) // 4]
            if length_and_op & OP_MASK == OP_COMMAND:
                serve_entry(memory, ring + tail, image, log)
            words[TAIL // 4] = (tail + (length_and_op & ~OP_MASK)) % ring_size
            os.write(device, bytes(4))
        os.read(device, 4)


def main(name: str, image: str, log: str) -> None:
    try:
        serve(name, os.open(image, os.O_RDWR), os.open(log, os.O_WRONLY | os.O_APPEND))
    except OSError as error:
        # What a UIO device says once it is gone.
        if error.errno not in (errno.EIO, errno.EINVAL):
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
