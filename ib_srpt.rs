// SPDX-License-Identifier: GPL-2.0

//! The SCSI RDMA Protocol target.
//!
//! It exports the storage of LIO over InfiniBand, RoCE and iWARP, and takes the configuration of
//! the C driver `ib_srpt`. `Documentation/architecture.rst` explains how it is built.

#![deny(unsafe_code)]

mod bindings;
mod srpt;

use kernel::prelude::*;

use crate::{
    bindings::{
        lio,
        module::{
            guard::{
                is_loaded,
                LoadGuard, //
            },
            log::Log, //
        },
        rdma, //
    },
    srpt::{
        Debugfs,
        Driver,
        Running, //
    }, //
};

macro_rules! srpt_module {
    (name: $name:literal, rival: $rival:literal) => {
        module! {
            type: SrptModule,
            name: $name,
            description: "SCSI RDMA Protocol target driver",
            license: "GPL",
        }

        /// The other module that can register the fabric `srpt`.
        const RIVAL: &CStr = $rival;
    };
}

#[cfg(not(srpt_drop_in))]
srpt_module!(name: "ib_srpt_rs", rival: c"ib_srpt");
#[cfg(srpt_drop_in)]
srpt_module!(name: "ib_srpt", rival: c"ib_srpt_rs");

/// The fields are dropped in this order, which is the reverse of their creation.
struct SrptModule {
    _fabric: lio::Registration<Driver>,
    _debugfs: Debugfs,
    _client: rdma::Registration<Driver>,
    _driver: Running,
    _guard: LoadGuard,
}

/// LIO takes two fabrics of one name, and then unregisters the wrong one.
fn refuse_second_driver(loaded: &CStr, refused: &CStr) -> Result {
    Log::Admin.print(fmt!(
        "cannot load {refused:?}: another SRP target driver is loaded; unload {loaded:?} first"
    ));
    Err(EBUSY)
}

impl kernel::Module for SrptModule {
    fn init(_: &'static ThisModule) -> Result<Self> {
        const NAME: &CStr = <SrptModule as kernel::ModuleMetadata>::NAME;

        let guard = LoadGuard::new(|module| match module == RIVAL {
            true => refuse_second_driver(NAME, RIVAL),
            false => Ok(()),
        })?;
        if is_loaded(RIVAL) {
            refuse_second_driver(RIVAL, NAME)?;
        }

        let driver = Running::start()?;
        let client = rdma::Registration::new(NAME, driver.clone())?;
        let debugfs = Debugfs::new(driver.clone())?;
        Ok(Self {
            _fabric: lio::Registration::new(driver.clone(), srpt::attributes()?)?,
            _debugfs: debugfs,
            _client: client,
            _driver: driver,
            _guard: guard,
        })
    }
}
