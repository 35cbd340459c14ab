// SPDX-License-Identifier: GPL-2.0

//! The device management class of InfiniBand, through which `srp_daemon` finds targets.
//!
//! Each port shows one I/O unit with one I/O controller, which offers one service.

use zerocopy::{
    byteorder::big_endian::{
        U16,
        U32,
        U64, //
    },
    FromZeros,
    Immutable,
    IntoBytes, //
};

use super::limits::READ_DEPTH;

/// A management datagram.
pub(crate) type Mad = [u8; 256];

const METHOD_GET: u8 = 0x01;
const METHOD_SET: u8 = 0x02;
const METHOD_GET_RESP: u8 = 0x81;

const CLASS_PORT_INFO: u16 = 0x01;
const IO_UNIT_INFO: u16 = 0x10;
const IO_CONTROLLER_PROFILE: u16 = 0x11;
const SERVICE_ENTRIES: u16 = 0x12;

const SLOTS: u8 = 16;

/// What a port says about its controller.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Controller {
    pub(crate) service_guid: u64,
    pub(crate) vendor_id: u32,
    pub(crate) device_id: u32,
    pub(crate) device_version: u16,
    pub(crate) queue_depth: u16,
    pub(crate) send_size: u32,
    pub(crate) rdma_size: u32,
}

/// What to do with a request. These are the `IB_MAD_RESULT_*` of a provider's hook.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum MadResult {
    /// Drop it.
    Failure,
    /// Send `out_mad`.
    Reply,
}

#[derive(Clone, Copy)]
enum Status {
    UnsupportedMethod = 0x0008,
    UnsupportedAttribute = 0x000c,
    InvalidField = 0x001c,
    NoController = 0x0100,
}

#[derive(zerocopy_derive::FromBytes, zerocopy_derive::Immutable, zerocopy_derive::IntoBytes)]
#[repr(C)]
struct Datagram {
    _versions: [u8; 3],
    method: u8,
    status: U16,
    _class_specific_and_transaction: [u8; 10],
    attribute: U16,
    _reserved: [u8; 2],
    modifier: U32,
    _class_header: [u8; 40],
    data: [u8; 192],
}

#[derive(zerocopy_derive::FromBytes, zerocopy_derive::Immutable, zerocopy_derive::IntoBytes)]
#[repr(C)]
struct Profile {
    guid: U64,
    vendor_id: U32,
    device_id: U32,
    device_version: U16,
    _reserved1: [u8; 2],
    subsystem_vendor_id: U32,
    _subsystem_id: U32,
    io_class: U16,
    io_subclass: U16,
    protocol: U16,
    protocol_version: U16,
    _reserved2: [u8; 4],
    queue_depth: U16,
    _reserved3: u8,
    read_depth: u8,
    send_size: U32,
    rdma_size: U32,
    operations: u8,
    _reserved4: u8,
    service_entries: u8,
    _reserved5: [u8; 9],
    id: [u8; 64],
}

#[derive(zerocopy_derive::FromBytes, zerocopy_derive::Immutable, zerocopy_derive::IntoBytes)]
#[repr(C)]
struct ServiceEntry {
    prefix: [u8; 8],
    extension: [u8; 16],
    _padding: [u8; 16],
    id: U64,
}

/// Answers one request that arrived on the one-based `port_num`.
///
/// The MAD layer has checked the versions and the class. `controller` describes a port, if there
/// is one of that number. No byte of `out_mad` comes from anywhere but the request and that.
pub(crate) fn process_mad(
    controller: impl FnOnce(u32) -> Option<Controller>,
    port_num: u32,
    in_mad: &Mad,
    out_mad: &mut Mad,
) -> MadResult {
    let Some(controller) = controller(port_num) else {
        return MadResult::Failure;
    };

    let mut mad = Datagram::new_zeroed();
    mad.as_mut_bytes().copy_from_slice(in_mad);
    let result = match mad.method {
        METHOD_GET => controller.get(mad.attribute.get(), mad.modifier.get(), &mut mad.data),
        METHOD_SET => Err(Status::UnsupportedAttribute),
        _ => Err(Status::UnsupportedMethod),
    };
    mad.method = METHOD_GET_RESP;
    mad.status.set(result.err().map_or(0, |error| error as u16));
    out_mad.copy_from_slice(mad.as_bytes());
    MadResult::Reply
}

const _: () = assert!(size_of::<Datagram>() == size_of::<Mad>());

/// Writes `value` to the start of `data`.
fn put(data: &mut [u8], value: &(impl Immutable + IntoBytes)) {
    for (to, from) in data.iter_mut().zip(value.as_bytes()) {
        *to = *from;
    }
}

/// Slot 2 is empty in the I/O unit, but answers like slot 1 as it does under `ib_srpt`.
fn check_slot(slot: u32) -> Result<(), Status> {
    match u8::try_from(slot) {
        Ok(1 | 2) => Ok(()),
        Ok(3..=SLOTS) => Err(Status::NoController),
        _ => Err(Status::InvalidField),
    }
}

impl Controller {
    fn get(&self, attribute: u16, modifier: u32, data: &mut [u8; 192]) -> Result<(), Status> {
        match attribute {
            CLASS_PORT_INFO => {
                put(data, &[0u8; 72]);
                // Base version, class version, no capabilities, response time.
                put(data, &[1u8, 1, 0, 0, 0, 0, 0, 20]);
            }
            IO_UNIT_INFO => {
                // Change ID, slots, no option ROM, then a nibble for each slot.
                put(data, &[0u8, 1, SLOTS, 0, 0x10, 0, 0, 0, 0, 0, 0, 0]);
            }
            IO_CONTROLLER_PROFILE => {
                check_slot(modifier)?;
                put(data, &self.profile());
            }
            SERVICE_ENTRIES => {
                check_slot(modifier >> 16)?;
                let [_, _, last, first] = modifier.to_be_bytes();
                if first > last || last > 1 {
                    return Err(Status::NoController);
                }
                data.fill(0);
                put(data, &self.service_entry());
            }
            _ => return Err(Status::UnsupportedAttribute),
        }
        Ok(())
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new_zeroed();
        profile.guid.set(self.service_guid);
        profile.vendor_id.set(self.vendor_id);
        profile.device_id.set(self.device_id);
        profile.device_version.set(self.device_version);
        profile.subsystem_vendor_id.set(self.vendor_id);
        // SRP revision 16a, annex B.
        profile.io_class.set(0x0100);
        profile.io_subclass.set(0x609e);
        profile.protocol.set(0x0108);
        profile.protocol_version.set(1);
        profile.queue_depth.set(self.queue_depth);
        profile.read_depth = READ_DEPTH;
        profile.send_size.set(self.send_size);
        profile.rdma_size.set(self.rdma_size);
        // Sends in both directions, and RDMA READs and WRITEs from the controller.
        profile.operations = 0x2b;
        profile.service_entries = 1;
        put(&mut profile.id, b"Linux SRP target");
        profile
    }

    fn service_entry(&self) -> ServiceEntry {
        let mut entry = ServiceEntry::new_zeroed();
        entry.prefix = *b"SRP.T10:";
        let mut guid = self.service_guid;
        for digit in &mut entry.extension {
            guid = guid.rotate_left(4);
            *digit = char::from_digit(guid as u32 & 0xf, 16).map_or(b'0', |digit| digit as u8);
        }
        entry.id.set(self.service_guid);
        entry
    }
}
