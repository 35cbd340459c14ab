# SPDX-License-Identifier: GPL-2.0
"""What targetcli has saved, how that differs from what is served, and changes to it.

rtslib can only save all that is served, which drops the rest, and takes a time that grows with the
square of the LUNs. So targets are compared and changed here, an entry at a time.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import backstores
import clustered
import layout
from backstores import saved_name
from machine import Failure, read, replace_file
from targets import Target, index_of, luns_of

try:
    import rtslib_fb  # type: ignore
except ImportError:
    raise Failure("rtslib is missing; install targetcli") from None

rtslib = rtslib_fb
FILE = Path(rtslib.root.default_save_file)
# Has a copy of FILE for each backstore or target that a restore had to leave out, under its name.
UNSERVED = FILE.parent / "unserved"

# As in saveconfig.json.
Config = dict[str, Any]


@contextmanager
def rtslib_errors() -> Iterator[None]:
    try:
        yield
    except rtslib.RTSLibError as error:
        raise Failure(f"rtslib: {error}; run 'srptctl doctor'") from None


@rtslib_errors()
def start_lio() -> Any:
    """Loads LIO, and gives it targetcli's directory for its files. Returns rtslib's root."""
    FILE.parent.mkdir(parents=True, exist_ok=True)
    return rtslib.RTSRoot()


def load(file: Path = FILE) -> Config:
    """Without the LUNs of a cluster, which targetcli saves too."""
    try:
        config = dict(json.loads(file.read_text())) if file.exists() else {}
        config = {"fabric_modules": [], "storage_objects": [], "targets": []} | config
        for _, tpg in tpgs(config, None):
            for acl in tpg.setdefault("node_acls", []):
                acl.setdefault("mapped_luns", [])
            tpg.setdefault("luns", [])
        clustered.leave_out(config)
    except (ValueError, TypeError, AttributeError) as error:
        raise Failure(f"{file} is damaged ({error}); see {FILE.parent}/backup") from None
    return config


def store(config: Config) -> bool:
    """Returns whether that is a change."""
    if config == load():
        return False
    replace_file(FILE, json.dumps(config, sort_keys=True, indent=2) + "\n", 0o600)
    return True


def path_of(backstore: Config) -> str:
    """As targetcli and a saved LUN name it."""
    return f"/backstores/{backstore.get('plugin')}/{backstore.get('name')}"


def copy_name(entry: Config) -> str:
    """That of a backstore's or a target's file in UNSERVED."""
    return f"{entry['plugin']}.{entry.get('name')}" if "plugin" in entry else str(entry.get("wwn"))


def tpgs(config: Config, fabric: str | None = "srpt") -> list[tuple[Config, Config]]:
    """Each with its target."""
    targets = [it for it in config["targets"] if fabric in (None, it.get("fabric"))]
    return [(target, tpg) for target in targets for tpg in target.get("tpgs", [])]


def find(entries: list[Config], key: str, value: object) -> Config | None:
    return next((entry for entry in entries if entry.get(key) == value), None)


def find_backstore(config: Config, path: str) -> Config | None:
    return next((it for it in config["storage_objects"] if path_of(it) == path), None)


def absent_backstores(config: Config) -> list[Config]:
    present = set(map(saved_name, backstores.all_backstores()))
    return [it for it in config["storage_objects"] if path_of(it) not in present]


def absent_targets(config: Config, targets: list[Target]) -> list[Config]:
    present = {f"ib.{target.number}" for target in targets}
    return [
        it for it in config["targets"] if it.get("fabric") == "srpt" and it["wwn"] not in present
    ]


@rtslib_errors()
def dump_backstore(backstore: Path) -> Config:
    return dict(rtslib.tcm.StorageObject.so_from_path(str(backstore)).dump())


def dump_tpg(tpg: Path) -> Config:
    """Without its LUNs and ACLs."""
    return {
        "tag": int(tpg.name.removeprefix("tpgt_")),
        "enable": read(tpg / "enable") == "1",
        "attributes": {file.name: int(read(file)) for file in sorted(tpg.glob("attrib/*"))},
        "luns": [],
        "node_acls": [],
        "portals": [],
    }


def dump_lun(lun: Path, backstore: Path) -> Config:
    groups = [value for _, _, value in layout.settings(lun / "alua_tg_pt_gp") if value != "NULL"]
    return {
        "index": index_of(lun),
        "storage_object": saved_name(backstore),
        "alua_tg_pt_gp_name": groups[0] if groups else None,
    }


def dump_mapping(acl: Path, index: int, lun: str) -> Config:
    with open(f"{acl}/lun_{index}/write_protect", "rb", buffering=0) as file:
        is_protected = file.read(1) == b"1"
    return {"index": index, "tpg_lun": int(lun.rpartition("_")[2]), "write_protect": is_protected}


def dump_target(target: Target) -> Config:
    dumps = {tpg: dump_tpg(tpg) for tpg in target.tpgs}
    for lun, backstore in target.luns.items():
        dumps[lun.parents[1]]["luns"].append(dump_lun(lun, backstore))
    for acl in target.acls:
        mapped = [dump_mapping(acl, *it) for it in target.mappings(acl).items()]
        entry = {"node_wwn": f"ib.{acl.name[2:]}", "mapped_luns": mapped}
        dumps[acl.parents[1]]["node_acls"].append(entry)
    return {"fabric": "srpt", "wwn": f"ib.{target.number}", "tpgs": list(dumps.values())}


def agrees(served: object, saved: object) -> bool:
    """Whatever the order of lists, and apart from the keys that only one of them has."""
    if isinstance(served, list) and isinstance(saved, list):
        keys = "wwn", "node_wwn", "index", "tag", "name"
        one, other = (
            sorted(entries, key=lambda it: str(next((it[key] for key in keys if key in it), "")))
            for entries in (served, saved)
        )
        return len(one) == len(other) and all(map(agrees, one, other))
    if isinstance(served, dict) and isinstance(saved, dict):
        # LIO changes the status by itself.
        keys_of_both = (served.keys() & saved.keys()) - {"alua_access_status"}
        return all(
            served[key] == saved[key] or agrees(served[key], saved[key]) for key in keys_of_both
        )
    return served == saved


def is_saved(config: Config, targets: list[Target]) -> bool:
    """Whether `config` has the targets and their backstores as they are served."""
    saved_targets = [it for it in config["targets"] if it.get("fabric") == "srpt"]
    stores = {path_of(it): it for it in config["storage_objects"]}
    served: Config = {
        "targets": list(map(dump_target, targets)),
        "storage_objects": list(map(dump_backstore, clustered.backstores())),
    }
    clustered.leave_out(served)
    return agrees(served["targets"], saved_targets) and all(
        agrees(dump_backstore(it), stores.get(saved_name(it)))
        for it in backstores.backstores_of(targets)
        if not clustered.is_clustered(it)
    )


def put(entries: list[Config], key: str, entry: Config, same: str | None = None) -> Config:
    """Adds an entry, unless there is one with its `key`. That must have the `same` value too."""
    old = find(entries, key, entry[key])
    if old is None:
        entries.append(entry)
    elif same and old.get(same) != entry[same]:
        raise Failure(f"{FILE} has another {same} than is served; run 'srptctl doctor'")
    return old or entry


def add_backstore(config: Config, backstore: Path, targets: list[Target]) -> None:
    """Puts it in `config` as it is served, with its LUNs in `targets` and their mappings."""
    entry, old = dump_backstore(backstore), find_backstore(config, saved_name(backstore))
    if old is None:
        config["storage_objects"].append(entry)
    elif old.get("wwn") != entry["wwn"]:
        raise Failure(f"{FILE} has another disk as {backstore.name}; run 'srptctl doctor'")
    else:
        old["alua_tpgs"] = old.get("alua_tpgs", [])
        for group in entry["alua_tpgs"]:
            put(old["alua_tpgs"], "name", group)

    for target, lun in luns_of(backstore, targets):
        blank: Config = {"fabric": "srpt", "wwn": f"ib.{target.number}", "tpgs": []}
        tpg = put(put(config["targets"], "wwn", blank)["tpgs"], "tag", dump_tpg(lun.parents[1]))
        put(tpg["luns"], "index", dump_lun(lun, backstore), same="storage_object")
        for acl in target.acls:
            for index in [key for key, it in target.mappings(acl).items() if it == str(lun)]:
                blank = {"node_wwn": f"ib.{acl.name[2:]}", "mapped_luns": []}
                mapped = put(tpg["node_acls"], "node_wwn", blank)["mapped_luns"]
                put(mapped, "index", dump_mapping(acl, index, str(lun)), same="tpg_lun")
