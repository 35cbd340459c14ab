# SPDX-License-Identifier: GPL-2.0
"""Usage: many_luns.py fill GID ACLS LUNS | walk | empty

Makes a target on which each ACL has each LUN, reads all its mappings once, or removes the ACLs.
The first ACL is that of the initiator on the target's own port.
"""

import sys
from pathlib import Path

LIO = Path("/sys/kernel/config/target")


def fill(gid: str, acls: str, luns: str) -> None:
    tpg = LIO / f"srpt/0x{gid}/tpgt_1"
    tpg.mkdir(parents=True)
    for lun in range(int(luns)):
        backstore = LIO / f"core/rd_mcp_0/ram{lun}"
        backstore.mkdir(parents=True)
        (backstore / "control").write_text("rd_pages=8")
        (backstore / "enable").write_text("1")
        (tpg / f"lun/lun_{lun}").mkdir()
        (tpg / f"lun/lun_{lun}/backstore").symlink_to(backstore)
    for number in range(int(acls)):
        acl = tpg / f"acls/0x{number:016x}{gid[16:]}"
        acl.mkdir()
        for lun in range(int(luns)):
            (acl / f"lun_{lun}").mkdir()
            (acl / f"lun_{lun}/lun").symlink_to(tpg / f"lun/lun_{lun}")
    (tpg / "enable").write_text("1")


def walk() -> None:
    for mapped in LIO.glob("srpt/*/*/acls/*/lun_*"):
        links = [path.readlink() for path in mapped.iterdir() if path.is_symlink()]
        print(mapped, links, (mapped / "write_protect").read_text())


def empty() -> None:
    for mapped in list(LIO.glob("srpt/*/*/acls/*/lun_*")):
        (mapped / "lun").unlink()
        mapped.rmdir()


globals()[sys.argv[1]](*sys.argv[2:])
