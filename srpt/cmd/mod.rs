// SPDX-License-Identifier: GPL-2.0

//! One command: its state, its buffer, and its execution by a backend.

mod backend;
mod buffer;
mod copy;
mod device_queue;
mod execute;
mod ioctx;
mod pool;
mod write;

pub(crate) use self::{
    backend::BackendPool,
    buffer::{
        BufferError,
        BufferPool,
        ChargedLun,
        UNMAPPED, //
    },
    copy::{
        copy_segment,
        find_named_disk, //
    },
    execute::execute_cmd,
    ioctx::{
        data_in_len,
        plain_success,
        pooled_bytes,
        srp_response,
        CmdKind,
        DescFormat,
        ExecutableCmd,
        ExecutableList,
        Ioctx,
        LunBinding,
        Session, //
    },
    pool::CmdPool, //
};
