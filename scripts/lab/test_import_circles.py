# SPDX-License-Identifier: GPL-2.0
"""What import_circles.py takes for a circle, on small crates."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(__file__).with_name("import_circles.py")

# b imports a, and c imports b. Each test adds to a file.
CRATE = {
    "lib.rs": "mod top; use top::A; struct Root;",
    "top/mod.rs": "mod a; mod b; mod sub; pub(crate) use self::{a::A, b::B as Bee, sub::C};",
    "top/a.rs": "pub(crate) struct A;",
    "top/b.rs": "use super::a::A; pub(in crate::top) struct B(A); pub fn make() {} declare!(Made);",
    "top/sub/mod.rs": "mod c; pub(crate) use c::*;",
    "top/sub/c.rs": "use crate::top::b::B; pub(crate) struct C(B);",
}


def check(additions: dict[str, str], folder: str = "top") -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as directory:
        for name, text in CRATE.items():
            file = Path(directory, name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"{text}\n{additions.get(name, '')}\n")
        command = [sys.executable, str(PROGRAM), "lib.rs", folder]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    return result.returncode, result.stderr


class Circles(unittest.TestCase):
    def expect_circle(self, additions: dict[str, str], *imports: str) -> None:
        status, report = check(additions)
        self.assertEqual(status, 1)
        for line in imports:
            self.assertIn(line, report)

    def test_each_way_to_import(self) -> None:
        for text in (
            "use super::b::B;",
            "use super::b;",
            "use super::b::*;",
            "use super::b::Made;",
            "use super::Bee;",
            "use crate::top::Bee as _;",
            "pub(crate) use super::b::B;",
            "use crate::{\n top::{\n  b::{self as other}, // }\n  A, //\n }, //\n};",
            "fn f() { super::b::make() }",
            "fn f() -> Vec<crate::top::Bee> {}",
            "fn f() { use super::b::make; }",
            "use crate::top as t; fn f() { t::Bee::new() }",
            "use super::*; fn f(_: Bee) {}",
            "macro_rules! m { () => { $crate::top::b::make() } }",
            "mod tests { use super::super::Bee; }",
            "mod tests { fn f() {} } use super::Bee;",
            "fn f<'x>(_: &'x u8) { g('\"', '{', \"//\"); super::b::make(); g('\"') }",
        ):
            with self.subTest(text):
                self.expect_circle(
                    {"top/a.rs": text}, "top/a.rs imports top/b.rs", "top/b.rs imports top/a.rs"
                )

    def test_what_is_no_import(self) -> None:
        for text in (
            "",
            "// use super::b::B;",
            "/// See [`B`](super::b::B) and [`crate::top::Bee`].",
            "/* /* nested */ use super::b::B; */",
            'const S: &str = "\\" super::b::B"; const R: &str = r#"" super::b::B"#;',
            "mod tests { use super::*; fn f(_: A) { b::make() } }",
            "mod b { pub struct B; } mod tests { use super::b::B; }",
            "use super::*; fn f(b: A) { b.make() }",
            "use super::*; struct Bee; fn f(_: Bee) {}",
            "use kernel::b::{self, B}; use ::top::b::make;",
            "fn f(_: crate::Root) {}",
        ):
            with self.subTest(text):
                self.assertEqual(check({"top/a.rs": text}), (0, ""))

    def test_through_two_re_exports(self) -> None:
        self.expect_circle(
            {"top/a.rs": "use super::C;"},
            "top/a.rs imports top/sub/c.rs (super::C)",
            "top/sub/c.rs imports top/b.rs",
            "top/b.rs imports top/a.rs",
        )

    def test_a_folder_may_define_what_its_files_share(self) -> None:
        additions = {"top/mod.rs": "struct Shared;", "top/a.rs": "use super::Shared;"}
        self.assertEqual(check(additions), (0, ""))

    def test_but_not_from_those_files(self) -> None:
        additions = {"top/mod.rs": "struct Shared(A);", "top/a.rs": "use super::Shared;"}
        self.expect_circle(additions, "top/mod.rs imports top/a.rs", "top/a.rs imports top/mod.rs")

    def test_a_wrong_folder_does_not_pass(self) -> None:
        self.assertEqual(check({}, "other"), (1, "lib.rs has no module in other\n"))
