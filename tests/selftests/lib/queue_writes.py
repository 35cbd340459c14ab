# SPDX-License-Identifier: GPL-2.0
"""Sends up to 16 commands with data, each without waiting for the one before.

Arguments: a /dev/sg node, and the commands, each as "CDB/LENGTH".
"""

import os
import sys

from sg import Command, reap


def main(node: str, *descriptions: str) -> None:
    device = os.open(node, os.O_RDWR)
    parts = (description.split("/") for description in descriptions)
    commands = [Command(bytes.fromhex(cdb), bytes(int(length))) for cdb, length in parts]
    # Otherwise, on one CPU, each command could be served before the next is sent.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    for command in commands:
        command.submit(device)
    if failed := sum(not reap(device) for _ in commands):
        sys.exit(f"{failed} commands failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
