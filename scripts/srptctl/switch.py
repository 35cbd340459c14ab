# SPDX-License-Identifier: GPL-2.0
"""srptctl switch and reload."""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import clustered
import layout
import limits
import machine
import names
import reservations
from backstores import backstores_of
from machine import (
    DEBUGFS,
    FABRIC,
    LISTENER,
    STATE,
    UNFINISHED,
    Driver,
    Failure,
    module_of,
    run,
    warn,
)
from stuck import stuck_luns
from targets import Target, all_targets, ports_in_sysfs

C_PARAMETERS = "srp_max_req_size", "srpt_srq_size", "srpt_service_guid"
# The Rust driver's options, while the C driver is loaded.
KEPT_OPTIONS = STATE / "options.json"
# The targets that the C driver cannot have. The next change makes them again.
LEFT_OUT = STATE / "left-out.json"
# The steps that give ACLs their tags, while the driver has none.
KEPT_TAGS = STATE / "tags.json"


@dataclass
class Snapshot:
    """All that has to be the same under the next driver."""

    # The driver that is wanted.
    kind: str
    options: dict[str, str]
    has_default_guid: bool
    port: int
    targets: layout.Layout


def store(path: Path, value: object) -> None:
    machine.replace_file(path, json.dumps(value))


def take_snapshot(driver: Driver, kind: str) -> Snapshot:
    options = json.loads(KEPT_OPTIONS.read_text()) if KEPT_OPTIONS.exists() else {}
    options |= driver.parameters
    # The listener is started through configfs, which both drivers have.
    options["rdma_cm_port"] = "0"
    return Snapshot(
        kind,
        options,
        machine.node_guids()[:1] == [options["srpt_service_guid"]]
        and "srpt_service_guid" not in machine.options_at_boot(),
        machine.listening_port(driver),
        (json.loads(LEFT_OUT.read_text()) if LEFT_OUT.exists() else {}) | layout.current(),
    )


def losses_under_c(driver: Driver, targets: list[Target]) -> Iterator[str]:
    for target in targets:
        if not target.is_present or not target.port["gid"].endswith(target.number):
            yield f"target ib.{target.number} would be gone under C: no port has that name now"
        for acl in target.acls:
            if names.is_for_rust_only(acl.name[2:], target.is_infiniband):
                yield f"the C driver would not match ACL {acl.name} of {target.title}"
    guid = driver.parameters["srpt_service_guid"]
    for channel in machine.records(DEBUGFS / "channels") if DEBUGFS.exists() else []:
        if channel["acl"] != channel["initiator"]:
            yield f"the C driver would not admit {channel['peer']} on {channel['port']}"
        if channel.get("service_guid", guid) != guid:
            yield f"the C driver would not answer to the service GUID that {channel['peer']} uses"


def take_down(targets: layout.Layout) -> None:
    if FABRIC.exists():
        layout.remove(targets)
        FABRIC.rmdir()
    for module in "ib_srpt_rs", "ib_srpt":
        if Path("/sys/module", module).exists():
            run("rmmod", module)


def load(kind: str, snapshot: Snapshot) -> None:
    module = module_of(kind)
    if module is None:
        raise Failure(f"this kernel has no {kind} driver")
    options = {
        name: value
        for name, value in snapshot.options.items()
        if kind == "rust" or name in C_PARAMETERS
    }
    # Left to its default, the Rust driver answers to the GUIDs of the other adapters too.
    if kind == "rust" and snapshot.has_default_guid:
        options["srpt_service_guid"] = "0"
    # modprobe.d may spell a value in a way that only the Rust driver reads.
    own = ["--config=/dev/null"] if kind == "c" else []
    run("modprobe", "--ignore-install", *own, module, *map("=".join, options.items()))
    if machine.loaded_driver().is_rust != (kind == "rust"):
        raise Failure(f"an alias in modprobe.d sends {module} to the other driver")


def create_with_tags(targets: layout.Layout) -> None:
    """Under a driver that has no tags, they are kept for the next that has."""
    tags: list[layout.Step] = json.loads(KEPT_TAGS.read_text()) if KEPT_TAGS.exists() else []
    tags += filter(layout.is_tag, layout.steps(targets, "write"))
    store(KEPT_TAGS, tags)
    layout.create(
        {name: [it for it in steps if not layout.is_tag(it)] for name, steps in targets.items()}
    )
    if limits.CONTROL.exists():
        layout.apply([step for step in tags if Path(step[1]).exists()], ExitStack())
        KEPT_TAGS.unlink()


def bring_up(kind: str, snapshot: Snapshot, keys: reservations.Keys) -> layout.Layout:
    """Returns the targets that this driver cannot have."""
    load(kind, snapshot)
    FABRIC.mkdir()
    if snapshot.port:
        LISTENER.write_text(str(snapshot.port))
    targets = snapshot.targets
    if kind == "c":
        known = {names.digits(it) for port in ports_in_sysfs() for it in port["targets"].split(",")}
        targets = {name: steps for name, steps in targets.items() if names.digits(name) in known}
    keys.restore(layout.acls(targets))
    limits.restore()
    create_with_tags(targets)
    return {name: steps for name, steps in snapshot.targets.items() if name not in targets}


def replace(kinds: list[str], snapshot: Snapshot) -> float:
    """Serves with the first of the drivers that works, and returns the length of the pause."""
    links = (Path(target) for _, _, target in layout.steps(snapshot.targets, "link"))
    keys = reservations.Keys({path for path in links if not path.is_relative_to(FABRIC)})
    store(UNFINISHED, asdict(snapshot))
    problem = None
    for kind in kinds:
        try:
            keys.note_losses()
            current, start = layout.current(), time.monotonic()
            take_down(current)
            left_out = bring_up(kind, snapshot, keys)
        except (Failure, OSError) as error:
            problem = problem or error
            continue
        store(LEFT_OUT, left_out)
        UNFINISHED.unlink()
        for name in left_out:
            warn(f"ib.{names.digits(name)} is gone until 'srptctl switch rust'")
        if problem:
            raise Failure(f"{problem}; rolled back, and the {kind} driver serves")
        return time.monotonic() - start
    raise Failure(f"{problem}; the rollback failed too: mend that, and run 'srptctl reload'")


def check_losses(driver: Driver, kind: str, force: bool) -> None:
    targets = all_targets()
    losses = list(reservations.losses(backstores_of(targets)))
    if kind == "c" and driver.is_rust:
        losses += losses_under_c(driver, targets)
        if limits.in_force():
            warn("the limits of hosts are not in force under the C driver")
    losses += stuck_luns(backstores_of(targets))
    for loss in dict.fromkeys(losses):
        warn(loss)
    if losses and not force:
        raise Failure("nothing was changed; use --force to go on regardless")


def unfinished(force: bool) -> Snapshot | None:
    """That of a change that was killed or has failed, unless the targets are back or were changed."""
    if not UNFINISHED.exists():
        return None
    snapshot, current = Snapshot(**json.loads(UNFINISHED.read_text())), layout.current()

    def lacks(these: layout.Layout, those: layout.Layout, *kinds: str) -> bool:
        have = set(map(tuple, layout.steps(these, *kinds)))
        return not have.issuperset(map(tuple, layout.steps(those, *kinds)))

    # TPGs are disabled first and enabled last, so while one is enabled a change has left nothing out.
    is_enabled = bool(layout.steps(current, "enable"))
    is_changed = lacks(snapshot.targets, current, "mkdir", "link") or (
        is_enabled and lacks(current, snapshot.targets, "mkdir", "link")
    )
    if not is_changed and (not is_enabled or lacks(current, snapshot.targets, "enable")):
        return snapshot
    if is_changed and not force:
        raise Failure(
            f"the targets have changed since a change that did not end; {UNFINISHED} has the old"
            " ones. Use --force to forget those"
        )
    UNFINISHED.unlink()
    return None


def change(wanted: str | None, force: bool) -> None:
    """To the driver that is `wanted`, or to the same one."""
    machine.take_lock()
    if snapshot := unfinished(force):
        print("Putting back the targets of a change that did not end.")
        kinds = [wanted or snapshot.kind, "rust", "c"]
    else:
        driver = machine.loaded_driver()
        kind = wanted or kind_of(driver)
        if wanted == kind_of(driver):
            print(f"The {wanted} driver serves already.")
            return
        clustered.refuse(clustered.backstores(), "first put this node in standby")
        if not Path("/sys/module", driver.module, "initstate").exists():
            raise Failure("the driver is built into the kernel")
        if module_of(kind) is None:
            raise Failure(f"this kernel has no {kind} driver")
        snapshot = take_snapshot(driver, kind)
        check_losses(driver, kind, force)
        if driver.is_rust:
            store(KEPT_OPTIONS, driver.parameters)
        # After an upgrade the old Rust module is gone, and C is the only way back.
        kinds = [kind, "rust", "c"] if driver.is_rust else [kind, "c"]

    machine.ignore_signals()
    pause = replace(kinds, snapshot)
    if kinds[0] == "rust":
        KEPT_OPTIONS.unlink(missing_ok=True)
    print(f"The {kinds[0]} driver serves, after a pause of {pause:.1f} s.")


def kind_of(driver: Driver) -> str:
    return "rust" if driver.is_rust else "c"


def switch(arguments: argparse.Namespace) -> None:
    change(arguments.driver, arguments.force)


def reload(arguments: argparse.Namespace) -> None:
    change(None, arguments.force)
