// SPDX-License-Identifier: GPL-2.0

//! The C structs that start out as all zeroes.

use pin_init::Zeroable;

use crate::bindings::raw;

macro_rules! zeroable {
    ($($name:ident),* $(,)?) => {$(
        // SAFETY: It holds only numbers, raw pointers and optional function pointers.
        unsafe impl Zeroable for raw::$name {}
    )*};
}

zeroable!(ib_cm_rep_param, ib_qp_attr, rdma_conn_param);
