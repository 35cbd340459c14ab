# SPDX-License-Identifier: GPL-2.0
"""What the nodes of a cluster tell each other, in an attribute that Pacemaker keeps in memory."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

import clustered
import hosts
import limits
from machine import loaded_driver, read, run
from targets import all_targets

ATTRIBUTE = "--name=srpt"
# These have to be the same on all nodes.
SHARED_FILES = "corosync/corosync.conf", "drbd.conf", "drbd.d/*.conf", "drbd.d/*.res"


@dataclass
class Node:
    # As host_setup.paths_of gives them.
    paths: list[tuple[str, str]]
    settings: dict[str, str]


def own_limits() -> dict[str, str]:
    """Those of the hosts that have a clustered LUN."""
    in_force, stores = limits.in_force(), set(clustered.backstores())
    keys = {
        key
        for target in (all_targets() if in_force else [])
        for acl in hosts.Hosts([target]).acls
        if stores & set(target.backstores_of(acl.path.name).values())
        for key in acl.keys
    }
    return {
        f"the limit of {hosts.title_of(key)}": limits.describe(in_force[key])
        for key in keys & in_force.keys()
    }


def own_settings() -> dict[str, str]:
    driver = loaded_driver()
    settings = {f"the module parameter {key}": value for key, value in driver.parameters.items()}
    for key in "srpt_service_guid", "rdma_cm_port":
        settings.pop(f"the module parameter {key}", None)
    for file in [file for pattern in SHARED_FILES for file in Path("/etc").glob(pattern)]:
        settings[f"the checksum of {file}"] = f"{zlib.crc32(read(file).encode()):08x}"
    return settings | own_limits() | {"the driver's version": driver.version}


def publish(paths: list[tuple[str, str]]) -> None:
    value = json.dumps(asdict(Node(paths, own_settings())))
    run("attrd_updater", ATTRIBUTE, "--private", f"--update={value}")


def allow_promotion(resource: str) -> None:
    """Either node will do. The constraints put the promoted one where the disk is."""
    run("crm_attribute", f"--promotion={resource}", "--update=1")


def configuration() -> ElementTree.Element:
    return ElementTree.fromstring(run("cibadmin", "--query", "--scope=configuration"))


def nodes() -> dict[str, Node | None]:
    """None for one that is down, or has not started a clustered LUN."""
    known = [it.attrib["uname"] for it in configuration().iterfind("nodes/node")]
    answer = run("attrd_updater", ATTRIBUTE, "--query", "--all", "--output-as=xml")
    told = {
        it.get("host"): Node(**json.loads(value))
        for it in ElementTree.fromstring(answer).iter("attribute")
        if (value := it.get("value"))
    }
    return {name: told.get(name) for name in sorted(known)}
