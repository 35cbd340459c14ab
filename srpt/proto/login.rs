// SPDX-License-Identifier: GPL-2.0

//! Login requests, the checks they must pass, and both answers.

use core::fmt;

use zerocopy::{
    FromBytes,
    FromZeros, //
};

use super::{
    limits::{
        MAX_LOGINS,
        MAX_MEMBERS, //
    },
    name::PortId,
    wire::{
        self,
        Tag, //
    }, //
};

const MIN_IU_LEN: u32 = 64;
/// Immediate data cannot start inside the fixed part of an `SRP_CMD`.
const MIN_IMMEDIATE_OFFSET: u16 = 48;
const MULTICHANNEL_ACTION: u8 = 0x03;
const IMMEDIATE_DATA: u8 = 0x80;

/// An `SRP_LOGIN_REQ` from either connection manager.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoginRequest {
    opcode: u8,
    tag: Tag,
    it_iu_len: u32,
    flags: u8,
    immediate_offset: u16,
    target: PortId,
    pub(crate) initiator: PortId,
}

/// The target port's side of the negotiation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortParams {
    pub(crate) enabled: bool,
    pub(crate) service_guid: u64,
    pub(crate) max_it_iu_len: u32,
}

/// What both ends agreed on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct LoginParams {
    pub(crate) max_it_iu_len: u32,
    pub(crate) max_ti_iu_len: u32,
    /// Where in a request its immediate data starts, if the channel may carry any.
    pub(crate) immediate_offset: Option<u16>,
}

/// What became of the initiator's other channels.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Multichannel {
    NoneExisted = 0,
    Terminated = 1,
    Maintained = 2,
}

/// Why a login was refused.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum RejectReason {
    NotALogin,
    IuLength { requested: u32, max: u32 },
    Disabled,
    WrongTarget { service_guid: u64 },
    NoAcl,
    TooManyChannels { max: u32 },
    TooManyMembers,
    NoChannelMemory,
    NoMappings,
    TooManyLogins,
    NoResources { errno: i32 },
}

impl LoginRequest {
    /// Reads the private data of an IB/CM request.
    pub(crate) fn from_ib_cm(data: &[u8]) -> Option<Self> {
        let (req, _) = wire::LoginReq::read_from_prefix(data).ok()?;
        Some(Self {
            opcode: req.header.opcode,
            tag: Tag::from_ne_bytes(req.header.tag),
            it_iu_len: req.it_iu_len.get(),
            flags: req.flags,
            immediate_offset: req.immediate_offset.get(),
            target: PortId::from_bytes(req.target),
            initiator: PortId::from_bytes(req.initiator),
        })
    }

    /// Reads the private data of an RDMA/CM request.
    pub(crate) fn from_rdma_cm(data: &[u8]) -> Option<Self> {
        let (req, _) = wire::LoginReqRdma::read_from_prefix(data).ok()?;
        Some(Self {
            opcode: req.opcode,
            tag: Tag::from_ne_bytes(req.tag),
            it_iu_len: req.it_iu_len.get(),
            flags: req.flags,
            immediate_offset: req.immediate_offset.get(),
            target: PortId::from_bytes(req.target),
            initiator: PortId::from_bytes(req.initiator),
        })
    }

    /// The service GUID that the initiator asks for.
    pub(crate) fn service_guid(&self) -> u64 {
        self.target.guid().0
    }

    /// Whether the initiator's other channels on this port are to be closed.
    pub(crate) fn replaces_channels(&self) -> bool {
        self.flags & MULTICHANNEL_ACTION == 0
    }

    /// Makes every check that needs no ACL. Initiators can observe their order.
    ///
    /// The required buffer formats are not checked. Both that SRP defines are served, and iPXE
    /// fills in that field in its CPU's byte order.
    pub(crate) fn negotiate(&self, port: &PortParams) -> Result<LoginParams, RejectReason> {
        let PortParams {
            enabled,
            service_guid,
            max_it_iu_len,
        } = *port;

        if self.opcode != wire::SRP_LOGIN_REQ {
            return Err(RejectReason::NotALogin);
        }
        if !(MIN_IU_LEN..=max_it_iu_len).contains(&self.it_iu_len) {
            return Err(RejectReason::IuLength {
                requested: self.it_iu_len,
                max: max_it_iu_len,
            });
        }
        if !enabled {
            return Err(RejectReason::Disabled);
        }
        if self.target != PortId::from_halves(service_guid, service_guid) {
            return Err(RejectReason::WrongTarget { service_guid });
        }

        let immediate =
            self.flags & IMMEDIATE_DATA != 0 && self.immediate_offset >= MIN_IMMEDIATE_OFFSET;
        Ok(LoginParams {
            max_it_iu_len,
            max_ti_iu_len: self.it_iu_len,
            immediate_offset: immediate.then_some(self.immediate_offset),
        })
    }

    /// The answer that opens the channel.
    pub(crate) fn accept(
        &self,
        params: &LoginParams,
        credits: u32,
        others: Multichannel,
    ) -> wire::LoginRsp {
        let mut rsp = wire::LoginRsp::new_zeroed();
        rsp.opcode = wire::SRP_LOGIN_RSP;
        rsp.credits.set(credits);
        rsp.tag = self.tag.to_ne_bytes();
        rsp.max_it_iu_len.set(params.max_it_iu_len);
        rsp.max_ti_iu_len.set(params.max_ti_iu_len);
        rsp.formats.set(wire::BUFFER_FORMATS);
        rsp.flags = others as u8 | params.immediate_offset.map_or(0, |_| IMMEDIATE_DATA);
        rsp
    }

    /// The answer that refuses it.
    pub(crate) fn reject(&self, why: RejectReason) -> wire::LoginRej {
        let mut rej = wire::LoginRej::new_zeroed();
        rej.opcode = wire::SRP_LOGIN_REJ;
        rej.reason.set(why.code());
        rej.tag = self.tag.to_ne_bytes();
        rej.formats.set(wire::BUFFER_FORMATS);
        rej
    }
}

impl RejectReason {
    /// Every value of [`RejectReason::name`].
    pub(crate) const NAMES: [&'static str; 8] = [
        "malformed",
        "iu_length",
        "disabled",
        "wrong_target",
        "no_acl",
        "too_many_channels",
        "too_many_logins",
        "no_resources",
    ];

    /// The word under which this kind of refusal is counted and traced.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NotALogin => "malformed",
            Self::IuLength { .. } => "iu_length",
            Self::Disabled => "disabled",
            Self::WrongTarget { .. } => "wrong_target",
            Self::NoAcl => "no_acl",
            Self::TooManyChannels { .. } | Self::TooManyMembers => "too_many_channels",
            Self::TooManyLogins => "too_many_logins",
            Self::NoChannelMemory | Self::NoMappings | Self::NoResources { .. } => "no_resources",
        }
    }

    /// The reason code of `SRP_LOGIN_REJ`.
    pub(crate) fn code(self) -> u32 {
        match self {
            Self::NotALogin => 0x0001_0000,
            Self::Disabled
            | Self::TooManyLogins
            | Self::NoChannelMemory
            | Self::NoMappings
            | Self::NoResources { .. } => 0x0001_0001,
            Self::IuLength { .. } => 0x0001_0002,
            Self::WrongTarget { .. } => 0x0001_0003,
            // SRP has no code for "not allowed", and initiators know this one from ib_srpt.
            Self::NoAcl | Self::TooManyChannels { .. } | Self::TooManyMembers => 0x0001_0006,
        }
    }
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotALogin => f.write_str("not an SRP login request"),
            Self::IuLength { requested, max } => write!(
                f,
                "request size {requested} is outside {MIN_IU_LEN}..{max} (srp_max_req_size)"
            ),
            Self::Disabled => f.write_str("the port is not enabled"),
            Self::WrongTarget { service_guid } => write!(
                f,
                "wrong target port ID, id_ext and ioc_guid must both be {service_guid:016x}"
            ),
            Self::NoAcl => f.write_str("no ACL matches"),
            Self::TooManyChannels { max } => {
                write!(f, "the port is at its limit of {max} channels (max_channels)")
            }
            Self::TooManyMembers => write!(
                f,
                "groups have admitted {MAX_MEMBERS} hosts; clear the keys of those that are gone"
            ),
            Self::NoChannelMemory => f.write_str(
                "channels take a quarter of the machine's memory; set use_srq, or lower srp_max_req_size",
            ),
            Self::NoMappings => f.write_str(
                "out of bounce buffers or IOMMU addresses; boot with a larger swiotlb=, or set use_srq",
            ),
            Self::TooManyLogins => write!(
                f,
                "the port is at its limit of {MAX_LOGINS} logins in progress"
            ),
            Self::NoResources { errno } => write!(f, "out of resources (error {errno})"),
        }
    }
}
