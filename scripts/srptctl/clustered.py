# SPDX-License-Identifier: GPL-2.0
"""How the backstores of the resource agent are told from the others.

Each opens its disk through a link in DIRECTORY/RESOURCE/ROLE. That is gone after a reboot, so no
program can restore the backstore from a saved configuration.
"""

from pathlib import Path
from typing import Any

from backstores import all_backstores
from machine import STATE, Failure, read

DIRECTORY = STATE / "cluster"
ACTIVE, STANDBY = "active", "standby"
# The product revision by which srpt-host knows a clustered LUN.
REVISION = "HA"


def link_for(resource: str, role: str) -> Path:
    return DIRECTORY / resource / role / resource


def link_of(backstore: Path) -> Path:
    return Path(read(backstore / "udev_path"))


def is_clustered(backstore: Path) -> bool:
    return link_of(backstore).is_relative_to(DIRECTORY)


def resource_of(backstore: Path) -> str:
    return link_of(backstore).name


def role_of(backstore: Path) -> str:
    return link_of(backstore).parent.name


def backstores(resource: str | None = None) -> list[Path]:
    found = filter(is_clustered, all_backstores())
    return [it for it in found if resource in (None, resource_of(it))]


def refuse(stores: list[Path], advice: str = "change its resource there") -> None:
    for backstore in filter(is_clustered, stores):
        raise Failure(f"{resource_of(backstore)} belongs to the cluster; {advice}")


def leave_out(config: dict[str, Any]) -> None:
    """Takes them out of a saved configuration, with the ACLs and targets that have nothing else."""
    stores = config["storage_objects"]
    own = [it for it in stores if Path(it.get("dev") or "").is_relative_to(DIRECTORY)]
    paths = {f"/backstores/{it.get('plugin')}/{it.get('name')}" for it in own}
    config["storage_objects"] = [it for it in stores if it not in own]
    for target in list(config["targets"]) if own else []:
        for tpg in target.get("tpgs", []):
            luns = {lun["index"] for lun in tpg["luns"] if lun["storage_object"] in paths}
            tpg["luns"] = [lun for lun in tpg["luns"] if lun["index"] not in luns]
            for acl in list(tpg["node_acls"]):
                others = [it for it in acl["mapped_luns"] if it["tpg_lun"] not in luns]
                if acl["mapped_luns"] and not others:
                    tpg["node_acls"].remove(acl)
                acl["mapped_luns"] = others
            if luns and not any(it["luns"] or it["node_acls"] for it in target["tpgs"]):
                config["targets"].remove(target)
