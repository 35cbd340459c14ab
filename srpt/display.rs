// SPDX-License-Identifier: GPL-2.0

//! Lets `fmt!` show the types of `proto`, which cannot name the `kernel` crate's trait.

use kernel::fmt;

use super::proto::{
    acl::Peer,
    error::ParseError,
    group::{
        Group,
        GroupMember, //
    },
    host::LimitError,
    login::RejectReason,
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

forward!(
    ParseError,
    Group,
    GroupMember,
    LimitError,
    Peer,
    PortId,
    RejectReason,
    TargetName
);
