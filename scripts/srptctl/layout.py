# SPDX-License-Identifier: GPL-2.0
"""Takes a target out of configfs, and puts it back as it was.

rtslib cannot: it forgets the HBA of a backstore, the number of a TPG and the spelling of a name.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from machine import FABRIC, read

# "mkdir", "link", "write", "control" or "enable"; a path; and what to link to, or to write.
# "control" is for a file that cannot be read.
Step = tuple[str, str, str]
# The steps that make each target, by the name of its directory.
Layout = dict[str, list[Step]]


def settings(*files: Path) -> Iterator[Step]:
    for file in files:
        # A passed-through LUN has no ALUA state.
        with suppress(OSError):
            yield "write", str(file), value_of(file)


def value_of(file: Path) -> str:
    text = file.read_text(errors="surrogateescape").removesuffix("\n")
    if file.name == "alua_tg_pt_gp":
        return alias[1] if (alias := re.match("TG Port Alias: (.*)", text)) else "NULL"
    return text


def lun_steps(lun: Path, *files: str) -> Iterator[Step]:
    yield "mkdir", str(lun), ""
    for link in filter(os.DirEntry.is_symlink, list(os.scandir(lun))):
        yield "link", link.path, os.path.normpath(lun / os.readlink(link))
        yield from settings(*(lun / file for file in files))


def steps_of(target: Path) -> Iterator[Step]:
    yield "mkdir", str(target), ""
    for tpg in sorted(path.parent for path in target.glob("*/enable")):
        yield "mkdir", str(tpg), ""
        yield from settings(*tpg.glob("attrib/*"))
        for lun in sorted(tpg.glob("lun/*")):
            files = (f"alua_tg_pt_{name}" for name in ("gp", "write_md", "status", "offline"))
            yield from lun_steps(lun, *files)
        for acl in sorted(tpg.glob("acls/*")):
            yield "mkdir", str(acl), ""
            yield from (step for step in settings(acl / "tag") if step[2])
            for mapped in sorted(acl.glob("lun_*")):
                yield from lun_steps(mapped, "write_protect")
        if read(tpg / "enable") == "1":
            yield from settings(tpg / "rtpi")
            yield "enable", str(tpg / "enable"), "1"


def current() -> Layout:
    targets = sorted(path.parent for path in FABRIC.glob("*/fabric_statistics"))
    return {target.name: list(steps_of(target)) for target in targets}


def steps(layout: Layout, *kinds: str) -> list[Step]:
    return [step for target in layout.values() for step in target if step[0] in kinds]


def acls(layout: Layout) -> set[tuple[str, str]]:
    """The names of each target and ACL."""
    parts = (Path(path).relative_to(FABRIC).parts for _, path, _ in steps(layout, "mkdir"))
    return {(it[0], it[3]) for it in parts if len(it) == 4 and it[2] == "acls"}


def remove(layout: Layout) -> None:
    """Returns once the backends have ended their commands."""
    for _, path, _ in steps(layout, "enable"):
        Path(path).write_text("0")
    for kind, path, _ in reversed(steps(layout, "mkdir", "link")):
        (os.rmdir if kind == "mkdir" else os.unlink)(path)


def apply(steps: list[Step], undo: ExitStack) -> None:
    """Gives `undo` what takes each step back. A value that is there already is not written."""
    for kind, path, value in steps:
        if kind == "mkdir":
            os.mkdir(path)
            undo.callback(os.rmdir, path)
        elif kind == "link":
            os.symlink(value, path)
            undo.callback(os.unlink, path)
        elif kind == "control" or value_of(Path(path)) != value:
            Path(path).write_text(value, errors="surrogateescape")
            if kind == "enable":
                undo.callback(Path(path).write_text, "0")


def in_order(layout: Layout) -> list[Step]:
    """No initiator gets in before all LUNs are there."""
    return steps(layout, "mkdir", "link", "write") + steps(layout, "enable")


def is_tag(step: Step) -> bool:
    return step[0] == "write" and step[1].endswith("/tag")


def create(layout: Layout) -> None:
    apply(in_order(layout), ExitStack())
