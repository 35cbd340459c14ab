# SPDX-License-Identifier: GPL-2.0
"""srptctl limit, and what doctor says of limits."""

import argparse
from collections.abc import Iterator
from shlex import quote

import limits
import machine
from findings import Finding
from hosts import Hosts, is_group, key_of, title_of
from limits import Limit, Limits
from machine import Driver, Failure, warn
from targets import Target, all_targets
from values import listing


def state_of(key: str, stored: Limits, live: Limits, hosts: Hosts) -> str:
    if stored.get(key) != live.get(key):
        return "not in force" if key in stored else "not saved"
    if not hosts.has(key):
        return "no such host"
    return "each member" if covers_a_group(key, hosts) else ""


def covers_a_group(key: str, hosts: Hosts) -> bool:
    return any(key in acl.keys and is_group(acl.keys[-1]) for acl in hosts.acls)


def list_limits(hosts: Hosts) -> None:
    stored, live = limits.load(), limits.in_force()
    rows = [["HOST", "IOPS", "BANDWIDTH", "DEPTH", ""]]
    for key, limit in sorted((live | stored).items(), key=lambda it: title_of(it[0])):
        values = [limits.show(it, limit[it]) if it in limit else "-" for it in limits.RANGES]
        rows.append([title_of(key), *values, state_of(key, stored, live, hosts)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    print("\n".join(lines) if len(rows) > 1 else "No host has a limit.")


def save_tag(key: str, hosts: Hosts) -> None:
    """A limit that goes by a tag covers all ports, and survives a reboot, only if the tag does."""
    # It needs rtslib, which is slow to load.
    import saved

    config = saved.load()
    acls = [it for it in hosts.acls if key in it.keys] + hosts.untagged(key)
    for it in hosts.untagged(key) if limits.CONTROL.exists() else []:
        (it.path / "tag").write_text(title_of(key))
    tagged = {(key_of(it.path.parents[2].name), it.keys[-1]) for it in acls}
    for target, tpg in saved.tpgs(config):
        for acl in tpg["node_acls"]:
            if (key_of(target["wwn"]), key_of(acl["node_wwn"])) in tagged:
                acl["tag"] = title_of(key)
    saved.store(config)


def change(text: str, wanted: Limit, hosts: Hosts) -> None:
    """Without anything `wanted`, clears the limit."""
    stored, live = limits.load(), limits.in_force()
    key = hosts.find(text, {*stored, *live})
    if not limits.CONTROL.exists() and key not in stored and any("tag=" in it for it in stored):
        raise Failure("this driver cannot tell which ACLs have a tag; run 'srptctl switch rust'")
    # An ACL may have had a limit before it got its tag.
    keys = [*sorted({it for acl in hosts.acls if acl.keys[0] == key for it in acl.keys[1:]}), key]
    old = {kind: value for it in keys for kind, value in (live | stored).get(it, {}).items()}
    new = old | wanted if wanted else {}
    stored = {it: limit for it, limit in stored.items() if it not in keys}
    if new and len(stored) >= limits.MAX_HOSTS:
        raise Failure(f"at most {limits.MAX_HOSTS} hosts can have a limit")

    machine.ignore_signals()
    if new and key.startswith("tag="):
        save_tag(key, hosts)
    limits.store(stored | {key: new} if new else stored)
    for it in reversed(keys) if limits.CONTROL.exists() else []:
        limits.enforce(it, new if it == key else {})

    who = f"Each member of {title_of(key)}" if covers_a_group(key, hosts) else title_of(key)
    print(f"{who} is limited to {limits.describe(new)}." if new else f"{who} has no limit.")
    if new and not limits.CONTROL.exists():
        warn("that is saved, but the driver that is loaded has no limits; see 'srptctl doctor'")


def limit(arguments: argparse.Namespace) -> None:
    wanted = {it: value for it in limits.RANGES if (value := getattr(arguments, it))}
    for kind, (least, most) in limits.RANGES.items():
        if not least <= wanted.get(kind, least) <= most:
            ends = f"{limits.show(kind, least)} to {limits.show(kind, most)}"
            raise Failure(f"--{kind} must be from {ends}, not {limits.show(kind, wanted[kind])}")
    if arguments.host is None:
        if wanted or arguments.clear:
            raise Failure("no host is named")
        list_limits(Hosts(all_targets()))
    elif bool(wanted) == arguments.clear:
        raise Failure("give either --clear, or any of --iops, --bandwidth and --depth")
    else:
        machine.take_lock()
        change(arguments.host, wanted, Hosts(all_targets()))


def limit_findings(driver: Driver, targets: list[Target]) -> Iterator[Finding]:
    try:
        stored, live = limits.load(), limits.in_force()
    except Failure as error:
        yield Finding(f"{error}.", f"mv {limits.FILE} {limits.FILE}.damaged  # and set them again")
        return
    if lacking := [title_of(key) for key, limit in stored.items() if live.get(key) != limit]:
        problem = f"The limits of {listing(lacking)} are not in force"
        if not driver.is_rust:
            yield Finding(f"{problem}: the C driver has none.", "srptctl switch rust")
            return
        yield Finding(f"{problem}.", "srptctl restore")
    hosts = Hosts(targets) if stored or live else None
    for key, limit in (live | stored).items():
        title = title_of(key)
        if hosts and targets and not hosts.has(key):
            fix = (
                f"srptctl limit --clear -- {quote(title)}  # unless its ACL or tag is to come back"
            )
            yield Finding(f"The limit of {title} applies to no host.", fix)
            continue
        options = " ".join(f"--{kind} {value}" for kind, value in limit.items())
        fix = f"srptctl limit {options} -- {quote(title)}"
        if key not in stored:
            yield Finding(f"The limit of {title} would not survive a reboot.", fix)
        elif hosts and key.startswith("tag=") and (acls := hosts.untagged(key)):
            ports = listing(sorted({acl.port for acl in acls}))
            yield Finding(f"The limit of {title} leaves out {ports}, where it has no tag.", fix)
