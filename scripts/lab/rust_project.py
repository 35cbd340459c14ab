# SPDX-License-Identifier: GPL-2.0
"""Completes the rust-project.json that Kbuild wrote, and prints it.

Arguments: the directory of the module's objects, and the toolchain root if one was used.
"""

import json
import sys
from pathlib import Path


def main(objects: str, toolchain_root: str = "") -> None:
    text = Path(objects, "rust-project.json").read_text()
    # The editor runs outside the toolchain root.
    project = json.loads(text.replace('"/usr', f'"{toolchain_root}/usr'))

    driver = next(c for c in project["crates"] if c["root_module"].endswith("/ib_srpt.rs"))
    driver["env"]["SRPT_BINDINGS"] = f"{objects}/bindings/generated.rs"
    driver["source"] = {
        "include_dirs": [str(Path(driver["root_module"]).parent), f"{objects}/bindings"],
        "exclude_dirs": [],
    }
    json.dump(project, sys.stdout, indent=4)


if __name__ == "__main__":
    main(*sys.argv[1:])
