# SPDX-License-Identifier: GPL-2.0
"""The files and block devices that LUNs keep their data in."""

import errno
import fcntl
import os
import re
import signal
import stat
from contextlib import suppress
from pathlib import Path

from machine import Failure, read, run


def sysfs_of(device: int) -> Path:
    return Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()


def queue_attribute(device: int, name: str) -> str:
    directory = sysfs_of(device)
    whole = directory.parent if (directory / "partition").exists() else directory
    return read(whole / "queue" / name)


def has_write_cache(device: int) -> bool:
    return queue_attribute(device, "write_cache") == "write back"


def is_read_only(device: int) -> bool:
    return read(sysfs_of(device) / "ro") == "1"


def device_of(disk: Path) -> int | None:
    """None for all but a block device."""
    with suppress(OSError):
        status = disk.stat()
        return status.st_rdev if stat.S_ISBLK(status.st_mode) else None
    return None


def is_same(one: Path, other: Path) -> bool:
    if device := device_of(one):
        return device == device_of(other)
    with suppress(OSError):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def overlap(one: Path, other: Path) -> bool:
    """Whether one is a partition of the other."""
    first, second = (sysfs_of(it) if (it := device_of(disk)) else None for disk in (one, other))
    return bool(first and second and (first.parent == second or second.parent == first))


def size_of_device(device: int) -> int:
    return int(read(sysfs_of(device) / "size")) * 512


def size_of(disk: Path) -> int:
    device = device_of(disk)
    return size_of_device(device) if device else disk.stat().st_size


def lasting_name(disk: Path) -> Path:
    """After a reboot, /dev/sdb may be another disk. rtslib cannot save a device with a colon."""
    if not device_of(disk):
        return disk.resolve()
    # A host can change those that come from the disk's contents.
    is_lasting = not re.search(r":|/by-(diskseq|uuid|label)/|/lvm-pv-uuid-", str(disk))
    if disk.is_symlink() and is_lasting:
        return Path(os.path.abspath(disk))
    links = [
        it for it in sorted(Path("/dev/disk/by-id").glob("*")) if not re.search(":|lvm-pv", it.name)
    ]
    links.sort(key=lambda link: not link.name.startswith(("wwn-", "nvme-eui.", "md-uuid-")))
    return next((link for link in links if is_same(link, disk)), disk.resolve())


def check_name(disk: Path) -> None:
    """Refuses a name that the kernel gives out in the order in which it finds the disks."""
    if re.fullmatch(r"/dev/((s|v|xv)d[a-z]+\d*|(nvme|mmcblk|dm-)\d.*)", str(disk)):
        raise Failure(
            f"{disk} may be another disk after a reboot, and /dev/disk/by-id has no name for it"
            " without a colon; make a symbolic link to a lasting name, and export the link"
        )


def file_system_of(path: Path) -> str:
    return run("stat", "--file-system", "--format=%T", "--", str(path)).strip()


def has_writer(file: Path) -> bool | None:
    """Whether anything here has a file open for writing. None if its file system cannot tell."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    with file.open("rb") as opened:
        try:
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN or None
    return False


def is_in_use(disk: Path) -> bool:
    if not device_of(disk):
        # There, a lease is the server's to give.
        is_remote = file_system_of(disk).startswith(("nfs", "cifs", "smb"))
        return not is_remote and bool(has_writer(disk))
    try:
        os.close(os.open(disk, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return True
    return False


def can_discard(disk: Path) -> bool:
    if device := device_of(disk):
        return queue_attribute(device, "discard_max_bytes") != "0"
    with suppress(Failure):
        run("fallocate", "--punch-hole", f"--offset={size_of(disk)}", "--length=1", "--", str(disk))
        return True
    return False


def absent_mounts() -> list[Path]:
    """The directories that fstab has a file system for, and that have none."""

    def points(table: str) -> list[str]:
        return run("findmnt", table, "--list", "--noheadings", "--output=TARGET").splitlines()

    with suppress(Failure):
        wanted = {Path(it).resolve() for it in points("--fstab") if it.startswith("/")}
        return sorted(wanted - set(map(Path, points("--kernel"))))
    return []
