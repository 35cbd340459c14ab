# SPDX-License-Identifier: GPL-2.0
"""The names of targets and ACLs. srpt/proto/acl.rs and group.rs define what they mean."""

import argparse
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_network

from machine import Failure

GROUP = "ffffffffffff"
EVERYONE = GROUP.ljust(32, "0")
ADDRESSES = [IPv6Network(text) for text in ("::ffff:0:0/96", "2000::/3", "fc00::/7")]


def digits(name: str) -> str | None:
    """The 32 digits of a GID, port ID or address, or the 16 of a GUID, in any spelling."""
    text = re.sub(r"^(ib\.)?(0x)?", "", name.strip().lower())
    if re.fullmatch(r"([0-9a-f]{16}){1,2}", text):
        return text
    if re.fullmatch(r"([0-9a-f]{1,4}:){3}[0-9a-f]{1,4}", text):
        return "".join(group.zfill(4) for group in text.split(":"))
    with suppress(ValueError):
        if re.fullmatch(r"[0-9.]+", text):
            text = f"::ffff:{IPv4Address(bytes(int(part) for part in text.split('.')))}"
        return None if "%" in text else IPv6Address(text).packed.hex()
    return None


def suits_targetcli(directory: str) -> bool:
    return re.fullmatch(r"0x[0-9a-f]{32}", directory) is not None


def is_group(number: str) -> bool:
    return number == EVERYONE or number.startswith((GROUP + "04", GROUP + "06"))


def is_address(number: str) -> bool:
    return len(number) == 32 and any(IPv6Address(int(number, 16)) in net for net in ADDRESSES)


def is_for_rust_only(number: str, on_infiniband: bool) -> bool:
    """Whether the C driver would take the ACL for a port ID, which it hardly is."""
    # There, srp_daemon makes port IDs that can look like IPv6 addresses.
    may_be_port_id = on_infiniband and not number.startswith("0")
    return is_group(number) or (is_address(number) and not may_be_port_id)


def matches_nobody(directory: str) -> bool:
    number = digits(directory)
    if number is None:
        return True
    if is_group(number):
        return int(number[30:], 16) > (32 if number[12:14] == "04" else 64)
    return number == "0" * 20 + "ffff00000000" or (number == "0" * 32 and ":" in directory)


def name_for(hosts: str) -> str:
    text = hosts.strip().lower()
    if text in ("everyone", "any", "all", "*"):
        return EVERYONE
    try:
        subnet = ip_network(re.sub(r"[][]", "", text), strict=False)
    except ValueError:
        raise Failure(f"'{hosts}' is not an IP address, a subnet or 'everyone'") from None
    if subnet.num_addresses == 1:
        number = digits(str(subnet.network_address))
        if number is None or not is_address(number) or matches_nobody(number):
            raise Failure(f"{subnet.network_address} is not a routable address")
        return number
    if subnet.prefixlen > 64:
        raise Failure("the prefix of an IPv6 subnet can have at most 64 bits")
    network = subnet.network_address.packed[:8].ljust(8, b"\0")
    return f"{GROUP}{subnet.version:02}{network.hex()}{subnet.prefixlen:02x}"


def acl(arguments: argparse.Namespace) -> None:
    print(f"ib.{name_for(arguments.hosts)}")
