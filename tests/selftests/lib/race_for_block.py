# SPDX-License-Identifier: GPL-2.0
"""Lets initiators race to replace block 0 with COMPARE AND WRITE.

Arguments: the number of rounds, and the LUNs, each as "BLOCK-SIZE:NODE,NODE..." with a /dev/sg
node for each racer. In a round all send the block's true contents and new ones of their own.
Just one may win, the others must get MISCOMPARE, and the block must then be the winner's.
"""

import os
import sys

from sg import Command, reap

READ = bytes.fromhex("28 00 00000000 00 0001 00")
COMPARE_AND_WRITE = bytes.fromhex("89 00 0000000000000000 00000001 00 00")
MISCOMPARE = 0x0E


def read_block(device: int, size: int) -> bytes:
    command = Command(READ, size)
    command.submit(device)
    if not reap(device):
        sys.exit(f"READ failed: {command.sense.raw.hex(' ')}")
    return command.data.raw


def race(devices: list[int], old: bytes) -> bytes:
    """The winner's block."""
    commands = [Command(COMPARE_AND_WRITE, old + os.urandom(len(old))) for _ in devices]
    for device, command in zip(devices, commands, strict=True):
        command.submit(device)
    winners = []
    for device, command in zip(devices, commands, strict=True):
        if reap(device):
            winners.append(command.data.raw[len(old) :])
        elif command.sense.raw[2] & 0x0F != MISCOMPARE:
            sys.exit(f"COMPARE AND WRITE failed: {command.sense.raw.hex(' ')}")
    if len(winners) != 1:
        sys.exit(f"{len(winners)} racers won")
    return winners[0]


def main(rounds: str, *luns: str) -> None:
    for lun in luns:
        size, _, nodes = lun.partition(":")
        devices = [os.open(node, os.O_RDWR) for node in nodes.split(",")]
        block = read_block(devices[0], int(size))
        for number in range(int(rounds)):
            # The first to send is likely to win, so they take turns. Each also has to win alone.
            devices.append(devices.pop(0))
            block = race(devices[:1] if number < len(devices) else devices, block)
            if read_block(devices[-1], len(block)) != block:
                sys.exit(f"{lun}: after round {number}, the block is not the winner's")


if __name__ == "__main__":
    main(*sys.argv[1:])
