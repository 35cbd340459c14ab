# SPDX-License-Identifier: GPL-2.0
"""Fails if Rust files import each other in a circle, and prints the circle.

Arguments: the crate's root file, and the folders beside it that are to be checked.

A name counts as an import of the file that defines it, however many re-exports lie between.
A module's "mod" lines and its re-exports of its own files are no imports. Code in it that uses
those files does import them.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

TOKEN = re.compile(
    r"""(?P<skip> //[^\n]* | [bc]?r(?P<fence>\#*)".*?"(?P=fence) | [bc]?"(?:\\.|[^"\\])*"
            | '(?:\\.[^']*|[^'\\])' | '\w+ )
        | /\* | :: | \.\. | (?:r\#)?\w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
NAME = re.compile(r"(r#)?[^\W\d]\w*")
DEFINERS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}

Names = tuple[str, ...]


def tokenize(text: str) -> Iterator[str]:
    """The tokens of Rust source, without comments, literal text and lifetimes."""
    position = 0
    while match := TOKEN.search(text, position):
        position = match.end()
        if match[0] == "/*":
            depth = 1
            while depth and (edge := COMMENT_EDGE.search(text, position)):
                depth += 1 if edge[0] == "/*" else -1
                position = edge.end()
        elif not match["skip"]:
            yield match[0]


@dataclass(eq=False)
class Module:
    """A file, or a "mod NAME { }" block in one."""

    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    # The paths that "use" binds to each name. Globs are under "*".
    bound: dict[str, list[Names]] = field(default_factory=dict)
    imports: set[Names] = field(default_factory=set)
    exports: set[Names] = field(default_factory=set)
    paths_in_code: set[Names] = field(default_factory=set)

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


class Parser:
    """Reads one file into its module, and the files that it names into theirs."""

    def __init__(self, module: Module, folder: Path) -> None:
        # Reversed, so that the next token is the last. The brace ends the file like a block.
        self.tokens = [*tokenize(module.file.read_text()), "}"][::-1]
        self.block(module, folder)

    def take(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def block(self, module: Module, folder: Path) -> None:
        depth, previous = 0, ""
        while depth >= 0:
            token = self.tokens.pop()
            if token == "pub" and self.take("("):
                while self.tokens.pop() != ")":
                    pass
            elif token == "use" and self.tokens[-1] != "<":
                paths = module.exports if previous == "pub" else module.imports
                for name, path in self.use_tree(()):
                    module.bound.setdefault(name, []).append(path)
                    paths.add(path)
            elif token == "mod" and NAME.fullmatch(self.tokens[-1]):
                self.child(module, folder)
            elif token == "macro_rules" and self.take("!"):
                module.items.add(self.tokens.pop())
            elif token in ("{", "}"):
                depth += 1 if token == "{" else -1
            elif token not in DEFINERS and previous in DEFINERS and depth == 0:
                module.items.add(token)
            elif NAME.fullmatch(token) and previous not in (".", "::", "fn"):
                module.paths_in_code.add(self.path(token))
            previous = token

    def child(self, parent: Module, folder: Path) -> None:
        name = self.tokens.pop()
        module = parent.children[name] = Module(parent.file, parent)
        folder /= name.removeprefix("r#")
        if self.take("{"):
            self.block(module, folder)
        else:
            plain = folder.with_suffix(".rs")
            module.file = plain if plain.exists() else folder / "mod.rs"
            Parser(module, folder)

    def path(self, first: str) -> Names:
        names = [first]
        while self.take("::") and NAME.fullmatch(self.tokens[-1]):
            names.append(self.tokens.pop())
        return tuple(names)

    def use_tree(self, prefix: Names) -> Iterator[tuple[str, Names]]:
        """Each name that the tree binds, with its path."""
        if self.take("::"):
            # Another crate's. No module has this name.
            prefix = ("::",)
        if self.take("{"):
            while not self.take("}"):
                yield from self.use_tree(prefix)
                self.take(",")
        elif self.take("*"):
            yield "*", prefix
        else:
            self.take("$")
            name = self.tokens.pop()
            path = prefix if name == "self" and prefix else (*prefix, name)
            if self.take("::"):
                yield from self.use_tree(path)
            else:
                yield (self.tokens.pop() if self.take("as") else path[-1]), path


@dataclass(frozen=True)
class Item:
    """Anything but a module: a type, a function, a macro."""

    file: Path


Meanings = set[Module | Item]
Trail = frozenset[tuple[Module, str]]


def look_up(module: Module, name: str, trail: Trail) -> Meanings:
    """What a name means in a module. The trail has the look-ups that wait for this one."""
    if name == "self":
        return {module}
    if name == "super":
        return {module.parent} if module.parent else set()
    if name == "crate":
        return look_up(module.parent, name, trail) if module.parent else {module}

    found: Meanings = {Item(module.file)} if name in module.items else set()
    if name in module.children:
        found.add(module.children[name])
    if (module, name) in trail:
        return found
    trail |= {(module, name)}
    for path in module.bound.get(name, []):
        found |= resolve(module, path, trail)
    if found or name in module.bound:
        return found
    for path in module.bound.get("*", []):
        if (module, "*") not in trail:
            for source in resolve(module, path, trail | {(module, "*")}):
                if isinstance(source, Module):
                    found |= look_up(source, name, trail)
    return found


def resolve(module: Module, path: Names, trail: Trail = frozenset()) -> Meanings:
    """What a path means in a module: nothing, if it leads out of the crate."""
    found = look_up(module, path[0], trail)
    for name in path[1:]:
        scopes = [meaning for meaning in found if isinstance(meaning, Module)]
        if not scopes:
            break
        found = set()
        for scope in scopes:
            # A name that is not to be seen there was defined by a macro.
            found |= look_up(scope, name, trail) or {Item(scope.file)}
    return found


def imports_of(module: Module) -> Iterator[tuple[Path, Names]]:
    """Each file that a module imports, with a path that does it."""
    own_files = {inner.file for inner in module.walk()}
    for path in sorted(module.imports | module.exports | module.paths_in_code):
        for meaning in resolve(module, path):
            # In code, a lone name that is also a module's is a variable's.
            in_code = path in module.paths_in_code and (len(path) > 1 or isinstance(meaning, Item))
            exported = path in module.exports and meaning.file not in own_files
            if meaning.file != module.file and (in_code or exported or path in module.imports):
                yield meaning.file, path


def circles(root_file: Path, folders: list[Path]) -> Iterator[list[str]]:
    """Circles that share no import, as a line for each import."""
    root = Module(root_file, None)
    Parser(root, root_file.parent)
    graph: dict[Path, dict[Path, Names]] = {}
    for folder in folders:
        modules = [module for module in root.walk() if module.file.is_relative_to(folder)]
        if not modules:
            sys.exit(f"{root_file} has no module in {folder}")
        for module in modules:
            graph.setdefault(module.file, {}).update(imports_of(module))

    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            steps = pairwise(reversed(error.args[1]))
            yield [f"{a} imports {b} ({'::'.join(graph[a].pop(b))})" for a, b in steps]


if __name__ == "__main__":
    root_file, *folders = map(Path, sys.argv[1:])
    reports = ["\n    ".join(["A circle:", *lines]) for lines in circles(root_file, folders)]
    sys.exit("\n".join(reports) or None)
