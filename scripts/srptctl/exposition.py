# SPDX-License-Identifier: GPL-2.0
"""Prometheus's text format."""

from collections.abc import Iterable
from itertools import accumulate

from machine import Record

ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def family(name: str, kind: str, text: str) -> None:
    print(f"# HELP srpt_{name} {text}.\n# TYPE srpt_{name} {kind}")


def pairs_of(labels: Record) -> str:
    return ",".join(f'{key}="{text.translate(ESCAPES)}"' for key, text in labels.items())


def sample(name: str, labels: Record, value: float | str) -> None:
    print(f"srpt_{name}{{{pairs_of(labels)}}} {value}")


def histogram(name: str, pairs: str, ends: list[str], counts: Iterable[int], total_us: int) -> None:
    """`counts` are those of single buckets."""
    sums = list(accumulate(counts))
    lines = [
        f'srpt_{name}_bucket{{{pairs},le="{le}"}} {it}' for le, it in zip(ends, sums, strict=True)
    ]
    lines.append(f"srpt_{name}_sum{{{pairs}}} {total_us / 1e6}")
    print("\n".join(lines), f"srpt_{name}_count{{{pairs}}} {sums[-1]}", sep="\n")
