# SPDX-License-Identifier: GPL-2.0
"""srptctl top."""

import argparse
import curses
import itertools
import sys
import time

from machine import Failure, rust_driver
from top_table import ORDERS, Reading, Tables

VIEWS = [["host", "lun"], ["host"], ["lun"]]
MIN_SECONDS = 0.1


def fit(tables: list[list[str]], height: int, first: int) -> list[str]:
    """Divides `height` lines between the tables, and shows each from its row `first` on."""
    lines: list[str] = []
    for index, (heading, *rows) in enumerate(tables):
        later = sum(min(len(it) + 1, height // len(tables)) for it in tables[index + 1 :])
        room = height - len(lines) - later - 1
        if len(rows) > room:
            room = max(room - 1, 0)
            start = min(first, len(rows) - room)
            rows = [
                *rows[start : start + room],
                f"({start} more above, {len(rows) - start - room} below)",
            ]
        lines += [heading, *rows, ""]
    return lines[:height]


class Screen:
    def __init__(self, window: curses.window, arguments: argparse.Namespace) -> None:
        self.window, self.order, self.first = window, arguments.sort, 0
        self.view = [arguments.by] if arguments.by else VIEWS[0]

    def draw(self, tables: Tables | None) -> None:
        height, width = self.window.getmaxyx()
        title = f"By {self.order}.  s: sort  v: view  arrows: scroll  q: quit"
        texts = [tables.lines(it, self.order, width - 1) for it in self.view] if tables else []
        self.first = max(0, min(self.first, max(map(len, texts), default=0) - 2))
        self.window.erase()
        for number, line in enumerate([title, *fit(texts, height - 1, self.first)]):
            is_heading = any(line is text[0] for text in texts)
            self.window.insnstr(number, 0, line, width, curses.A_REVERSE * is_heading)
        self.window.refresh()

    def wait(self, tables: Tables | None, until: float) -> bool:
        """Shows `tables`, and acts on keys. False if it is to quit."""
        while True:
            self.draw(tables)
            self.window.timeout(min(max(0, int(1000 * (until - time.monotonic()))), 60_000))
            key, page = self.window.getch(), self.window.getmaxyx()[0] // 3
            steps = {
                curses.KEY_DOWN: 1,
                curses.KEY_UP: -1,
                curses.KEY_NPAGE: page,
                curses.KEY_PPAGE: -page,
            }
            self.first += steps.get(key, 0)
            if key == ord("q"):
                return False
            if key == ord("s"):
                self.order = ORDERS[(ORDERS.index(self.order) + 1) % len(ORDERS)]
            if key == ord("v"):
                self.view = VIEWS[(VIEWS.index(self.view) + 1) % len(VIEWS)]
            if time.monotonic() >= until:
                return True


def show_live(window: curses.window, arguments: argparse.Namespace) -> None:
    screen, old, tables = Screen(window, arguments), Reading(), None
    for _ in range(arguments.count + 1) if arguments.count else itertools.count():
        if not screen.wait(tables, time.monotonic() + arguments.interval):
            return
        new = Reading()
        old, tables = new, Tables(old, new)


def print_lines(arguments: argparse.Namespace) -> None:
    old = Reading()
    for _ in range(arguments.count or 1):
        time.sleep(arguments.interval)
        new = Reading()
        old, tables = new, Tables(old, new)
        for kind in [arguments.by] if arguments.by else VIEWS[0]:
            print(*tables.lines(kind, arguments.sort), "", sep="\n", flush=True)


def top(arguments: argparse.Namespace) -> None:
    if arguments.sort not in ORDERS:
        raise Failure(f"cannot sort by '{arguments.sort}'; there are: {', '.join(ORDERS)}")
    if arguments.interval < MIN_SECONDS:
        raise Failure(f"the interval must be at least {MIN_SECONDS} seconds")
    rust_driver()
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        print_lines(arguments)
        return
    try:
        curses.wrapper(show_live, arguments)
    except curses.error as error:
        raise Failure(f"cannot use this terminal ({error}); try 'srptctl top | cat'") from None
