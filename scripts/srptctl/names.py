# SPDX-License-Identifier: GPL-2.0
"""The names of targets and ACLs. srpt/proto/acl.rs and group.rs define what they mean."""

import argparse
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_interface

from machine import Failure

GROUP = "ffffffffffff"
EVERYONE = GROUP.ljust(32, "0")
LINK_LOCAL = "fe80".ljust(16, "0")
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


def needs_ip(number: str) -> bool:
    """Whether it names hosts by IP addresses, as opposed to GIDs."""
    is_of_gids = number.startswith(GROUP + "06fe")
    return number != EVERYONE and not is_of_gids and (is_group(number) or is_address(number))


def subnet_of(number: str) -> IPv4Network | IPv6Network | None:
    """That of a group other than everyone."""
    if not is_group(number) or number == EVERYONE or matches_nobody(number):
        return None
    network, length = bytes.fromhex(number[14:30]), int(number[30:], 16)
    if number[12:14] == "04":
        return IPv4Network((network[:4], length), strict=False)
    return IPv6Network((network + bytes(8), length), strict=False)


def address_of(number: str) -> IPv4Address | IPv6Address:
    address = IPv6Address(int(number, 16))
    return address.ipv4_mapped or address


def describe(directory: str) -> str:
    """An ACL's name in the form that people know, and that `name_for` reads."""
    number = digits(directory)
    if number is None or len(number) == 16 or matches_nobody(directory):
        return directory
    if is_group(number):
        return str(subnet_of(number) or "everyone")
    if is_address(number) or number.startswith(LINK_LOCAL):
        return str(address_of(number))
    return f"0x{number}"


def covers(group: str, other: str) -> bool:
    """Whether the hosts of the ACL `other` are known to be among those of another, `group`."""
    if group == other or other == EVERYONE or len(other) != 32:
        return False
    outer, inner = subnet_of(group), subnet_of(other)
    if outer is None:
        return group == EVERYONE
    if inner is None:
        return address_of(other) in outer
    return inner.network_address in outer and inner.prefixlen > outer.prefixlen


def subnet_name(text: str) -> str:
    interface = ip_interface(text)
    subnet = interface.network
    if subnet.num_addresses == 1:
        return name_for(str(interface.ip))
    if interface.ip != subnet.network_address:
        raise Failure(
            f"'{text}' is ambiguous: write {interface.ip} for the host, or {subnet} for its subnet"
        )
    if subnet.prefixlen > 64:
        raise Failure("the prefix of an IPv6 subnet can have at most 64 bits")
    network = subnet.network_address.packed[:8].ljust(8, b"\0")
    return f"{GROUP}{subnet.version:02}{network.hex()}{subnet.prefixlen:02x}"


def name_for(hosts: str) -> str:
    """The 32 digits of the ACL for a host or a group, as people type those."""
    text = re.sub(r"[][\s]|%[^]/]*", "", hosts.lower())
    if text in ("everyone", "any", "all", "*"):
        return EVERYONE
    if re.fullmatch(r"[0-9a-f]{2}(([:-][0-9a-f]{2}){7}|([:-][0-9a-f]{2}){15})", text):
        text = re.sub("[:-]", "", text)
    with suppress(ValueError):
        if "/" in text:
            return subnet_name(re.sub(r"(?<![^./])0+(?=[0-9]+([./]|$))", "", text))
    number = digits(text)
    if number is None:
        raise Failure(
            f"'{hosts}' is not an IP address, a subnet, a GUID, a GID, a port ID or 'everyone'"
        )
    if len(number) == 16:
        return LINK_LOCAL + number
    if matches_nobody(text) or (re.search("[.:]", text[3:]) and address_of(number).is_multicast):
        raise Failure(f"no host connects from '{hosts}'")
    return number


def names_for(arguments: list[str]) -> list[str]:
    """Each argument may be a list with commas."""
    hosts = [host for text in arguments for host in text.split(",") if host.strip()]
    if not hosts:
        raise Failure("no host is named")
    return list(dict.fromkeys(map(name_for, hosts)))


def acl(arguments: argparse.Namespace) -> None:
    print(f"ib.{name_for(arguments.hosts)}")
