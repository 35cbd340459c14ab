# SPDX-License-Identifier: GPL-2.0
"""What hosts have asked of LUNs, from the driver's files "luns" and "members"."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hosts import Hosts, is_group, key_of
from machine import Record

# The ends of the buckets of "histogram" in microseconds. The last bucket has none.
BOUNDS = [16 << index for index in range(21)]
SUMS = "commands", "read_bytes", "written_bytes", "total_us", "held_us"


@dataclass
class Usage:
    """Of one line, or of several together."""

    sums: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SUMS, 0))
    histogram: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    inflight: int = 0

    def add(self, row: Record, sign: int = 1) -> None:
        for key in SUMS:
            self.sums[key] += sign * int(row[key])
        counts = zip(self.histogram, map(int, row["histogram"].split(",")), strict=True)
        self.histogram = [own + sign * count for own, count in counts]

    def mean(self, key: str) -> float:
        return self.sums[key] / max(self.sums["commands"], 1)

    def percentile(self, part: float) -> float:
        """In microseconds. It takes the commands of a bucket to be spread evenly over that."""
        rank, low = part * sum(self.histogram), 0
        for high, count in zip(BOUNDS, self.histogram, strict=False):
            if rank <= count:
                return low + (high - low) * rank / count if count else 0
            rank, low = rank - count, high
        return low


def of_hosts(rows: Iterable[Record]) -> Iterator[Record]:
    """Leaves out the LUNs of groups, since their members have lines of their own."""
    return (row for row in rows if "peer" in row or not is_group(key_of(row["acl"])))


def limit_of(row: Record, hosts: Hosts, limits: dict[str, dict[str, int]]) -> dict[str, int]:
    return next((limits[key] for key in hosts.keys_of(row) if key in limits), {})
