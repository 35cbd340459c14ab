# SPDX-License-Identifier: GPL-2.0
"""The figures of each host, for srptctl metrics."""

from collections import defaultdict

import limits
from exposition import family, histogram, pairs_of
from hosts import Hosts, is_group, key_of, title_of
from machine import DEBUGFS, Record, records
from targets import Target
from usage import BOUNDS, Usage, limit_of, of_hosts

# A path is a host under one ACL of one port, and has at most 32 series.
MAX_PATHS = 1000
# Each with its name, its key in Usage.sums, and what that has to be divided by.
COUNTERS = (
    ("commands", "commands", 1, "Commands that have ended"),
    ("read_bytes", "read_bytes", 1, "Data sent to the host"),
    ("written_bytes", "written_bytes", 1, "Data that it has written"),
    ("held_seconds", "held_us", 1_000_000, "The time for which its limit has held commands"),
)

# The host's key, the port and the ACL.
HostPath = tuple[str, str, str]


def print_hosts(targets: list[Target], luns: list[Record], channels: list[Record]) -> None:
    hosts, live = Hosts(targets), limits.in_force()
    usages: dict[HostPath, Usage] = defaultdict(Usage)
    limited = {}

    def usage_of(row: Record) -> Usage:
        path = hosts.keys_of(row)[0], row["port"], row["acl"]
        if path not in usages:
            limited[path] = limit_of(row, hosts, live)
        return usages[path]

    for row in channels:
        usage_of(row).inflight += int(row["inflight"])
    present = set(usages)
    for row in of_hosts(luns + records(DEBUGFS / "members")):
        usage_of(row).add(row)
    kept = sorted(usages, key=lambda it: (it not in present, is_group(key_of(it[2])), it))
    labels = {
        path: pairs_of({"host": title_of(path[0]), "port": path[1], "acl": path[2]})
        for path in kept[:MAX_PATHS]
    }

    family("host_paths_omitted", "gauge", f"Paths of hosts beyond the first {MAX_PATHS}")
    print("srpt_host_paths_omitted", len(kept) - len(labels))
    for name, key, unit, text in COUNTERS:
        family(f"host_{name}_total", "counter", text)
        for path, pairs in labels.items():
            value = usages[path].sums[key]
            print(f"srpt_host_{name}_total{{{pairs}}} {value / unit if unit > 1 else value}")
    family("host_commands_in_flight", "gauge", "Commands that have not been answered")
    for path, pairs in labels.items():
        print(f"srpt_host_commands_in_flight{{{pairs}}} {usages[path].inflight}")
    family("host_limit", "gauge", "The limit that all paths of the host share")
    for path, pairs in labels.items():
        for kind, value in limited[path].items():
            print(f'srpt_host_limit{{{pairs},kind="{kind}"}} {value}')

    family("host_latency_seconds", "histogram", "From a command's arrival to its end in LIO")
    ends = [*(str(it / 1e6) for it in BOUNDS), "+Inf"]
    for path, pairs in labels.items():
        usage = usages[path]
        histogram("host_latency_seconds", pairs, ends, usage.histogram, usage.sums["total_us"])
