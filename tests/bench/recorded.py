#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Fail if a count of a run is more than 3 % above the figure that a page has for this driver."""

import argparse
import re
import sys
from pathlib import Path

import costs

MARGIN = 1.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("page", type=Path)
    arguments = parser.parse_args()
    excesses = []
    for figure in costs.whole_target(arguments.run):
        name = figure.name.removeprefix("Whole target, ")
        row = re.search(
            rf"^{name}  +\S+ +[\d,]+ +([\d,]+) ", arguments.page.read_text(), re.MULTILINE
        )
        if row is None:
            sys.exit(f"{arguments.page} has no row for '{name}'")
        print(f"{name}: {figure.value:,.0f}, and {row[1]} on record")
        excesses.append(figure.value / int(row[1].replace(",", "")))
    if max(excesses) > MARGIN:
        sys.exit("Make it cheaper again, or record the figures of 'scripts/bench fabric'.")


if __name__ == "__main__":
    main()
