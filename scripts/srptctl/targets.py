# SPDX-License-Identifier: GPL-2.0
"""The targets in configfs. Unlike rtslib, this can read them however they are spelled."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import names
from machine import ADAPTERS, DEBUGFS, FABRIC, Failure, Record, read, records

# For a port ID and an address, the ACL that the driver would give a login now, or "none".
NextAcls = dict[tuple[str, str], str]


@dataclass
class Target:
    """It reads its directories once."""

    path: Path
    # Its name, as 32 or 16 digits.
    number: str
    # Its line of the file "ports".
    port: Record
    known_mappings: dict[Path, dict[int, str]] = field(default_factory=dict, compare=False)

    @property
    def is_present(self) -> bool:
        return not re.fullmatch(r"(waiting|removed)/\d+", self.port["port"])

    @property
    def title(self) -> str:
        return self.port["port"] if self.is_present else f"ib.{self.number}"

    @cached_property
    def tpgs(self) -> list[Path]:
        return sorted(path.parent for path in self.path.glob("*/enable"))

    @cached_property
    def acls(self) -> list[Path]:
        return sorted(tpg / "acls" / name for tpg in self.tpgs for name in os.listdir(tpg / "acls"))

    @cached_property
    def luns(self) -> dict[Path, Path]:
        """The backstore of each."""
        luns = sorted(self.path.glob("*/lun/lun_*"), key=index_of)
        return {lun: backstore for lun in luns if (backstore := linked(lun))}

    @cached_property
    def backstores(self) -> dict[str, Path]:
        """`luns`, for the values of `mappings`."""
        return {str(lun): backstore for lun, backstore in self.luns.items()}

    @property
    def is_enabled(self) -> bool:
        if "enabled" in self.port:
            return self.port["enabled"] == "1"
        return any(read(tpg / "enable") == "1" for tpg in self.tpgs)

    @property
    def is_infiniband(self) -> bool:
        return self.is_present and is_infiniband(self.port["port"])

    def channels(self) -> list[Record]:
        return self.rows("channels")

    def rows(self, file: str) -> list[Record]:
        """Its port's lines of a file in debugfs."""
        return [row for row in records(DEBUGFS / file) if row["port"] == self.port["port"]]

    def next_acls(self) -> NextAcls:
        return {(row["initiator"], row["peer"]): row["acl"] for row in self.rows("next_login")}

    def mappings(self, acl: Path) -> dict[int, str]:
        """The LUN of the TPG that each of the ACL's LUNs is. There are too many to make Paths."""
        if acl not in self.known_mappings:
            entries = (
                [it for it in os.listdir(acl) if it.startswith("lun_")] if acl.exists() else []
            )
            links = {int(it[4:], 0): link_in(f"{acl}/{it}") for it in entries}
            self.known_mappings[acl] = {key: lun for key, lun in sorted(links.items()) if lun}
        return self.known_mappings[acl]

    def backstores_of(self, acl: str) -> dict[int, Path]:
        """What each LUN of an ACL leads to."""
        return {
            index: self.backstores[lun]
            for tpg in self.tpgs
            for index, lun in self.mappings(tpg / "acls" / acl).items()
            if lun in self.backstores
        }


def luns_of(backstore: Path, targets: list[Target]) -> list[tuple[Target, Path]]:
    return [(it, lun) for it in targets for lun, own in it.luns.items() if own == backstore]


def index_of(lun: Path) -> int:
    return int(lun.name.removeprefix("lun_"), 0)


def link_in(directory: str) -> str | None:
    for entry in list(os.scandir(directory)):
        if entry.is_symlink():
            return os.path.normpath(f"{directory}/{os.readlink(entry)}")
    return None


def linked(directory: Path) -> Path | None:
    return Path(target) if (target := link_in(str(directory))) else None


def sysfs_of(port: str) -> Path:
    device, _, number = port.rpartition("/")
    return ADAPTERS / device / "ports" / number


def is_infiniband(port: str) -> bool:
    return read(sysfs_of(port) / "link_layer") == "InfiniBand"


def has_link(port: str) -> bool:
    state = sysfs_of(port) / "state"
    return state.exists() and read(state).endswith(": ACTIVE")


def ports_in_sysfs() -> list[Record]:
    ports = []
    for path in sorted(ADAPTERS.glob("*/ports/*")):
        gid = "0x" + read(path / "gids/0").replace(":", "")
        name = f"{path.parent.parent.name}/{path.name}"
        ports.append({"port": name, "gid": gid, "targets": f"{gid},{gid[18:]}"})
    return ports


def all_targets() -> list[Target]:
    # "reload" has to work under the driver of an earlier release too.
    ports = records(DEBUGFS / "ports") if os.path.exists(DEBUGFS / "luns") else ports_in_sysfs()
    port_of = {names.digits(name): port for port in ports for name in port["targets"].split(",")}
    targets = []
    for path in sorted(path.parent for path in FABRIC.glob("*/fabric_statistics")):
        number = names.digits(path.name) or path.name
        gone = {"port": "removed/1", "gid": f"0x{number}"}
        targets.append(Target(path, number, port_of.get(number, gone)))
    return targets


def is_named(port: Record, text: str) -> bool:
    """By DEVICE/NUMBER, DEVICE, or a name that its target can have."""
    wanted, name = re.sub(r"[: ](\d+)$", r"/\1", text.strip().lower()), port["port"].lower()
    numbers = map(names.digits, [port["gid"], *port.get("targets", port["gid"]).split(",")])
    return wanted in (name, name.rpartition("/")[0]) or (names.digits(text) or "") in numbers


def targets_of_port(targets: list[Target], text: str) -> list[Target]:
    """A port has up to two targets, one under each of its names."""
    gids = {target.port["gid"] for target in targets if is_named(target.port, text)}
    if len(gids) != 1:
        known = ", ".join(sorted({target.title for target in targets})) or "none"
        problem = "means several ports" if gids else "is no port that has a target"
        raise Failure(f"'{text}' {problem}; there are: {known}")
    return [target for target in targets if target.port["gid"] in gids]
