// SPDX-License-Identifier: GPL-2.0

//! The cases, in groups, and their runner.

/// Lists functions as cases.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[super::Case] = &[$((stringify!($case), $case)),*];
    };
}

mod bounds;
mod commands;
mod cuts;
mod descriptors;
mod disconnect;
mod errors;
mod full_port;
mod hosts;
mod isolation;
mod late;
pub mod limits;
mod login;
mod mappings;
mod neighbours;
mod overlap;
mod port;
mod profiles;
mod relogin;
mod secrecy;
mod shortage;
mod tasks;

use crate::{target::Target, witness::Witness};
use anyhow::{ensure, Context, Result};
use std::time::Instant;

type Case = (&'static str, fn(&Target) -> Result<()>);

const GROUPS: &[(&str, &[Case])] = &[
    ("login", login::CASES),
    ("descriptors", descriptors::CASES),
    ("profiles", profiles::CASES),
    ("commands", commands::CASES),
    ("tasks", tasks::CASES),
    ("bounds", bounds::CASES),
    ("secrecy", secrecy::CASES),
    ("isolation", isolation::CASES),
    ("disconnect", disconnect::CASES),
    ("limits", limits::CASES),
    ("full_port", full_port::CASES),
    ("port", port::CASES),
    ("neighbours", neighbours::CASES),
    ("overlap", overlap::CASES),
    ("cuts", cuts::CASES),
    ("relogin", relogin::CASES),
    ("shortage", shortage::CASES),
    ("errors", errors::CASES),
    ("late", late::CASES),
    ("hosts", hosts::CASES),
    ("mappings", mappings::CASES),
];

pub fn list() {
    for (group, cases) in GROUPS {
        cases
            .iter()
            .for_each(|(name, _)| println!("{group}::{name}"));
    }
}

/// Runs the groups and single cases that are named in `selection`.
pub fn run(target: &Target, selection: &[&str]) -> Result<()> {
    let mut failed = 0;
    // Takes the unit attentions of a new ACL, for the cases that log in step by step.
    drop(target.channel()?);
    target.expect_channels(0)?;
    for &item in selection {
        let (group, only) = item
            .split_once("::")
            .map_or((item, None), |(a, b)| (a, Some(b)));
        let (_, cases) = GROUPS
            .iter()
            .find(|(name, _)| *name == group)
            .context("no such group")?;
        let chosen = |case: &&Case| only.is_none_or(|only| only == case.0);
        let cases: Vec<_> = cases.iter().filter(chosen).collect();
        ensure!(!cases.is_empty(), "no case is called {item}");

        let mut run_all = |witness: Option<&Witness>| {
            failed += cases
                .iter()
                .filter(|case| !passes(target, group, case, witness))
                .count();
            Ok(())
        };
        // What happens to the whole port would end the witness too.
        if matches!(group, "port" | "cuts") {
            run_all(None)?;
        } else {
            Witness::beside(target, |witness| run_all(Some(witness)))?;
        }
    }
    ensure!(failed == 0, "{failed} cases failed");
    Ok(())
}

/// A case passes if it does, if the witness does, and if the driver then releases its channels.
fn passes(target: &Target, group: &str, (name, case): &Case, witness: Option<&Witness>) -> bool {
    let start = Instant::now();
    let result = case(target)
        .and_then(|()| witness.map_or(Ok(()), Witness::check))
        .and_then(|()| target.expect_channels(0));
    let seconds = start.elapsed().as_secs_f32();
    match &result {
        Ok(()) => println!("pass {group}::{name} ({seconds:.1} s)"),
        Err(error) => println!("FAIL {group}::{name} ({seconds:.1} s): {error:#}"),
    }
    result.is_ok()
}
