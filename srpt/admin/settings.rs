// SPDX-License-Identifier: GPL-2.0

//! The configfs files that hold settings. They are exactly those of `ib_srpt`, so that a saved
//! configuration restores under either driver.

use kernel::{
    fmt::Write,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::{
    fabric::Target,
    hosts::{
        CloseChannel,
        RescanCapacity,
        SetLimit,
        Tag, //
    },
    info::{
        AclInfo,
        AuthenticateTarget,
        LastRefusals,
        LoginInfo, //
    }, //
};
use crate::{
    bindings::{
        lio::{
            place,
            Attribute,
            Attributes, //
        },
        module::log::Log, //
    },
    srpt::{
        device::{
            set_use_srq,
            PortName, //
        },
        driver::{
            in_range,
            Driver, //
        },
        proto::number::{
            self,
            NumberError, //
        }, //
    }, //
};

/// Every file that the fabric adds to LIO's tree.
pub(crate) fn attributes() -> Result<Attributes<Driver>> {
    Attributes::new()
        .with::<place::Root, Version>()?
        .with::<place::Discovery, SetLimit>()?
        .with::<place::Discovery, CloseChannel>()?
        .with::<place::Discovery, RescanCapacity>()?
        .with::<place::Discovery, RdmaCmPort>()?
        .with::<place::Attrib, MaxRdmaSize>()?
        .with::<place::Attrib, MaxRspSize>()?
        .with::<place::Attrib, SqSize>()?
        .with::<place::Attrib, UseSrq>()?
        .with::<place::Tpg, LoginInfo>()?
        .with::<place::Tpg, LastRefusals>()?
        .with::<place::Acl, AclInfo>()?
        .with::<place::Acl, Tag>()?
        .with::<place::AclAuth, AuthenticateTarget>()
}

struct Version;

impl Attribute<Driver, place::Root> for Version {
    const NAME: &'static CStr = c"version";

    fn show(_: &Arc<Driver>, out: &mut dyn Write) -> Result {
        Ok(writeln!(out)?)
    }
}

struct RdmaCmPort;

impl Attribute<Driver, place::Discovery> for RdmaCmPort {
    const NAME: &'static CStr = c"rdma_cm_port";
    const WRITABLE: bool = true;

    fn show(driver: &Arc<Driver>, out: &mut dyn Write) -> Result {
        Ok(writeln!(out, "{}", driver.rdma_cm.port())?)
    }

    fn store(driver: &Arc<Driver>, text: &[u8]) -> Result {
        let value = number::parse(text);
        let port = in_range("rdma_cm_port", value.ok(), 0..=65535).map_err(|_| match value {
            Err(NumberError::Syntax) => EINVAL,
            _ => ERANGE,
        })?;
        driver.rdma_cm.listen(&driver.devices, port.try_into()?)
    }
}

/// Defines the attribute for a size that is a field of the port. It affects later logins.
macro_rules! size_attribute {
    ($type:ident, $field:ident, $range:expr) => {
        struct $type;

        impl Attribute<Driver, place::Attrib> for $type {
            const NAME: &'static CStr = kernel::c_str!(stringify!($field));
            const WRITABLE: bool = true;

            fn show(target: &Target, out: &mut dyn Write) -> Result {
                Ok(writeln!(out, "{}", target.port()?.$field.load(Relaxed))?)
            }

            fn store(target: &Target, text: &[u8]) -> Result {
                let value = in_range(stringify!($field), number::parse(text).ok(), $range)?;
                target.port()?.$field.store(value, Relaxed);
                Ok(())
            }
        }
    };
}

size_attribute!(MaxRdmaSize, srp_max_rdma_size, 65536..=16 << 20);
size_attribute!(MaxRspSize, srp_max_rsp_size, 40..=1024);
size_attribute!(SqSize, srp_sq_size, 4..=65535);

struct UseSrq;

impl Attribute<Driver, place::Attrib> for UseSrq {
    const NAME: &'static CStr = c"use_srq";
    const WRITABLE: bool = true;

    fn show(target: &Target, out: &mut dyn Write) -> Result {
        Ok(writeln!(out, "{}", u8::from(target.port()?.uses_srq()))?)
    }

    fn store(target: &Target, text: &[u8]) -> Result {
        let value = number::parse(text);
        let use_srq = in_range("use_srq", value.ok(), 0..=1).map_err(|_| match value {
            Err(NumberError::Overflow) => ERANGE,
            _ => EINVAL,
        })?;
        let port = target.port()?;
        set_use_srq(&port, &target.driver.shared, use_srq == 1).inspect_err(|error| {
            let port = PortName::of(&port);
            let advice = match *error {
                ENOBUFS => "; lower srpt_srq_size, or boot with a larger swiotlb=",
                _ => "",
            };
            Log::Admin.print(fmt!("cannot set use_srq on {port}: {error:?}{advice}"));
        })
    }
}
