# SPDX-License-Identifier: GPL-2.0
"""What becomes of reservations when the power is cut, or the srpt fabric is made again."""

import argparse
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import disks
from backstores import all_backstores, is_exported_elsewhere, serial_of
from clustered import is_clustered
from machine import LIO, STATE, Failure, read, replace_file, run, sync

# LIO ends each text with a null byte.
NO_KEYS = "No Registrations or Reservations\n\0"


def directory() -> Path:
    """Where LIO stores reservations with APTPL."""
    return Path(read(LIO / "dbroot"), "pr")


def file_of(serial: str) -> Path:
    return directory() / f"aptpl_{serial}"


def make_directory() -> None:
    """LIO neither makes it nor syncs its files. Some file systems lack the flag for that."""
    directory().mkdir(parents=True, exist_ok=True)
    with suppress(Failure):
        run("chattr", "-R", "+S", str(directory()))


def missing_files(backstores: list[Path]) -> list[Path]:
    """Those that LIO would not sync if it made them: on btrfs, no file inherits that flag."""
    if disks.file_system_of(directory()) != "btrfs":
        return []
    serials = [it for it in map(serial_of, backstores) if it and "/" not in it]
    return [file for file in map(file_of, serials) if not os.path.lexists(file)]


def make_files(backstores: list[Path]) -> None:
    # targetcli may have its lock while sync_reservations() runs.
    with open(STATE / "reservations.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for file in missing_files(backstores):
            new = file.with_name(".new")
            replace_file(new, NO_KEYS, 0o600)
            # LIO may have made it meanwhile.
            with suppress(FileExistsError):
                os.link(new, file)
            new.unlink()
            run("chattr", "+S", str(file))
            sync(file)


def sync_reservations(_: argparse.Namespace | None = None) -> None:
    """Puts what LIO has stored on the disk, and has that done for all that it stores later."""
    STATE.mkdir(mode=0o700, exist_ok=True)
    directory().mkdir(parents=True, exist_ok=True)
    make_files([it for it in all_backstores() if not is_clustered(it)])
    # LIO may have made some since the last time.
    make_directory()
    for file in directory().glob("aptpl_*"):
        if not file.is_symlink():
            sync(file)


def is_cut_short(file: Path) -> bool:
    """LIO empties the file before it writes. Without the keys, a fenced host could write again."""
    return os.path.exists(file) and not re.match(rb"[^\0]+\0", file.read_bytes())


def state(backstore: Path, name: str) -> str:
    """Empty for a device that keeps its own reservations."""
    with suppress(OSError):
        return read(backstore / "pr" / name)
    return ""


def saved_keys(backstore: Path) -> list[str]:
    """The srpt registrations that LIO has stored for APTPL, in the form that it takes back."""
    if not state(backstore, "res_aptpl_active").endswith(": Activated"):
        return []
    file = file_of(serial_of(backstore))
    return keys_in(read(file) if file.exists() else "")


def keys_in(text: str) -> list[str]:
    entries = re.findall(r"^PR_REG_START:.*?\n(.*?)\nPR_REG_END:", text, re.MULTILINE | re.DOTALL)
    return [entry.replace("\n", ",") for entry in entries if "initiator_fabric=srpt\n" in entry]


def holders(backstore: Path) -> list[str]:
    """The ACLs that have a key."""
    return re.findall(
        r"^srpt Node: (\S+)", state(backstore, "res_pr_registered_i_pts"), re.MULTILINE
    )


def has_any(backstore: Path) -> bool:
    return bool(holders(backstore)) or " srpt " in state(backstore, "res_holder")


def losses(backstores: set[Path]) -> Iterator[str]:
    for backstore in sorted(backstores):
        name, keys = backstore.name, holders(backstore)
        if re.match("SPC-2 Reservation: srpt ", state(backstore, "res_holder")):
            yield f"the RESERVE on {name} would be lost"
        if keys and is_exported_elsewhere(backstore):
            yield f"the keys and the reservation on {name} would be lost: another fabric has it too"
        elif keys and not saved_keys(backstore):
            yield f"the keys and the reservation on {name} would be lost: they are without APTPL"
        elif any("/" in key for key in keys):
            yield f"the keys of a group's hosts on {name} would be lost"


class Keys:
    """Hands stored keys back to LIO, which keeps each until its ACL gets its LUN."""

    def __init__(self, backstores: set[Path]) -> None:
        # LIO takes stored registrations only for a device that has no LUN.
        self.backstores = [path for path in backstores if not is_exported_elsewhere(path)]
        self.handed: set[tuple[Path, str, str]] = set()

    def restore(self, acls: set[tuple[str, str]]) -> None:
        """For these pairs of a target and an ACL, while the fabric has no LUN."""
        for backstore in self.backstores:
            for entry in saved_keys(backstore):
                fields = dict(re.findall(r"(\w+)=([^,]*)", entry))
                key = backstore, fields["initiator_node"], entry
                if (fields["target_node"], key[1]) in acls and key not in self.handed:
                    (backstore / "pr/res_aptpl_metadata").write_text(entry)
                    self.handed.add(key)

    def note_losses(self) -> None:
        """Before the fabric is taken down, and with it the keys that ACLs have taken."""
        self.handed = {key for key in self.handed if key[1] not in holders(key[0])}
