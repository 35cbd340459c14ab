// SPDX-License-Identifier: GPL-2.0

//! KUnit tests of what software devices cannot show: an adapter with several ports.

use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};

use super::adapter::{
    DeviceRef,
    SrptDevice, //
};
use crate::{
    bindings::rdma::PortAddress,
    srpt::proto::name::{
        PortId,
        TargetName, //
    }, //
};

const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
const GUID: u64 = 0x0002_c903_0000_0000;

fn address(prefix: u64, guid: u64) -> PortAddress {
    PortAddress {
        lid: 7,
        sm_lid: 1,
        gid: PortId::from_halves(prefix, guid).to_bytes(),
    }
}

fn four_addresses(prefix: u64) -> [PortAddress; 4] {
    [1, 2, 3, 4].map(|port| address(prefix, GUID + port))
}

fn four_ports() -> Result<DeviceRef> {
    SrptDevice::new(&four_addresses(DEFAULT_PREFIX))
}

/// The number of the port that `name` stands for.
fn port_called(device: &DeviceRef, name: &[u8]) -> Option<u32> {
    let name = TargetName::parse(name)?;
    let port = device
        .references()
        .find(|port| name.names(port.lock().gid))?;
    Some(port.number)
}

#[kunit_tests(srpt_ports)]
mod ports {
    use super::*;

    #[test]
    fn are_numbered_from_one_and_have_both_names() -> Result {
        let device = four_ports()?;
        assert!(device.elements().iter().map(|port| port.number).eq(1..=4));
        assert_eq!(port_called(&device, b"0002:c903:0000:0003"), Some(3));
        assert_eq!(
            port_called(&device, b"0xfe800000000000000002c90300000004"),
            Some(4)
        );
        assert_eq!(port_called(&device, b"0002:c903:0000:0005"), None);
        Ok(())
    }

    #[test]
    fn keep_their_settings_apart() -> Result {
        let device = four_ports()?;
        let second = device.references().nth(1).ok_or(EINVAL)?;
        second.srp_sq_size.store(16, Relaxed);
        second.lock().enabled = true;
        let name = TargetName::Gid(second.lock().gid);
        assert!(second.lock().add_target(name).is_ok());

        for port in device.elements() {
            let (state, is_second) = (port.lock(), port.number == 2);
            assert_eq!(
                port.srp_sq_size.load(Relaxed),
                if is_second { 16 } else { 4096 }
            );
            assert_eq!((state.enabled, state.has_targets()), (is_second, is_second));
        }
        Ok(())
    }

    #[test]
    fn follow_their_own_events() -> Result {
        let device = four_ports()?;
        let third = device.references().nth(2).ok_or(EINVAL)?;
        third.lock().went_down();
        assert!(device
            .elements()
            .iter()
            .map(|port| port.lock().lid)
            .eq([7, 7, 0, 7]));

        third.lock().set_address(&address(0xfec0 << 48, GUID + 3));
        assert_eq!(third.lock().lid, 7);
        assert_eq!(port_called(&device, b"fec0::2:c903:0:3"), Some(3));
        assert_eq!(port_called(&device, b"fe80::2:c903:0:3"), None);
        Ok(())
    }

    #[test]
    fn keep_their_device_alive() -> Result {
        let last = four_ports()?.references().last().ok_or(EINVAL)?;
        assert_eq!((last.number, last.owner().elements().len()), (4, 4));
        assert!(last.owner().hca().is_err_and(|error| error == ENODEV));
        Ok(())
    }

    #[test]
    fn identify_an_adapter_that_returns() -> Result {
        let device = SrptDevice::new(&four_addresses(0xfec0 << 48))?;
        let mut returned = four_addresses(DEFAULT_PREFIX);
        assert!(SrptDevice::has_returned(&device, &returned));
        assert!(!SrptDevice::has_returned(&device, returned.split_at(2).0));
        returned.reverse();
        assert!(!SrptDevice::has_returned(&device, &returned));

        let iwarp = SrptDevice::new(&[address(1, 0)])?;
        assert!(SrptDevice::has_returned(&iwarp, &[address(1, 0)]));
        assert!(!SrptDevice::has_returned(&iwarp, &[address(2, 0)]));
        Ok(())
    }
}
