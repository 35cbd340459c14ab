// SPDX-License-Identifier: GPL-2.0

//! The C structs that start out as all zeroes.

use pin_init::Zeroable;

use crate::bindings::raw;

macro_rules! zeroable {
    ($($name:ident),* $(,)?) => {$(
        // SAFETY: `$name` holds only integers, raw pointers and optional function pointers.
        unsafe impl Zeroable for raw::$name {}
    )*};
}

zeroable!(
    ib_cm_rep_param,
    ib_mad_reg_req,
    ib_port_attr,
    ib_qp_attr,
    ib_qp_init_attr,
    ib_rdma_wr,
    ib_reg_wr,
    ib_sge,
    ib_srq_init_attr,
    ib_wc,
    rdma_ah_attr,
    rdma_conn_param,
    sockaddr_in6
);
