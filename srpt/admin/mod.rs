// SPDX-License-Identifier: GPL-2.0

//! What the admin sees: the fabric's directories in configfs, and the files in debugfs.

mod debugfs;
mod fabric;
mod hosts;
mod info;
mod settings;

pub(crate) use self::{
    debugfs::Debugfs,
    settings::attributes, //
};
