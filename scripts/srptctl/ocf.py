# SPDX-License-Identifier: GPL-2.0
"""The exit statuses of an OCF resource agent, and the parameters of ours."""

import os
import re
import uuid
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TypeVar

import names
import values
from machine import Failure

T = TypeVar("T")
# The most that SAM's flat addressing has.
LAST_LUN = 16383
STUCK_AFTER = "60s"


class Status(IntEnum):
    SUCCESS = 0
    ERR_GENERIC = 1
    ERR_UNIMPLEMENTED = 3
    ERR_INSTALLED = 5
    ERR_CONFIGURED = 6
    NOT_RUNNING = 7
    RUNNING_PROMOTED = 8
    FAILED_PROMOTED = 9
    DEGRADED = 190
    DEGRADED_PROMOTED = 191


class WrongParameter(Failure):
    """It would be wrong on any node. Pacemaker stops the resource on all of them."""


class WrongNode(Failure):
    """This node cannot serve the LUN, but another may."""


def resource_name() -> str:
    """Without the number of the clone's instance."""
    name = os.environ.get("OCF_RESOURCE_INSTANCE", "").partition(":")[0]
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise WrongParameter(f"'{name}' is no name for a resource")
    return name


def meta(name: str) -> str:
    return os.environ.get(f"OCF_RESKEY_CRM_meta_{name}", "")


def parameter(name: str, parse: Callable[[str], T], default: str = "") -> T:
    text = os.environ.get(f"OCF_RESKEY_{name}", "").strip() or default
    if not text:
        raise WrongParameter(f"the parameter {name} is missing")
    try:
        return parse(text)
    except (Failure, ArgumentTypeError) as error:
        raise WrongParameter(f"{name}: {error}") from None


def absolute(text: str) -> Path:
    if not text.startswith("/"):
        raise Failure(f"'{text}' is not an absolute path")
    return Path(os.path.normpath(text))


def serial(text: str) -> str:
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise Failure(f"'{text}' is not a UUID") from None


def lun_number(text: str) -> int:
    """While LUN 0 is not mapped, LIO answers for it as another device."""
    if not re.fullmatch("[0-9]{1,9}", text) or not 0 < int(text) <= LAST_LUN:
        raise Failure(f"'{text}' is not a number from 1 to {LAST_LUN}")
    return int(text)


def size(text: str) -> int:
    if values.size(text) % 512:
        raise Failure(f"'{text}' is not a multiple of 512 bytes")
    return values.size(text)


def words(text: str) -> list[str]:
    if found := text.replace(",", " ").split():
        return found
    raise Failure("the list is empty")


def hosts(text: str) -> list[str]:
    acls = names.names_for(words(text))
    for group in filter(names.is_group, acls):
        raise Failure(f"name each host of {names.describe(group)}: a group's keys cannot move")
    return acls


def stuck_after() -> float:
    return parameter("stuck_after", values.seconds, STUCK_AFTER)


@dataclass
class Lun:
    resource: str
    path: Path
    size: int
    serial: str
    number: int
    # The names of their ACLs, as 32 digits.
    hosts: list[str]
    ports: list[str]
    # Where its reservations are kept.
    directory: Path
    stuck_after: float

    @property
    def is_device(self) -> bool:
        return self.path.is_relative_to("/dev")


def configured_lun() -> Lun:
    path = parameter("path", absolute)
    beside = "" if path.is_relative_to("/dev") else str(path.parent)
    return Lun(
        resource=resource_name(),
        path=path,
        size=parameter("size", size),
        serial=parameter("serial", serial),
        number=parameter("lun", lun_number),
        hosts=parameter("hosts", hosts),
        ports=parameter("ports", words),
        directory=parameter("directory", absolute, beside),
        stuck_after=stuck_after(),
    )
