# SPDX-License-Identifier: GPL-2.0
"""Prometheus's text format."""

from machine import Record

ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def family(name: str, kind: str, text: str) -> None:
    print(f"# HELP srpt_{name} {text}.\n# TYPE srpt_{name} {kind}")


def pairs_of(labels: Record) -> str:
    return ",".join(f'{key}="{text.translate(ESCAPES)}"' for key, text in labels.items())


def sample(name: str, labels: Record, value: float | str) -> None:
    print(f"srpt_{name}{{{pairs_of(labels)}}} {value}")
