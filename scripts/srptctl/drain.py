# SPDX-License-Identifier: GPL-2.0
"""srptctl drain and resume."""

import argparse
import time
from collections import Counter
from pathlib import Path

from machine import STATE, Failure, read, rust_driver, take_lock
from targets import Target, all_targets, linked, targets_of_port

# Optimized or not.
ACTIVE_STATES = "0", "1"
# multipathd tests an idle path every 20 seconds.
NOTICE_SECONDS = 25


def group_of(lun: Path) -> Path | None:
    """Its ALUA target port group. A passed-through device has none."""
    backstore, text = linked(lun), read(lun / "alua_tg_pt_gp")
    if backstore is None or not text:
        return None
    return backstore / "alua" / text.splitlines()[0].partition(": ")[2]


def is_active(lun: Path) -> bool:
    group = group_of(lun)
    return group is None or (
        read(group / "alua_access_state") in ACTIVE_STATES
        and read(lun / "alua_tg_pt_offline") == "0"
    )


def exported(target: Target) -> set[Path]:
    is_up = target.is_present and target.is_enabled
    return {backstore for lun, backstore in target.luns.items() if is_up and is_active(lun)}


def in_use(target: Target) -> set[Path]:
    acls = {channel["acl"] for channel in target.channels() if channel["state"] == "live"}
    return {backstore for acl in acls for backstore in target.backstores_of(acl).values()}


def last_paths(port: list[Target], others: list[Target]) -> list[str]:
    """A LUN that is in use needs another port on which it is in use too."""
    ours = {backstore for target in port for backstore in exported(target)}
    busy = {backstore for target in port for backstore in in_use(target)}
    for other in others:
        ours -= exported(other) - (busy - in_use(other))
    return sorted(backstore.name for backstore in ours)


def journal_of(port: list[Target]) -> tuple[Path, list[str]]:
    """The LUNs that a drain has set offline."""
    path = STATE / f"drained-{port[0].port['gid']}"
    return path, read(path).splitlines() if path.exists() else []


def turn_away(port: list[Target]) -> None:
    """ALUA's state "offline" belongs to one port, whatever its group.

    Standby would not do: Linux then sends that path no reads, which are how multipathd tests LIO's
    paths, and so does not notice its end.
    """
    path, earlier = journal_of(port)
    luns = [lun for target in port for lun in target.luns if group_of(lun)]
    luns = [lun for lun in luns if read(lun / "alua_tg_pt_offline") == "0"]
    path.write_text("\n".join([*earlier, *map(str, luns)]))
    for lun in luns:
        (lun / "alua_tg_pt_offline").write_text("1")


def command_counts(target: Target) -> dict[tuple[str, str], str]:
    return {(row["acl"], row["lun"]): row["commands"] for row in target.rows("luns")}


def await_notice(port: list[Target], timeout: float) -> None:
    """Until the hosts have met the state "offline" on each LUN, and so have left the path.

    A host that is disconnected sooner holds its I/O there, for its fast_io_fail_tmo.
    """
    start, counts = time.monotonic(), command_counts(port[0])
    errors = {row["id"]: int(row["errors"]) for row in port[0].channels()}
    while time.monotonic() - start < timeout:
        now = command_counts(port[0])
        refusals: Counter[tuple[str, str, str]] = Counter()
        for row in port[0].channels():
            host = row["acl"], row["peer"], row["initiator"]
            refusals[host] += int(row["errors"]) - errors.get(row["id"], 0)
        acls = Counter(acl for acl, _, _ in refusals)
        luns = {acl: {str(lun) for it in port for lun in it.backstores_of(acl)} for acl in acls}
        # The counts of a LUN do not tell the hosts of one ACL apart.
        if all(
            acls[acl] == 1
            and count >= len(luns[acl])
            and all(now.get((acl, lun)) != counts.get((acl, lun)) for lun in luns[acl])
            for (acl, _, _), count in refusals.items()
        ):
            time.sleep(1 if refusals else 0)
            return
        time.sleep(0.5)


def await_commands(
    target: Target, timeout: float, luns: set[tuple[str, str]] | None = None
) -> str | None:
    """Waits for the commands that are in flight now, or for those of some ACLs and LUNs.

    Returns what is stuck, if anything is.
    """
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        busy = [row for row in target.channels() if row["inflight"] != "0"]
        busy = [row for row in busy if luns is None or (row["acl"], row["oldest_lun"]) in luns]
        old = [row for row in busy if int(row["oldest_ms"]) >= waited * 1000]
        if not old:
            return None
        if waited >= timeout:
            return "LUN {oldest_lun} of {peer} still has a command, in stage {oldest_stage}".format_map(
                old[0]
            )
        time.sleep(0.1)


def await_idle(target: Target, timeout: float) -> None:
    if stuck := await_commands(target, timeout):
        raise Failure(f"{stuck}; drain {target.title} again, or resume it")


def set_enabled(port: list[Target], value: str) -> None:
    for tpg in [tpg for target in port for tpg in target.tpgs]:
        # LIO ignores a write that changes nothing, although another TPG may have changed the port.
        if read(tpg / "enable") == value and port[0].is_enabled != (value == "1"):
            (tpg / "enable").write_text("0" if value == "1" else "1")
        (tpg / "enable").write_text(value)


def drain(arguments: argparse.Namespace) -> None:
    rust_driver()
    targets = all_targets()
    port = targets_of_port(targets, arguments.port)
    take_lock()
    last = last_paths(port, [target for target in targets if target not in port])
    if last and not arguments.force:
        raise Failure(
            f"{port[0].title} is the last path to {', '.join(last)}; "
            "log in through another port, or use --force"
        )
    turn_away(port)
    await_notice(port, min(arguments.timeout, NOTICE_SECONDS))
    await_idle(port[0], arguments.timeout)
    set_enabled(port, "0")
    # A passed-through LUN has taken commands until now.
    await_idle(port[0], arguments.timeout)
    print(f"{port[0].title} is drained and disabled.")


def resume(arguments: argparse.Namespace) -> None:
    rust_driver()
    port = targets_of_port(all_targets(), arguments.port)
    take_lock()
    path, drained = journal_of(port)
    for lun in [lun for target in port for lun in target.luns if str(lun) in drained]:
        (lun / "alua_tg_pt_offline").write_text("0")
    set_enabled(port, "1")
    path.unlink(missing_ok=True)
    print(f"{port[0].title} is enabled.")
    for lun in [lun for target in port for lun in target.luns if not is_active(lun)]:
        print(f"ALUA keeps its {lun.name} out of service, which no drain has done.")
