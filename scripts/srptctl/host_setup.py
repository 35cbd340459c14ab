# SPDX-License-Identifier: GPL-2.0
"""srptctl host-setup: prints a script that installs srpt-host on a host, and runs it."""

import argparse
from collections import defaultdict
from pathlib import Path

import clustered
import names
import pacemaker
from machine import Failure, loaded_driver, read, warn
from targets import Target, all_targets

PROGRAM = "/usr/local/sbin/srpt-host"


def paths_of(target: Target) -> list[tuple[str, str]]:
    """Its lines of srpt-host's configuration, each with the service GUID that it is for."""
    numbers = [it for acl in target.acls if (it := names.digits(acl.name))]
    numbers = [names.LINK_LOCAL + it if len(it) == 16 else it for it in numbers]
    by_source = [it for it in numbers if names.is_group(it) or names.is_address(it)]
    # On InfiniBand, a host has an IP address only through RDMA/CM.
    by_ip = list(filter(names.needs_ip, numbers))
    port_ids = [it for it in numbers if not names.is_for_rust_only(it, target.is_infiniband)]
    paths = []
    logins = read(target.tpgs[0] / "login_info").splitlines() if numbers else []
    # A host keeps the first that admits it, and its address may have an ACL of its own.
    for login in sorted(logins, key=lambda login: ",dest=" not in login):
        is_ip = ",dest=" in login
        if is_ip and target.is_infiniband and not by_ip:
            continue
        is_open = bool(by_source) and (is_ip or by_source != by_ip)
        admitted = ",".join([*port_ids, *(["any"] if is_open else [])])
        # On iWARP, the low half of a GID is 0.
        port = (
            target.port["gid"][18:]
            if int(target.port["gid"][18:], 16)
            else target.port["gid"][2:18]
        )
        paths += [(login[7:23], f"{port} {login} {admitted}")] if admitted else []
    return paths


def own_paths() -> list[tuple[str, str]]:
    targets = [target for target in all_targets() if target.is_present and target.tpgs]
    return [path for target in targets for path in paths_of(target)]


def cluster_paths() -> list[tuple[str, str]]:
    """Those of all nodes, if this one has a clustered LUN."""
    nodes = pacemaker.nodes() if clustered.backstores() else {}
    for name in [name for name, node in nodes.items() if not node]:
        warn(f"node {name} is down or has started no LUN; run this again when it is back")
    return [(guid, line) for node in nodes.values() if node for guid, line in node.paths]


def script(paths: list[tuple[str, str]]) -> str:
    """All is in one function, so that a script that is cut short does nothing."""
    lines_of = defaultdict(list)
    for guid, line in paths:
        lines_of[guid].append(line)
    program = Path(__file__).with_name("srpt-host").read_text()
    set_ups = "".join(
        f"{PROGRAM} set-up {guid} <<'END' || status=1\n"
        + "".join(f"{line}\n" for line in lines)
        + "END\n"
        for guid, lines in lines_of.items()
    )
    return (
        "#!/bin/sh\n# From srptctl host-setup. Run it as root on a host.\nset_up_host() {\nset -e\n"
        "status=0\n"
        f"mkdir -p {Path(PROGRAM).parent}\ncat >{PROGRAM}.new <<'END_OF_PROGRAM'\n{program}END_OF_PROGRAM\n"
        f"chmod 755 {PROGRAM}.new\nmv {PROGRAM}.new {PROGRAM}\n{set_ups}return $status\n}}\nset_up_host\n"
    )


def host_setup(_: argparse.Namespace) -> None:
    if not loaded_driver().is_rust:
        raise Failure("the C driver is loaded, and has no login strings; run 'srptctl switch rust'")
    paths = list(dict.fromkeys(own_paths() + cluster_paths()))
    if not paths:
        raise Failure("no port has both an ACL and an address to log in to; run 'srptctl export'")
    print(script(paths), end="")
