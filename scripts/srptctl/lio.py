# SPDX-License-Identifier: GPL-2.0
"""What targetcli has saved, and what of that is served."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from machine import Failure

try:
    import rtslib_fb  # type: ignore
except ImportError:
    raise Failure("rtslib is missing; install targetcli") from None

rtslib = rtslib_fb
SAVED = Path(rtslib.root.default_save_file)

# As in saveconfig.json.
Config = dict[str, Any]


@contextmanager
def rtslib_errors() -> Iterator[None]:
    try:
        yield
    except rtslib.RTSLibError as error:
        raise Failure(f"rtslib: {error}; run 'srptctl doctor'") from None


@rtslib_errors()
def dump_targets() -> list[Config]:
    return [target.dump() for target in rtslib.FabricModule("srpt").targets]


def path_of(backstore: Config) -> str:
    """As targetcli and a saved LUN name it."""
    return f"/backstores/{backstore.get('plugin')}/{backstore.get('name')}"


def saved_config() -> Config:
    try:
        return dict(json.loads(SAVED.read_text())) if SAVED.exists() else {}
    except (ValueError, TypeError) as error:
        raise Failure(f"{SAVED} is damaged ({error}); see {SAVED.parent}/backup") from None


@rtslib_errors()
def absent_backstores(config: Config) -> list[Config]:
    present = {(it.plugin, it.name) for it in rtslib.tcm.StorageObject.all()}
    saved = config.get("storage_objects", [])
    return [it for it in saved if (it.get("plugin"), it.get("name")) not in present]


def canonical(value: object) -> object:
    """Without the order of lists, and without what changes by itself."""
    if isinstance(value, list):
        return sorted(map(canonical, value), key=json.dumps)
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value) if key != "alua_access_status"}
    return value


def srpt_part(targets: list[Config], backstores: list[Config]) -> object:
    targets = [target for target in targets if target["fabric"] == "srpt"]
    tpgs = [tpg for target in targets for tpg in target["tpgs"]]
    used = {lun["storage_object"] for tpg in tpgs for lun in tpg["luns"]}
    backstores = [it for it in backstores if path_of(it) in used]
    return canonical({"targets": targets, "backstores": backstores})


@rtslib_errors()
def is_saved() -> bool:
    backstores = [backstore.dump() for backstore in rtslib.tcm.StorageObject.all()]
    config = saved_config()
    try:
        saved = srpt_part(config.get("targets", []), config.get("storage_objects", []))
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return saved == srpt_part(dump_targets(), backstores)
