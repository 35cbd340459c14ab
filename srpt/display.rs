// SPDX-License-Identifier: GPL-2.0

//! Lets `fmt!` show the types of `proto`, which cannot name the `kernel` crate's trait.

use kernel::fmt;

use super::proto::{
    acl::Peer,
    flaw::Flaw,
    group::{
        Group,
        Member, //
    },
    login::Refusal,
    name::{
        PortId,
        TargetName, //
    }, //
};

macro_rules! forward {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

forward!(Flaw, Group, Member, Peer, PortId, Refusal, TargetName);
