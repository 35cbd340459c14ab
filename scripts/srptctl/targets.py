# SPDX-License-Identifier: GPL-2.0
"""The targets in configfs. Unlike rtslib, this can read them however they are spelled."""

import re
from dataclasses import dataclass
from pathlib import Path

import names
from machine import ADAPTERS, DEBUGFS, FABRIC, Failure, Record, read, records


@dataclass
class Target:
    path: Path
    # Its name, as 32 or 16 digits.
    number: str
    # Its line of the file "ports".
    port: Record

    @property
    def is_present(self) -> bool:
        return not re.fullmatch(r"(waiting|removed)/\d+", self.port["port"])

    @property
    def title(self) -> str:
        return self.port["port"] if self.is_present else f"ib.{self.number}"

    @property
    def tpgs(self) -> list[Path]:
        return sorted(path.parent for path in self.path.glob("*/enable"))

    @property
    def acls(self) -> list[Path]:
        return sorted(self.path.glob("*/acls/*"))

    @property
    def luns(self) -> list[Path]:
        return sorted(lun for lun in self.path.glob("*/lun/lun_*") if linked(lun))

    @property
    def is_enabled(self) -> bool:
        if "enabled" in self.port:
            return self.port["enabled"] == "1"
        return any(read(tpg / "enable") == "1" for tpg in self.tpgs)

    @property
    def is_infiniband(self) -> bool:
        device, _, number = self.port["port"].rpartition("/")
        layer = ADAPTERS / device / "ports" / number / "link_layer"
        return self.is_present and read(layer) == "InfiniBand"

    def channels(self) -> list[Record]:
        return [row for row in records(DEBUGFS / "channels") if row["port"] == self.port["port"]]

    def backstores_of(self, acl: str) -> dict[int, Path]:
        """What each LUN of an ACL leads to."""
        found = {}
        for tpg in self.tpgs:
            for mapped in (tpg / "acls" / acl).glob("lun_*"):
                if (lun := linked(mapped)) and (backstore := linked(lun)):
                    found[int(mapped.name.removeprefix("lun_"), 0)] = backstore
        return found


def linked(directory: Path) -> Path | None:
    return next((path.resolve() for path in directory.iterdir() if path.is_symlink()), None)


def ports_in_sysfs() -> list[Record]:
    ports = []
    for path in ADAPTERS.glob("*/ports/*"):
        gid = "0x" + read(path / "gids/0").replace(":", "")
        name = f"{path.parent.parent.name}/{path.name}"
        ports.append({"port": name, "gid": gid, "targets": f"{gid},{gid[18:]}"})
    return ports


def all_targets() -> list[Target]:
    # "reload" has to work under the driver of an earlier release too.
    ports = records(DEBUGFS / "ports") if (DEBUGFS / "luns").exists() else ports_in_sysfs()
    port_of = {names.digits(name): port for port in ports for name in port["targets"].split(",")}
    targets = []
    for path in sorted(path.parent for path in FABRIC.glob("*/fabric_statistics")):
        number = names.digits(path.name) or path.name
        gone = {"port": "removed/1", "gid": f"0x{number}"}
        targets.append(Target(path, number, port_of.get(number, gone)))
    return targets


def targets_of_port(targets: list[Target], text: str) -> list[Target]:
    """A port has up to two targets, one under each of its names."""
    wanted = re.sub(r"[: ](\d+)$", r"/\1", text.strip().lower())
    gids = set()
    for target in targets:
        port = target.port["port"].lower()
        if wanted in (port, port.rpartition("/")[0]) or names.digits(text) == target.number:
            gids.add(target.port["gid"])
    if len(gids) != 1:
        known = ", ".join(sorted({target.title for target in targets})) or "none"
        problem = "means several ports" if gids else "is no port that has a target"
        raise Failure(f"'{text}' {problem}; there are: {known}")
    return [target for target in targets if target.port["gid"] in gids]
