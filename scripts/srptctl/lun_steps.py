# SPDX-License-Identifier: GPL-2.0
"""The steps in configfs that give hosts a backstore as a LUN."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import lun_numbers
import names
import reservations
import saved
from layout import Step
from machine import STATE, Failure, read, warn
from saved import Config
from targets import Target, all_targets, index_of, link_in
from values import listing

# Only the target changes a group's state.
IMPLICIT_ALUA = "1"
# The ACLs that are taking over the LUNs of their groups. After a kill, the next run goes on with that.
UNFINISHED_ACLS = STATE / "unfinished-acls"


def mapping_steps(acl: Path, index: int, lun: str, write_protect: str) -> list[Step]:
    mapped = f"{acl}/lun_{index}"
    steps = [
        ("mkdir", mapped, ""),
        ("link", f"{mapped}/lun", lun),
        ("write", f"{mapped}/write_protect", write_protect),
    ]
    return steps[2 if link_in(mapped) else 1 :] if Path(mapped).exists() else steps


def group_for(backstore: Path, target: Target) -> Path:
    return backstore / f"alua/port_{target.number.removeprefix(names.LINK_LOCAL)}"


@dataclass
class Plan:
    config: Config
    backstore: Path
    serial: str
    # The names of their ACLs, as 32 digits.
    hosts: list[str]
    is_read_only: bool
    # By default, the lowest that is free.
    number: int | None = None
    # The backstores of the LUNs that new ACLs have taken over from groups.
    copied: set[Path] = field(default_factory=set)
    # The group of each such ACL.
    groups: dict[Path, Path] = field(default_factory=dict)
    group_ids: set[int] = field(default_factory=set)

    def changes(self, chosen: list[Target]) -> list[tuple[str, list[Step]]]:
        """Each with what it does. The ports are enabled last."""
        served = all_targets()
        retired = lun_numbers.retired(self.serial)
        free = self.number or lun_numbers.lowest(lun_numbers.taken(self.config, served) | retired)
        self.group_ids = {int(read(it) or 0) for it in self.backstore.glob("alua/*/tg_pt_gp_id")}
        changes: list[tuple[str, list[Step]]] = []
        for target in chosen:
            tpg = target.tpgs[0] if target.tpgs else target.path / "tpgt_1"
            steps = [("mkdir", str(it), "") for it in (target.path, tpg) if not it.exists()]
            changes.append((f"make the target ib.{target.number} on {target.title}", steps))

            lun = next((key for key, it in target.luns.items() if it == self.backstore), None)
            if lun is None:
                lun = tpg / f"lun/lun_{free}"
                changes.append((f"make LUN {free} on {target.title}", self.lun_steps(target, lun)))
            for host in self.hosts:
                excluded = lun_numbers.mapped(self.config, [target], host) | retired
                changes += self.host_changes(target, tpg / f"acls/0x{host}", lun, excluded)
            self.warn_of_own_acls(target)
        return changes + [change for target in chosen for change in self.enabling(target)]

    def lun_steps(self, target: Target, lun: Path) -> list[Step]:
        """Each port has an ALUA group of its own, so that the admin can prefer one."""
        group = group_for(self.backstore, target)
        steps: list[Step] = [] if group.exists() else [("mkdir", str(group), "")]
        if not group.exists() or not read(group / "tg_pt_gp_id"):
            number = lun_numbers.lowest(self.group_ids | {0})
            self.group_ids.add(number)
            steps.append(("control", f"{group}/tg_pt_gp_id", str(number)))
        return [
            *steps,
            ("control", f"{group}/alua_access_type", IMPLICIT_ALUA),
            ("mkdir", str(lun), ""),
            ("link", f"{lun}/backstore", str(self.backstore)),
            ("write", f"{lun}/alua_tg_pt_gp", group.name),
        ]

    def host_changes(
        self, target: Target, acl: Path, lun: Path, excluded: set[int]
    ) -> Iterator[tuple[str, list[Step]]]:
        host, write_protect = names.describe(acl.name), str(int(self.is_read_only))
        is_unfinished = UNFINISHED_ACLS.exists() and str(acl) in read(UNFINISHED_ACLS).splitlines()
        source = acl if acl.exists() and not is_unfinished else self.group_of(target, acl)
        luns = target.mappings(source) if source else {}
        own = [index for index, it in luns.items() if it == str(lun)]
        if source == acl and own:
            self.check_access(target, acl, own[0])
            return

        if not acl.exists():
            yield f"admit {host} on {target.title}", [("mkdir", str(acl), "")]
        if source and source != acl:
            steps = [
                step
                for index, it in luns.items()
                if index not in own
                for step in mapping_steps(
                    acl, index, it, read(source / f"lun_{index}/write_protect")
                )
            ]
            self.groups[acl] = source
            self.copied |= {target.backstores[it] for it in luns.values()}
            yield f"give it the LUNs that it has as one of {names.describe(source.name)}", steps

        excluded = excluded | luns.keys()
        own = own or [index for index, it in target.mappings(acl).items() if it == str(lun)]
        if own:
            index = own[0]
        else:
            index = lun_numbers.lowest(excluded) if index_of(lun) in excluded else index_of(lun)
        access = ", read-only" if self.is_read_only else ""
        text = f"give {host} the disk as LUN {index} on {target.title}{access}"
        yield text, mapping_steps(acl, index, str(lun), write_protect)

    def copy_saved_mappings(self) -> None:
        """Gives new ACLs those LUNs of their groups too that are saved, but not served."""
        absent = set(map(saved.path_of, saved.absent_backstores(self.config)))
        tpgs = {f"0x{target['wwn'][3:]}": tpg for target, tpg in saved.tpgs(self.config)}
        for acl, group in self.groups.items():
            tpg = tpgs[acl.parents[2].name]
            luns = {lun["index"] for lun in tpg["luns"] if lun["storage_object"] in absent}
            new, old = (
                saved.find(tpg["node_acls"], "node_wwn", f"ib.{it.name[2:]}") for it in (acl, group)
            )
            if new and old:
                for mapped in [it for it in old["mapped_luns"] if it["tpg_lun"] in luns]:
                    saved.put(new["mapped_luns"], "index", mapped)

    def check_access(self, target: Target, acl: Path, index: int) -> None:
        if (read(acl / f"lun_{index}/write_protect") == "1") != self.is_read_only:
            host, access = (
                names.describe(acl.name),
                "writable" if self.is_read_only else "read-only",
            )
            raise Failure(
                f"{host} has the disk {access} on {target.title}; unexport it --from {host} first"
            )

    def group_of(self, target: Target, acl: Path) -> Path | None:
        """The group whose place a new ACL takes for its hosts."""
        groups = [it for it in target.acls if names.covers(it.name[2:], acl.name[2:])]
        # The name of a group ends with the length of its prefix.
        group = max(groups, key=lambda it: (it.name[-2:], it.name), default=None)
        for backstore in target.backstores_of(group.name).values() if group else []:
            if any("/" in holder for holder in reservations.holders(backstore)):
                raise Failure(
                    f"{names.describe(acl.name)} is in a group whose hosts have keys on"
                    f" {backstore.name}, which an ACL of its own would not have"
                )
        return group

    def warn_of_own_acls(self, target: Target) -> None:
        others = [
            names.describe(acl.name)
            for acl in target.acls
            if acl.name[2:] not in self.hosts
            and any(names.covers(host, acl.name[2:]) for host in self.hosts)
        ]
        if others:
            warn(
                f"these have ACLs of their own on {target.title}, which stay as they are: {listing(others)}"
            )

    def enabling(self, target: Target) -> Iterator[tuple[str, list[Step]]]:
        if target.is_enabled:
            return
        if saved.find(self.config["targets"], "wwn", f"ib.{target.number}") or any(
            backstore != self.backstore for backstore in target.luns.values()
        ):
            warn(f"{target.title} stays disabled until 'srptctl resume {target.title}'")
        else:
            tpg = target.tpgs[0] if target.tpgs else target.path / "tpgt_1"
            yield f"enable {target.title}", [("enable", f"{tpg}/enable", "1")]
