# SPDX-License-Identifier: GPL-2.0
"""The driver, its options and its status files."""

import fcntl
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

FABRIC = Path("/sys/kernel/config/target/srpt")
LISTENER = FABRIC / "discovery_auth/rdma_cm_port"
DEBUGFS = Path("/sys/kernel/debug/ib_srpt_rs")
ADAPTERS = Path("/sys/class/infiniband")
STATE = Path("/run/srptctl")
# The snapshot of a switch or a reload, until that has ended. The next one goes on from it.
UNFINISHED = STATE / "unfinished.json"
TARGETCLI_LOCK = Path("/run/targetcli.lock")
# Only the Rust driver has it, which can be built under the C driver's name.
RUST_PARAMETER = "rdma_cm_port"

# A line of a status file.
Record = dict[str, str]


class Failure(Exception):
    """Ends the program with one line."""


def read(path: Path) -> str:
    return path.read_text(errors="backslashreplace").strip()


def run(*command: str) -> str:
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | {"PATH": path}
    )
    if result.returncode:
        raise Failure(result.stderr.strip() or f"{command[0]} failed")
    return result.stdout


def records(path: Path) -> list[Record]:
    lines = read(path).splitlines()
    return [dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", line)) for line in lines]


def take_lock(wait: bool = False) -> None:
    """Keeps targetcli and other changes out until the program ends."""
    STATE.mkdir(mode=0o700, exist_ok=True)
    try:
        file = os.open(TARGETCLI_LOCK, os.O_CREAT, 0o644)
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise Failure("targetcli or another srptctl is running; nothing was changed") from None


@dataclass
class Driver:
    module: str
    parameters: dict[str, str]

    @property
    def is_rust(self) -> bool:
        return RUST_PARAMETER in self.parameters

    @property
    def version(self) -> str:
        path = Path("/sys/module", self.module, "version")
        return read(path) if path.exists() else "unknown"


def loaded_driver() -> Driver:
    for module in "ib_srpt_rs", "ib_srpt":
        if files := list(Path("/sys/module", module).glob("parameters/*")):
            return Driver(module, {path.name: read(path) for path in files})
    raise Failure("no SRP target driver is loaded; run 'modprobe ib_srpt_rs'")


def rust_driver() -> Driver:
    """The loaded driver, if it has the status files."""
    driver = loaded_driver()
    if not driver.is_rust:
        raise Failure("the C driver is loaded, and tells nothing; run 'srptctl switch rust'")
    if not DEBUGFS.exists():
        raise Failure(f"debugfs is missing; run 'mount -t debugfs none {DEBUGFS.parent}'")
    if not (DEBUGFS / "luns").exists():
        raise Failure("the loaded driver is older than srptctl; run 'srptctl reload'")
    return driver


def listening_port(driver: Driver) -> int:
    return int(read(LISTENER) if FABRIC.exists() else driver.parameters.get("rdma_cm_port", "0"))


def options_at_boot() -> dict[str, str]:
    lines = re.findall(
        r"^options ib_srpt(_rs)? (.*)", run("modprobe", "--showconfig"), re.MULTILINE
    )
    text = " ".join(options for _, options in sorted(lines, key=lambda line: line[0]))
    return {key.replace("-", "_"): value for key, value in re.findall(r'(\S+?)="?([^\s"]*)', text)}


def node_guids() -> list[str]:
    """Those of the adapters, as the parameter shows them, in the order of their arrival."""
    # sysfs numbers its directories as they are made.
    devices = sorted(ADAPTERS.glob("*"), key=lambda path: path.stat().st_ino)
    return ["0x" + read(device / "node_guid").replace(":", "") for device in devices]
