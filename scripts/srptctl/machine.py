# SPDX-License-Identifier: GPL-2.0
"""The driver, its options and its status files."""

import fcntl
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

LIO = Path("/sys/kernel/config/target")
FABRIC = LIO / "srpt"
LISTENER = FABRIC / "discovery_auth/rdma_cm_port"
DEBUGFS = Path("/sys/kernel/debug/ib_srpt_rs")
ADAPTERS = Path("/sys/class/infiniband")
STATE = Path("/run/srptctl")
# The snapshot of a switch or a reload, until that has ended. The next one goes on from it.
UNFINISHED = STATE / "unfinished.json"
TARGETCLI_LOCK = Path("/run/targetcli.lock")
# Of two lines for one option, the later counts.
OPTIONS_FILE = Path("/etc/modprobe.d/zz-srptctl.conf")
USUAL_PORT = 5555
RESTORING_UNITS = "rtslib-fb-targetctl.service", "target.service"
# Only the Rust driver has it, which can be built under the C driver's name.
RUST_PARAMETER = "rdma_cm_port"

# A line of a status file.
Record = dict[str, str]


class Failure(Exception):
    """Ends the program with one line."""


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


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


def record_of(line: str) -> Record:
    return dict(it.partition("=")[::2] for it in re.split(r" (?=\w+=)", line))


def records(path: Path) -> list[Record]:
    return list(map(record_of, read(path).splitlines()))


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    """A reader, or the boot after a power cut, finds the old text or the new."""
    path = path.resolve()
    new = path.with_name(f".{path.name}.new")
    with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        file.write(text)
    sync(new)
    new.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    file = os.open(path, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)


def ignore_signals() -> None:
    """For a change that must not be left half made."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE:
        signal.signal(number, signal.SIG_IGN)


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


def find_driver() -> Driver | None:
    for module in "ib_srpt_rs", "ib_srpt":
        if files := list(Path("/sys/module", module).glob("parameters/*")):
            return Driver(module, {path.name: read(path) for path in files})
    return None


def loaded_driver() -> Driver:
    if driver := find_driver():
        return driver
    raise Failure("no SRP target driver is loaded; run 'modprobe ib_srpt_rs'")


def rust_driver() -> Driver:
    """The loaded driver, if it has the status files."""
    driver = loaded_driver()
    if not driver.is_rust:
        raise Failure("the C driver is loaded, and tells nothing; run 'srptctl switch rust'")
    if not DEBUGFS.exists():
        raise Failure(f"debugfs is missing; run 'mount -t debugfs none {DEBUGFS.parent}'")
    if not (DEBUGFS / "members").exists():
        raise Failure("the loaded driver is older than srptctl; run 'srptctl reload'")
    return driver


def module_of(kind: str) -> str | None:
    """The name under which this kernel has the driver "rust" or "c"."""
    for module in "ib_srpt_rs", "ib_srpt":
        with suppress(Failure):
            is_rust = RUST_PARAMETER in run("modinfo", "--field=parm", module)
            if is_rust == (kind == "rust"):
                return module
    return None


def load_rust_driver() -> None:
    module = module_of("rust")
    if module is None:
        raise Failure(f"the driver has not been built for Linux {os.uname().release}")
    run("modprobe", module)


def listening_port(driver: Driver) -> int:
    return int(read(LISTENER) if FABRIC.exists() else driver.parameters.get("rdma_cm_port", "0"))


def options_at_boot() -> dict[str, str]:
    lines = re.findall(
        r"^options ib_srpt(_rs)? (.*)", run("modprobe", "--showconfig"), re.MULTILINE
    )
    text = " ".join(options for _, options in sorted(lines, key=lambda line: line[0]))
    return {key.replace("-", "_"): value for key, value in re.findall(r'(\S+?)="?([^\s"]*)', text)}


def disabled_restoring_units() -> list[str]:
    """Those of LIO's services that are installed, but would not run at boot."""
    return [
        unit
        for unit in RESTORING_UNITS
        if Path("/run/systemd/system").exists()
        and Path("/usr/lib/systemd/system", unit).exists()
        and not any(Path("/etc/systemd/system").glob(f"*.wants/{unit}"))
    ]


def node_guids() -> list[str]:
    """Those of the adapters, as the parameter shows them, in the order of their arrival."""
    # sysfs numbers its directories as they are made.
    devices = sorted(ADAPTERS.glob("*"), key=lambda path: path.stat().st_ino)
    return ["0x" + read(device / "node_guid").replace(":", "") for device in devices]
