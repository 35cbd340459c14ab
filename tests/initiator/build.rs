// SPDX-License-Identifier: GPL-2.0

//! Generates the bindings to rdma-core with the `bindgen` command.

use std::{env, path::Path, process::Command};

const HEADER: &str = "src/rdma/sys.h";
const ITEMS: &str = "(ibv|rdma|umad|srp_ibcm)_.*|ib_user_mad|RDMA_OPTION_.*|poll|POLLIN";

fn main() {
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new("bindgen")
        .args([HEADER, "--allowlist-item", ITEMS])
        .args(["--rust-target", "1.85", "--rust-edition", "2021"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--no-doc-comments", "--no-layout-tests", "--formatter=none"])
        .arg("--output")
        .arg(Path::new(&out_dir).join("sys.rs"))
        .status()
        .expect("bindgen must be installed");
    assert!(status.success(), "bindgen needs rdma-core's headers");

    for library in ["ibverbs", "rdmacm", "ibumad"] {
        println!("cargo::rustc-link-lib={library}");
    }
    for input in [HEADER, "../ibcm/srp_ibcm_test.h"] {
        println!("cargo::rerun-if-changed={input}");
    }
}
