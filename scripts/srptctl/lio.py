# SPDX-License-Identifier: GPL-2.0
"""The srpt fabric's configuration, through rtslib."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from machine import Failure

try:
    import rtslib_fb as rtslib  # type: ignore
except ImportError:
    raise Failure("rtslib is missing; install targetcli") from None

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


@rtslib_errors()
def delete_targets() -> None:
    """Returns once the backends have ended their commands."""
    for target in rtslib.FabricModule("srpt").targets:
        target.delete()


@rtslib_errors()
def create_disabled(targets: list[Config]) -> None:
    def fail(message: str) -> None:
        raise Failure(message)

    for target in targets:
        tpgs = [tpg | {"enable": False} for tpg in target["tpgs"]]
        # rtslib takes apart what it is given.
        copy = json.loads(json.dumps(target | {"tpgs": tpgs}))
        rtslib.Target.setup(rtslib.FabricModule("srpt"), copy, fail)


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
    backstores = [it for it in backstores if f"/backstores/{it['plugin']}/{it['name']}" in used]
    return canonical({"targets": targets, "backstores": backstores})


@rtslib_errors()
def is_saved() -> bool:
    backstores = [backstore.dump() for backstore in rtslib.tcm.StorageObject.all()]
    try:
        config = json.loads(SAVED.read_text()) if SAVED.exists() else {}
        saved = srpt_part(config.get("targets", []), config.get("storage_objects", []))
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return saved == srpt_part(dump_targets(), backstores)
