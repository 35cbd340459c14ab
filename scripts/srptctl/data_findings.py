# SPDX-License-Identifier: GPL-2.0
"""What puts the data, the reservations or the configuration at risk."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shlex import join, quote

import backstores
import clustered
import disks
import machine
import reservations
import saved
from findings import Finding, is_unsavable
from machine import Driver, Failure, read, run
from saved import Config
from targets import Target
from values import listing

# The file systems that have "chattr +S", as stat calls them.
CAN_SYNC = "ext2/ext3", "xfs", "btrfs"


def repair(driver: Driver, fix: str, stores: list[Path]) -> str:
    command = join(["srptctl", "repair", fix, *map(backstores.saved_name, stores)])
    return f"{'' if driver.is_rust else 'srptctl switch rust && '}{command}  # while no host is logged in"


def is_hidden(file: Path) -> bool:
    """Whether its path means a file below the mount that it is on now, too."""
    mount = next(parent for parent in file.parents if parent.is_mount())
    script = 'umount --lazy -- "$1" && test -f "$2"'
    with suppress(Failure):
        if mount != Path("/"):
            run("unshare", "--mount", "sh", "-c", script, "sh", str(mount), str(file))
            return True
    return False


def size_of_lun(backstore: Path) -> int:
    return int(re.findall(r"  Size: (\d+)", read(backstore / "info"))[-1])


def file_findings(driver: Driver, stores: list[Path]) -> Iterator[Finding]:
    """LIO creates a file that is not there, and keeps open the one that it has found."""
    absent_mounts, blank = disks.absent_mounts(), []
    for backstore in stores:
        file = backstores.disk_of(backstore)
        if file is None or backstores.plugin_of(backstore) != "fileio" or disks.device_of(file):
            continue
        if any(map(file.is_relative_to, absent_mounts)):
            blank.append(backstore)
        elif not file.exists() or disks.has_writer(file) is False:
            if file.exists() and is_hidden(file):
                blank.append(backstore)
            else:
                yield Finding(
                    f"The file that {backstore.name} serves is no longer {file}, so a reboot would lose it.",
                    f"ls -l {quote(str(file.parent))}  # move it back, or copy the disk from a host",
                )
        elif disks.size_of(file) == 0:
            yield Finding(
                f"{file} is empty: LIO may have made it in place of the file of {backstore.name}.",
                f"truncate --size={size_of_lun(backstore)} {quote(str(file))}  # if the disk is new; else put the"
                f" real file there, and run: srptctl repair reopen {quote(backstore.name)}",
            )
    if blank:
        yield Finding(
            f"Hosts get a blank disk as {listing([it.name for it in blank])}: LIO has made a new file"
            " while the file system of the real one was not mounted.",
            repair(driver, "reopen", blank),
        )


def cache_findings(driver: Driver, stores: list[Path]) -> Iterator[Finding]:
    if cached := list(filter(backstores.is_write_back, stores)):
        names = listing([backstore.name for backstore in cached])
        yield Finding(
            f"{names} {'is' if len(cached) == 1 else 'are'} write-back: a power cut loses what hosts"
            " have not flushed.",
            repair(driver, "write-through", cached),
        )


def reservation_findings(stores: list[Path]) -> Iterator[Finding]:
    directory = reservations.directory()
    path = quote(str(directory))
    if not directory.is_dir():
        problem = f"Reservations with APTPL fail, since {directory} is missing."
        yield Finding(problem, f"mkdir -p {path} && chattr -f +S {path}")
    elif disks.file_system_of(directory) in CAN_SYNC and not re.match(
        r"\S*S", run("lsattr", "-d", str(directory))
    ):
        yield Finding("A power cut can undo a reservation with APTPL.", f"chattr -R +S {path}")
    elif reservations.missing_files(stores):
        yield Finding(
            "A power cut can undo a LUN's first reservation with APTPL.",
            "srptctl sync-reservations",
        )


def absent_findings(config: Config, targets: list[Target]) -> Iterator[Finding]:
    absent = [
        f"{saved.path_of(it)} ({it.get('dev', 'no file')})"
        for it in saved.absent_backstores(config)
    ]
    absent += [f"Target {target['wwn']}" for target in saved.absent_targets(config, targets)]
    if absent:
        one = len(absent) == 1
        yield Finding(
            f"{listing(absent)} {'is' if one else 'are'} saved, but not served. Leaving targetcli would"
            f" drop {'it' if one else 'them'} from {saved.FILE}.",
            "srptctl restore  # once the disk or the adapter is there; if it is meant to go, unexport it",
        )


def dropped_findings(config: Config, targets: list[Target]) -> Iterator[Finding]:
    known = set(map(saved.copy_name, config["storage_objects"] + config["targets"]))
    known |= {f"{backstores.plugin_of(it)}.{it.name}" for it in backstores.all_backstores()}
    known |= {f"ib.{target.number}" for target in targets}
    if dropped := sorted({copy.name for copy in saved.UNSERVED.glob("[!.]*")} - known):
        yield Finding(
            f"{listing(dropped)} could not be restored, and then got dropped from {saved.FILE}.",
            f"{join(['srptctl', 'repair', 'recover', *dropped])}  # or remove the copy in {saved.UNSERVED}",
        )


def data_findings(driver: Driver, targets: list[Target]) -> Iterator[Finding]:
    if machine.UNFINISHED.exists():
        yield Finding("A switch or a reload has not ended.", "srptctl reload")
        return
    stores, config = sorted(backstores.backstores_of(targets)), saved.load()
    local = [it for it in stores if not clustered.is_clustered(it)]
    yield from file_findings(driver, local)
    yield from cache_findings(driver, local)
    if stores:
        yield from reservation_findings(local)
    absent = list(absent_findings(config, targets))
    yield from absent
    yield from dropped_findings(config, targets)
    if duplicates := backstores.duplicates():
        yield Finding(
            f"Several disks are {listing(duplicates)}, which a restore would take for one.",
            f"ls -d {backstores.CORE}/*_*/*/  # make them anew, each under a name of its own",
        )
    # Saving would drop what is absent.
    elif not absent and not any(map(is_unsavable, targets)) and not saved.is_saved(config, targets):
        yield Finding(f"There are changes that {saved.FILE} lacks.", "targetcli saveconfig")
