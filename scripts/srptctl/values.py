# SPDX-License-Identifier: GPL-2.0
"""Numbers as people type them, as types for argparse."""

import re
from argparse import ArgumentTypeError
from fractions import Fraction

UNITS = "KMGTP"


def word(text: str) -> str:
    return text.strip().lower()


def seconds(text: str) -> float:
    if match := re.fullmatch(r"([0-9]{1,9}\.?[0-9]*|\.[0-9]+) *(s|sec|(m|min))?", word(text)):
        return float(match[1]) * (60 if match[3] else 1)
    raise ArgumentTypeError(f"invalid seconds: '{text}'")


def size(text: str) -> int:
    """Bytes. All units are binary, as in targetcli."""
    match = re.fullmatch(
        rf"([0-9]{{1,20}}(?:\.[0-9]{{1,9}})?) *(?:([{UNITS}])I?)?B?", text.strip().upper()
    )
    if not match:
        raise ArgumentTypeError(f"'{text}' is not a size such as 500M, 1.5G or 1T")
    value = int(Fraction(match[1]) * 1024 ** (UNITS.index(match[2]) + 1 if match[2] else 0))
    if not 0 < value < 2**63:
        raise ArgumentTypeError(f"'{text}' is not between 1 byte and 8192P")
    return value


def show_size(amount: int) -> str:
    """Exactly, in a form that `size` reads."""
    for power, unit in reversed(list(enumerate(UNITS, 1))):
        if amount and amount % 1024**power == 0:
            return f"{amount // 1024**power}{unit}"
    return str(amount)


def count(text: str) -> int:
    """Its units are decimal."""
    digits = r"[0-9]{1,20}|[0-9]{1,3}(?:[,_][0-9]{3}){1,6}"
    if match := re.fullmatch(
        rf"\+?({digits}|[0-9]{{1,9}}\.[0-9]{{1,3}}(?= *[km])) *([km]?)", word(text)
    ):
        value = Fraction(re.sub("[,_]", "", match[1])) * {"": 1, "k": 1000, "m": 1000**2}[match[2]]
        if value:
            return int(value)
    raise ArgumentTypeError(f"'{text}' is not a number above zero, such as 500 or 20k")


def rate(text: str) -> int:
    """Bytes in a second."""
    return size(re.sub(r"(?i) */ *s(ec)?\s*$", "", text))


def cm_port(text: str) -> int:
    if re.fullmatch("[0-9]{1,5}", word(text)) and 0 < int(text) < 65536:
        return int(text)
    raise ArgumentTypeError(f"'{text}' is not a number from 1 to 65535")


def listing(items: list[str], most: int = 4) -> str:
    """Says how many it leaves out."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
