#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Print what the target spends on a request by call path, from a .stacks file of count.c.

An instruction belongs to the innermost module on its stack, with what the core kernel does for
that. What an interrupt has interrupted does not count.
"""

import argparse
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

DRIVER, LIO, WAKE, HOPS, BACKEND = TARGET = "driver", "LIO", "wake", "hops", "backend"
# What rxe does when the target calls it, and all else.
VERBS, REST = "verbs", "rest"
OWNERS = {
    **dict.fromkeys(("ib_srpt", "ib_srpt_rs", "nvmet_rdma"), DRIVER),
    **dict.fromkeys(("target_core_mod", "nvmet"), LIO),
    **dict.fromkeys(("target_core_iblock", "target_core_file", "null_blk", "nvme"), BACKEND),
}
LIBRARIES = {"", "ib_core", "scsi_common", "nvme_core"}
# ib_core polls the completion queues of C and nvmet.
CORE_POLLING = "ib_cq_poll_work", "ib_cq_completion_workqueue"
INTERRUPTS = "handle_softirqs", "asm_sysvec_", "asm_common_interrupt", "__sysvec_"
WAKING = "queue_work_on", "wake_up_process", "__wake_up", "swake_up_one"
# What process_one_work() calls besides the work function.
BOOKKEEPING = "_raw_spin_", "pwq_", "preempt_", "__cond_resched", "strnlen", "sized_str", "__list_"
THUNKS = "__x86_", "srso_", "its_", "__SCT__", "retbleed_"


class Frame(NamedTuple):
    function: str
    module: str = ""


class Cost(NamedTuple):
    """That of one call path, without what its last function calls."""

    stack: list[Frame]
    thread: str
    instructions: float
    calls: float
    owner: str = REST


def owners_of(stack: list[Frame]) -> list[str]:
    """From the outermost on."""
    found: list[str] = []
    for function, module in stack:
        caller = found[-1] if found else None
        if function.startswith(INTERRUPTS):
            found = []
        elif function in CORE_POLLING:
            found.append(DRIVER)
        elif caller == DRIVER and function == "blk_finish_plug":
            found.append(BACKEND)
        elif caller in (DRIVER, LIO) and function in WAKING:
            found.append(WAKE)
        elif caller in (DRIVER, VERBS) and module == "rdma_rxe":
            found.append(VERBS)
        elif module not in LIBRARIES:
            found.append(OWNERS.get(module, REST))
    return found


def is_interrupt(stack: list[Frame]) -> bool:
    return any(frame.function.startswith(INTERRUPTS) for frame in stack)


def is_between_items(stack: list[Frame]) -> bool:
    names = [frame.function for frame in stack]
    if "worker_thread" not in names or is_interrupt(stack):
        return False
    inner = names[names.index("process_one_work") + 1 :] if "process_one_work" in names else []
    callee = next((name for name in inner if not name.startswith(THUNKS)), None)
    return callee is None or callee.startswith(BOOKKEEPING)


def attribute(costs: Iterable[Cost]) -> Iterator[Cost]:
    """A worker's time between items is the target's as far as its items are."""
    between = []
    working: defaultdict[str, float] = defaultdict(float)
    for_target: defaultdict[str, float] = defaultdict(float)
    for cost in costs:
        owners = owners_of(cost.stack)
        if not owners and is_between_items(cost.stack):
            between.append(cost)
            continue
        if not is_interrupt(cost.stack):
            working[cost.thread] += cost.instructions
            for_target[cost.thread] += cost.instructions * bool(owners and owners[0] in TARGET)
        yield cost._replace(owner=owners[-1] if owners else REST)
    for cost in between:
        share = for_target[cost.thread] / (working[cost.thread] or 1)
        for owner, part in (HOPS, share), (REST, 1 - share):
            yield Cost(cost.stack, cost.thread, cost.instructions * part, cost.calls * part, owner)


def read(path: Path) -> list[Cost]:
    """For one request."""
    requests, *lines = path.read_text().splitlines()
    rows = (line.split("\t") for line in lines)
    return list(
        attribute(
            Cost(
                [Frame(*frame.split(" ")) for frame in frames.split(";")],
                thread,
                int(instructions) / int(requests),
                int(calls) / int(requests),
            )
            for instructions, calls, thread, frames in rows
        )
    )


def instructions(costs: list[Cost], *owners: str) -> float:
    return sum(cost.instructions for cost in costs if cost.owner in owners)


def calls(costs: list[Cost], function: str, *owners: str) -> float:
    return sum(it.calls for it in costs if it.owner in owners and it.stack[-1].function == function)


def tree(costs: list[Cost], least: float) -> str:
    """The target's call paths, each with all that it calls within the target."""
    totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
    counts: Counter[tuple[str, ...]] = Counter()
    for cost in [cost for cost in costs if cost.owner in TARGET]:
        starts = (
            index
            for index, (function, module) in enumerate(cost.stack)
            if module in OWNERS or function in CORE_POLLING
        )
        frames = cost.stack[next(starts, 0) :]
        names = tuple(it.function for it in frames if not it.function.startswith(THUNKS))
        for depth in range(len(names)):
            totals[names[: depth + 1]] += cost.instructions
        if not frames[-1].function.startswith(THUNKS):
            counts[names] += round(cost.calls * 100)
    paths = [names for names in totals if totals[names] >= least]
    paths.sort(key=lambda it: [(-totals[it[: depth + 1]], it[depth]) for depth in range(len(it))])
    text = "".join(
        f"{totals[it]:8.0f} {counts[it] / 100:6.2f}{' ' * len(it)}{it[-1]}\n" for it in paths
    )
    return "    cost  calls\n" + subprocess.check_output(["c++filt", "-i"], input=text, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--least", type=float, default=25, help="instructions of a path (25)")
    arguments = parser.parse_args()
    print(tree(read(arguments.file), arguments.least), end="")


if __name__ == "__main__":
    main()
