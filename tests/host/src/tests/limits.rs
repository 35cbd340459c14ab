// SPDX-License-Identifier: GPL-2.0

//! Queue sizing.

use super::*;
use crate::proto::limits::{DeviceLimits, QueueSizes};

/// `max_qp_wr`, `max_cqe` and `max_send_sge` of the providers in Linux 7.3.
///
/// A figure that firmware supplies is only typical: it was not read from an adapter.
const DEVICES: [(&str, [u32; 3]); 12] = [
    // All three come from firmware. The provider scales `max_qp_wr` to its widest request.
    ("mlx5", [8192, (1 << 22) - 1, 30]),
    // All three come from firmware. The provider keeps 33 requests for itself.
    ("mlx4", [(1 << 14) - 33, (1 << 22) - 1, 32]),
    // `IRDMA_MAX_QP_WRS`, `IRDMA_MAX_CQ_SIZE` and `*_MAX_WQ_FRAGMENT_COUNT`.
    ("irdma on X722", [(2048 - 258) / 2, 1_048_574, 3]),
    ("irdma on E810", [(32768 - 258) / 8, 1_048_574, 13]),
    // `BNXT_VAR_MAX_WQE` and `BNXT_*_MAX_SGE`. The other figures come from firmware.
    ("bnxt_re, fixed requests", [65406, 1_048_575, 6]),
    ("bnxt_re, variable requests", [4351, 1_048_575, 13]),
    // `t4_max_qp_depth` with two status entries, `t4_max_cq_depth` and `T4_MAX_WRITE_SGE`.
    ("cxgb4", [8189, 65518, 17]),
    // The defaults of its module parameters, and much lower settings.
    ("hfi1", [0x3fff, 0x2f_ffff, 0x60]),
    ("hfi1, turned down", [256, 512, 1]),
    // `rxe_param.h`.
    ("rxe", [1 << 20, 32767, 32]),
    // `siw.h` and `siw-abi.h`.
    ("siw", [32768, 3_276_800, 6]),
    ("the largest that fits an int", [i32::MAX as u32; 3]),
];

/// What must hold for the queues to be created, and never to overflow.
fn check(device: [u32; 3], sq_size: u32, srq_size: Option<u32>) -> Option<QueueSizes> {
    let [max_qp_wr, max_cqe, max_send_sge] = device;
    let limits = DeviceLimits {
        max_qp_wr,
        max_cqe,
        max_send_sge,
    };
    let sizes = limits.fit(sq_size, srq_size)?;
    let incoming = srq_size.map_or(sizes.receives, |_| sizes.credits);
    let conditions = [
        sizes.credits <= limits.credits(),
        sizes.credits <= srq_size.unwrap_or(sizes.receives),
        (4..=128).contains(&sizes.credits),
        (4..=sq_size.min(max_qp_wr)).contains(&sizes.sends),
        (1..=max_send_sge).contains(&sizes.send_sges),
        (sizes.credits..=max_qp_wr).contains(&incoming),
        (sizes.receives == 0) == srq_size.is_some(),
        (sizes.sends + incoming..=max_cqe).contains(&sizes.completions),
    ];
    assert_eq!(conditions, [true; 8], "{limits:?} gave {sizes:?}");
    Some(sizes)
}

#[test]
fn every_setting_gives_full_credits_on_every_provider() {
    for (name, limits) in DEVICES {
        for sq_size in [4, 5, 16, 255, 256, 257, 4096, 32767, 65535] {
            for srq_size in [None, Some(128), Some(4095), Some(65535)] {
                let sizes = check(limits, sq_size, srq_size).expect(name);
                assert_eq!(sizes.credits, 128, "{name}");
            }
        }
    }
}

#[test]
fn queues_follow_the_shared_queue_and_do_not_grow_with_the_device() {
    for (name, limits) in DEVICES {
        let fit = |sq_size, srq_size| check(limits, sq_size, srq_size).expect(name);
        let (own, small, large) = (fit(65535, None), fit(4096, Some(4)), fit(4096, Some(4095)));
        assert!(own.completions <= 512, "{name}: {own:?}");
        assert_eq!(own.send_sges, limits[2].min(16), "{name}");
        assert_eq!(small.credits, 4, "{name}");
        let holds_all = large.completions >= large.sends + 4095;
        assert!(holds_all || limits[1] <= 8192, "{name}: {large:?}");
    }
}

#[test]
fn any_device_is_fitted_or_is_too_small() {
    let limits = [(); 3].map(|()| prop_oneof![0..=10u32, 0..=600u32, any::<u32>()]);
    let srq_sizes = pick(&[None, None, Some(4), Some(200), Some(65535)]);
    let inputs = (limits, pick(&[4, 5, 100, 4096, 65535]), srq_sizes);
    for_all(50_000, inputs, |(limits, sq_size, srq_size)| {
        let is_enough = limits[0] >= 4 && limits[1] >= 8 && limits[2] >= 1;
        assert_eq!(check(limits, sq_size, srq_size).is_some(), is_enough);
    });
}
