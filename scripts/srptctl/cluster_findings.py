# SPDX-License-Identifier: GPL-2.0
"""What would make a cluster lose data, or fail to move a LUN."""

import re
from collections.abc import Iterator
from pathlib import Path
from shlex import quote
from xml.etree.ElementTree import Element

import backstores
import clustered
import pacemaker
from findings import Finding
from machine import Failure, run

# What 'drbdsetup show' must not print: the pattern, the problem, and the right setting.
DRBD_MISTAKES = (
    (r"protocol\s+[AB];", "replicates asynchronously: a failover loses writes", "protocol C"),
    (
        r"fencing\s+(dont-care|resource-only);",
        "goes on writing without its peer, which can then take over with old data",
        "fencing resource-and-stonith",
    ),
    (r"disk-flushes\s+no;", "leaves writes in the disk's cache", "disk-flushes yes"),
    (r"md-flushes\s+no;", "leaves its metadata in the disk's cache", "md-flushes yes"),
    (r"allow-two-primaries\s+yes;", "lets both nodes write", "allow-two-primaries no"),
)


def fencing_findings(cib: Element) -> Iterator[Finding]:
    problem = "so both nodes could serve a LUN at once"
    for option in cib.iterfind("crm_config//nvpair[@name='stonith-enabled']"):
        if option.get("value", "").lower() in ("false", "no", "n", "off", "0"):
            fix = "crm_attribute --name stonith-enabled --update true"
            yield Finding(f"Fencing is switched off, {problem}.", fix)
    if cib.find("resources//primitive[@class='stonith']") is None:
        fix = "stonith_admin --list-installed  # and configure one that cuts a node's power"
        yield Finding(f"The cluster has no fence device, {problem}.", fix)


def drbd_findings(name: str) -> Iterator[Finding]:
    settings = run("drbdsetup", "show", name, "--show-defaults")
    for pattern, problem, right in DRBD_MISTAKES:
        if re.search(pattern, settings):
            fix = f"drbdadm adjust {quote(name)}  # on each node, with '{right};' in /etc/drbd.d"
            yield Finding(f"DRBD's {name} {problem}.", fix)
    states = run("drbdadm", "dstate", name).split()
    for state in set(states) - {"UpToDate/UpToDate"}:
        fix = (
            f"drbdadm status {quote(name)}  # wait if it catches up; else check the peer and disks"
        )
        yield Finding(f"DRBD's {name} does not have two good copies: {state}.", fix)


def node_findings() -> Iterator[Finding]:
    nodes = pacemaker.nodes()
    settings = {name: node.settings for name, node in nodes.items() if node}
    for name in sorted(nodes.keys() - settings.keys()):
        yield Finding(f"Node {name} is down, or has started no LUN.", "crm_mon --one-shot")
    for key in sorted({key for own in settings.values() for key in own}):
        values = {name: own.get(key, "none") for name, own in settings.items()}
        if len(set(values.values())) > 1:
            each = ", ".join(f"{value} on {name}" for name, value in values.items())
            fix = "srptctl doctor  # again, once you have made it the same on each"
            yield Finding(f"The nodes differ in {key}: {each}.", fix)


def cache_findings(stores: list[Path]) -> Iterator[Finding]:
    for name in map(clustered.resource_of, filter(backstores.is_write_back, stores)):
        yield Finding(
            f"{name} is write-back: a failover loses what hosts have not flushed.",
            f"crm_resource --restart --resource {quote(name)}  # makes it anew, as write-through",
        )


def cluster_findings() -> Iterator[Finding]:
    stores = clustered.backstores()
    if not stores:
        return
    yield from cache_findings(stores)
    try:
        cib = pacemaker.configuration()
        yield from fencing_findings(cib)
        yield from node_findings()
        for resource in cib.iterfind("resources//nvpair[@name='drbd_resource']"):
            yield from drbd_findings(resource.attrib["value"])
    except Failure as error:
        problem = f"There are clustered LUNs, but the cluster cannot be checked: {error}"
        yield Finding(" ".join(problem.split()), "crm_mon --one-shot")
