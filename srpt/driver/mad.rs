// SPDX-License-Identifier: GPL-2.0

//! The device management agents, through which initiators discover the target.

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use crate::{
    bindings::{
        module::{
            log::Log,
            param, //
        },
        rdma::{
            Device,
            MadAgent, //
        }, //
    },
    srpt::{
        device::DeviceRef,
        proto::dm::{
            process_mad,
            Controller,
            MadResult, //
        },
        shared::Shared, //
    }, //
};

fn controller(shared: &Shared, sdev: &DeviceRef, number: u32) -> Option<Controller> {
    let port = sdev.elements().iter().find(|port| port.number == number)?;
    let hca = sdev.hca().ok()?;
    let attributes = hca.device.attributes();
    let queue_depth = match port.uses_srq() {
        true => hca.srq_size(shared),
        false => hca.limits().credits(),
    };
    Some(Controller {
        service_guid: param::srpt_service_guid(),
        vendor_id: attributes.vendor_id,
        device_id: attributes.vendor_part_id,
        device_version: attributes.hw_ver as u16,
        queue_depth: queue_depth.try_into().unwrap_or(u16::MAX),
        send_size: shared.sizes.max_request_len,
        rdma_size: port.srp_max_rdma_size.load(Relaxed),
    })
}

/// Registers an agent on each port that can have one. The others serve without being discovered.
pub(super) fn register_agents(
    shared: &Arc<Shared>,
    sdev: &DeviceRef,
    device: &Device,
) -> Result<KVec<MadAgent>> {
    let mut agents = KVec::new();
    for port in device.ports().filter(|&port| device.has_mads(port)) {
        let context = (shared.clone(), sdev.clone());
        let agent = MadAgent::new(device, port, move |request, reply| {
            let describe = |port| controller(&context.0, &context.1, port);
            process_mad(describe, port, request, reply) == MadResult::Reply
        });
        match agent {
            Ok(agent) => agents.push(agent, GFP_KERNEL)?,
            Err(error) => Log::Admin.print(fmt!(
                "srp_daemon will not find {}/{port} ({error:?}), which is normal for a virtual function",
                sdev.name()
            )),
        }
    }
    Ok(agents)
}
