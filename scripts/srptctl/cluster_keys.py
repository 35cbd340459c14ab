# SPDX-License-Identifier: GPL-2.0
"""Reservations with APTPL that move with the disk.

LIO's file for them is a link into the replicated directory, so a change is on both nodes before the
host gets its answer. A key belongs to a host and a port. The first port of one node takes the keys
of the other's first, and so on.
"""

import json
import re
from pathlib import Path

import reservations
from machine import Failure, read, replace_file, run
from ocf import Lun, WrongNode, WrongParameter


def file_of(lun: Lun) -> Path:
    return lun.directory / f"aptpl_{lun.serial}"


def check_directory(lun: Lun) -> None:
    if not lun.directory.is_dir() or lun.directory.stat().st_dev == Path("/").stat().st_dev:
        raise WrongNode(f"no replicated file system is mounted for {lun.directory}")


def positions(lun: Lun, ports: list[str]) -> dict[str, int]:
    """That of each port that has served the LUN, in the list of its node."""
    file = lun.directory / f"ports_{lun.serial}"
    old: dict[str, int] = json.loads(read(file)) if file.exists() else {}
    new = old | {port: position for position, port in enumerate(ports)}
    if new != old:
        replace_file(file, json.dumps(new) + "\n")
    return new


def stored(lun: Lun, ports: list[str]) -> list[str]:
    """The keys for the targets `ports`, in the form that LIO takes back."""
    file = file_of(lun)
    if not file.exists():
        replace_file(file, reservations.NO_KEYS, 0o600)
    try:
        run("chattr", "+S", str(file))
    except Failure:
        raise WrongParameter(f"{lun.directory} must be on ext4, XFS or btrfs") from None
    if reservations.is_cut_short(file):
        raise Failure(f"a node failed while it wrote {file}; remove that to serve without keys")

    position_of, keys = positions(lun, ports), []
    for entry in reservations.keys_in(read(file)):
        fields = dict(re.findall(r"(\w+)=([^,]*)", entry))
        if fields["initiator_node"][2:] not in lun.hosts:
            continue
        position = position_of.get(fields["target_node"], len(ports))
        if position >= len(ports):
            raise WrongParameter(f"ports: none is left for the keys on {fields['target_node']}")
        number = str(lun.number)
        fields |= {"target_node": ports[position], "mapped_lun": number, "target_lun": number}
        keys.append(",".join(map("=".join, fields.items())))
    return keys


def hand_over(lun: Lun, backstore: Path, keys: list[str]) -> None:
    """To a backstore that has no LUN yet."""
    link = reservations.file_of(lun.serial)
    link.unlink(missing_ok=True)
    link.symlink_to(file_of(lun))
    for key in keys:
        (backstore / "pr/res_aptpl_metadata").write_text(key)


def check_in_force(backstore: Path, keys: list[str]) -> None:
    """LIO says nothing of a key for which it has found no mapping."""
    count = read(backstore / "pr/res_pr_registered_i_pts").count("srpt Node: ")
    if count != len(keys):
        raise Failure(f"LIO has taken {count} of {len(keys)} keys")
