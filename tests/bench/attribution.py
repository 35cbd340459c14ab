#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Say which samples of a "perf record -a -g" are fabric cost, and in which functions.

Fabric cost is the target driver, the LIO core, all that they call in the core kernel
and in ib_core, and the work-queue hops between them. The rules are the same for both
drivers.
"""

import argparse
import bisect
import itertools
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

DRIVER, LIO, HOPS = FABRIC = ("driver", "LIO core", "work queues")
BACKEND = "backend"
TARGET = (*FABRIC, BACKEND)
REST = "the rest"

OWNERS = {
    "ib_srpt": DRIVER,
    "ib_srpt_rs": DRIVER,
    "nvmet_rdma": DRIVER,
    "target_core_mod": LIO,
    "nvmet": LIO,
    "target_core_iblock": BACKEND,
    "null_blk": BACKEND,
    "nvme": BACKEND,
    "rdma_rxe": "rxe",
}
# These work for whoever calls them. The core kernel has no name.
LIBRARIES = {"", "ib_core", "scsi_common", "nvme_core"}
# ib_core polls for the C driver, while the Rust one polls by itself. ib_srp polls in
# a softirq, so it never gets here.
POLLING = "ib_cq_poll_work"
# The block layer works for the backend, also when it is the Rust driver that unplugs.
UNPLUG = "blk_finish_plug"
# What lies beyond one of these was only interrupted.
INTERRUPTS = ("handle_softirqs", "asm_sysvec_", "asm_common_interrupt")
# What process_one_work() calls besides the work function.
BOOKKEEPING = ("_raw_spin_", "pwq_", "preempt_", "__cond_resched", "__x86_", "srso_")


class Frame(NamedTuple):
    function: str
    module: str = ""


class Sample(NamedTuple):
    thread: int
    stack: Sequence[Frame]  # Innermost first.


class Charge(NamedTuple):
    """Who pays for a sample, in which of its functions, and where the CPU was."""

    owner: str
    function: str
    leaf: str


def owners(stack: Sequence[Frame]) -> Iterator[tuple[str, str]]:
    """Yield the owner and function of each frame that has an owner, innermost first."""
    for frame, caller in itertools.pairwise([*stack, Frame("")]):
        if frame.function.startswith(INTERRUPTS):
            return
        if frame.function == POLLING:
            yield DRIVER, frame.function
        elif frame.function == UNPLUG and OWNERS.get(caller.module) == DRIVER:
            yield BACKEND, frame.function
        elif frame.module not in LIBRARIES:
            yield OWNERS.get(frame.module, REST), frame.function


def is_in_worker(stack: Sequence[Frame]) -> bool:
    names = [frame.function for frame in stack]
    return "worker_thread" in names and not any(n.startswith(INTERRUPTS) for n in names)


def is_in_work_item(stack: Sequence[Frame]) -> bool:
    return any(
        frame.function == "process_one_work" and not inner.function.startswith(BOOKKEEPING)
        for inner, frame in itertools.pairwise(stack)
    )


def attribute(samples: Iterable[Sample]) -> dict[Charge, float]:
    """Give each sample to its innermost owner.

    A worker also spends time on being scheduled and on taking up work items. The fabric
    pays the share of that which its own items have of that worker's time.
    """
    charges: Counter[Charge] = Counter()
    between: Counter[tuple[int, str]] = Counter()
    working: Counter[int] = Counter()
    for_fabric: Counter[int] = Counter()

    for thread, stack in samples:
        leaf = stack[0].function
        found = list(owners(stack))
        if is_in_worker(stack):
            if not found and not is_in_work_item(stack):
                between[thread, leaf] += 1
                continue
            working[thread] += 1
            for_fabric[thread] += bool(found) and found[-1][0] in FABRIC
        charges[Charge(*(found[0] if found else (REST, "")), leaf)] += 1

    result = {charge: float(count) for charge, count in charges.items()}
    for (thread, leaf), count in between.items():
        share = for_fabric[thread] / max(working[thread], 1)
        for owner, part in (HOPS, share), (REST, 1 - share):
            charge = Charge(owner, "worker_thread", leaf)
            result[charge] = result.get(charge, 0) + count * part
    return result


def steady_state(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Cut off what came before and after the workload, with 1 % of it at each end."""
    busy = [
        index
        for index, sample in enumerate(samples)
        if any(owner == LIO for owner, _ in owners(sample.stack))
    ]
    if len(busy) < 100:
        raise SystemExit("The profile has hardly any samples in LIO.")
    margin = len(busy) // 100
    return samples[busy[margin] : busy[-margin]]


def output_of(command: Sequence[str | Path], text: str = "") -> str:
    return subprocess.check_output(command, input=text, text=True)


def read_samples(data: Path, kallsyms: Path) -> list[Sample]:
    """Read perf's file. Its own symbol lookup would need the recording kernel."""
    symbols = sorted(line.split() for line in kallsyms.read_text().splitlines())
    symbols = [s for s in symbols if s[1] in "tTwW" and not s[2].startswith("__pfx_")]
    starts = [int(symbol[0], 16) for symbol in symbols]
    names = output_of(["c++filt", "-i"], "\n".join(s[2] for s in symbols)).splitlines()
    frames = [
        Frame(name, "".join(symbol[3:]).strip("[]"))
        for name, symbol in zip(names, symbols, strict=True)
    ]
    frames.append(Frame("(user space)"))

    samples = []
    text = output_of(["perf", "script", "--force", "--fields=tid,ip", "--input", data])
    for record in text.strip().split("\n\n"):
        thread, *chain = record.split()
        # A return address may be the first byte of the next function.
        addresses = [int(ip, 16) - (depth > 0) for depth, ip in enumerate(chain)] or [0]
        stack = [frames[bisect.bisect(starts, address) - 1] for address in addresses]
        samples.append(Sample(int(thread), stack))
    return samples


@dataclass
class Profile:
    """The samples of one workload, and what one command cost in all."""

    charges: dict[Charge, float]
    total: float

    @classmethod
    def read(cls, data: Path, kallsyms: Path, total: float) -> "Profile":
        return cls(attribute(steady_state(read_samples(data, kallsyms))), total)

    @classmethod
    def read_busy(cls, data: Path, kallsyms: Path, busy: float) -> "Profile":
        """For a guest that is idle at times. `busy` is what its tasks take per command."""
        samples = read_samples(data, kallsyms)
        in_tasks = sum(sample.thread != 0 for sample in samples)
        return cls(attribute(samples), busy * len(samples) / in_tasks)

    def costs(self, *fields: str, among: Sequence[str] = ()) -> dict[str, float]:
        """The cost per command, summed by some fields of Charge, dearest first."""
        scale = self.total / sum(self.charges.values())
        sums: dict[str, float] = {}
        for charge, count in self.charges.items():
            if not among or charge.owner in among:
                key = ": ".join(getattr(charge, field) for field in fields)
                sums[key] = sums.get(key, 0) + count * scale
        return dict(sorted(sums.items(), key=lambda item: -item[1]))

    def fabric_cost(self) -> float:
        return sum(self.costs("owner", among=FABRIC).values())

    def target_cost(self) -> float:
        return sum(self.costs("owner", among=TARGET).values())

    def describe(self) -> str:
        samples = sum(n for charge, n in self.charges.items() if charge.owner in FABRIC)
        lines = [f"Fabric cost: {self.fabric_cost():.0f}, from {samples:.0f} samples"]
        for title, costs in {
            "Everything": self.costs("owner"),
            "Fabric functions, with the core kernel's work for them": self.costs(
                "owner", "function", among=FABRIC
            ),
            "Fabric cost by innermost function": self.costs("leaf", among=FABRIC),
            "Backend by innermost function": self.costs("leaf", among=[BACKEND]),
        }.items():
            lines += ["", title]
            lines += [f"{cost:8.0f}  {key}" for key, cost in costs.items()][:40]
        return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="perf's file")
    parser.add_argument("kallsyms", type=Path, help="/proc/kallsyms, as root read it")
    parser.add_argument("total", type=float, help="instructions per command, in all")
    args = parser.parse_args()
    print(Profile.read(args.data, args.kallsyms, args.total).describe(), end="")


if __name__ == "__main__":
    main()
