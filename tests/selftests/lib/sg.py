# SPDX-License-Identifier: GPL-2.0
"""SCSI commands to a /dev/sg node, for what sg3_utils cannot do: several at once."""

import ctypes
import os
import struct

HEADER = struct.Struct("iiBBHIPPPIIiPBBBBHHiII0P")
TO_DEVICE, FROM_DEVICE = -2, -3
QUEUE_AT_TAIL = 0x10
TIMEOUT_MS = 180_000


class Command:
    """One that sends the given bytes, or that receives the given number of them."""

    def __init__(self, cdb: bytes, data: bytes | int) -> None:
        self.cdb = ctypes.create_string_buffer(cdb, len(cdb))
        self.sense = ctypes.create_string_buffer(32)
        if isinstance(data, int):
            direction, self.data = FROM_DEVICE, ctypes.create_string_buffer(data)
        else:
            direction, self.data = TO_DEVICE, ctypes.create_string_buffer(data, len(data))
        sizes = (len(cdb), len(self.sense), 0, len(self.data))
        addresses = map(ctypes.addressof, (self.data, self.cdb, self.sense))
        self.header = HEADER.pack(
            ord("S"), direction, *sizes, *addresses, TIMEOUT_MS, QUEUE_AT_TAIL, *[0] * 11
        )

    def submit(self, device: int) -> None:
        """The command has to be kept until it is reaped."""
        os.write(device, self.header)


def reap(device: int) -> bool:
    """Waits for a command to end, and tells whether it succeeded."""
    *_, info = HEADER.unpack(os.read(device, HEADER.size))
    return not info & 1
