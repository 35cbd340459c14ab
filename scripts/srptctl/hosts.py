# SPDX-License-Identifier: GPL-2.0
"""Who a host is. srpt/proto/host.rs decides that for the driver.

A host has a key, as the driver's file "set_limit" takes it: "tag=TAG" for the ACLs that have a tag,
or else "acl=0xDIGITS" for one name on all ports. A group's member has that of its address.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import names
from machine import DEBUGFS, Failure, Record, read, records
from targets import Target
from values import listing


@cache
def key_of(name: str) -> str:
    """That of an ACL's name, or of an address."""
    return f"acl=0x{(names.digits(name) or '').zfill(32)}"


@cache
def title_of(key: str) -> str:
    kind, _, name = key.partition("=")
    return name if kind == "tag" else names.describe(name)


def is_group(key: str) -> bool:
    return key.startswith("acl=") and names.is_group(key[6:])


def tag_of(acl: Path) -> str:
    """The C driver has no tags."""
    with suppress(FileNotFoundError):
        return read(acl / "tag")
    return ""


def channels() -> list[Record]:
    return records(DEBUGFS / "channels") if DEBUGFS.exists() else []


@dataclass(frozen=True)
class Acl:
    path: Path
    port: str
    tag: str

    @property
    def keys(self) -> list[str]:
        return [f"tag={self.tag}"] * bool(self.tag) + [key_of(self.path.name)]


class Hosts:
    """The ACLs of all targets."""

    def __init__(self, targets: list[Target]) -> None:
        self.acls = [Acl(acl, it.port["port"], tag_of(acl)) for it in targets for acl in it.acls]
        self.by_name = {(acl.port, acl.path.name): acl for acl in self.acls}
        self.known = {key for acl in self.acls for key in acl.keys}

    def keys_of(self, row: Record) -> list[str]:
        """Those that a limit can have to cover a line of debugfs. The first is the host's own."""
        acl = self.by_name.get((row["port"], row["acl"]))
        keys = acl.keys if acl else [key_of(row["acl"])]
        return [key_of(row["peer"]), *keys] if is_group(keys[-1]) and "peer" in row else keys

    def has(self, key: str) -> bool:
        """Whether any login can come under it."""
        return key in self.known or (
            key.startswith("acl=")
            and not is_group(key)
            and (names.is_address(key[6:]) or key[6:].startswith(names.LINK_LOCAL))
            and any(is_group(it) and names.covers(it[6:], key[6:]) for it in self.known)
        )

    def with_tags(self, key: str) -> set[str]:
        """The hosts that the ACLs with this key belong to."""
        return {acl.keys[0] for acl in self.acls if key in acl.keys and acl.tag} or {key}

    def untagged(self, key: str) -> list[Acl]:
        """The ACLs without a tag that have the name of one with this tag, as on another port."""
        tagged = {acl.keys[-1] for acl in self.acls if acl.tag and acl.keys[0] == key}
        return [acl for acl in self.acls if not acl.tag and acl.keys[-1] in tagged]

    def matching(self, text: str, others: set[str]) -> set[str]:
        """The keys that `text` can mean. `others` are known without having an ACL."""
        known, tag = self.known | others, f"tag={text.strip()}"
        if found := {tag} & known or {it for it in known if it.lower() == tag.lower()}:
            return found
        try:
            keys = {f"acl=0x{names.name_for(text)}", key_of(text) if names.digits(text) else ""}
        except Failure:
            return set()
        if found := keys & known:
            return {host for key in found for host in self.with_tags(key)}
        logged_in = {self.keys_of(row)[0] for row in channels() if key_of(row["peer"]) in keys}
        return logged_in or set(filter(self.has, keys))

    def find(self, text: str, others: set[str] | None = None) -> str:
        """By a tag, an ACL in any spelling, or the address of a member or of a host that is there."""
        found = sorted(self.matching(text, others or set()))
        if len(found) > 1:
            raise Failure(f"'{text}' means several hosts: {listing(list(map(title_of, found)))}")
        if not found:
            there = listing(sorted({title_of(acl.keys[0]) for acl in self.acls}), 8) or "none"
            raise Failure(f"'{text}' is no ACL, tag or member of a group; there are: {there}")
        return found[0]
