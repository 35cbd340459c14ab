// SPDX-License-Identifier: GPL-2.0

//! The SCSI RDMA Protocol target.
//!
//! It exports the storage of LIO over InfiniBand, RoCE and iWARP, and takes the configuration of
//! the C driver `ib_srpt`. `Documentation/architecture.rst` explains how it is built.

#![deny(unsafe_code)]

mod bindings;
mod srpt;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use crate::{
    bindings::{
        lio::{
            Attributes,
            FabricModule,
            FabricOwner, //
        },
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

// Sums of memory are `usize`. Outside a kernel tree, no Kconfig asks for `64BIT`.
static_assert!(usize::BITS == 64, "the driver needs a 64-bit kernel");

type SrptModule = FabricModule<Srpt>;

/// The fields are dropped in this order, which is the reverse of their creation.
struct Srpt {
    _debugfs: Debugfs,
    _client: rdma::Registration<Driver>,
    running: Running,
    _guard: LoadGuard,
}

/// LIO takes two fabrics of one name, and then unregisters the wrong one.
fn refuse_second_driver(loaded: &CStr, refused: &CStr) -> Result {
    Log::Admin.print(fmt!(
        "cannot load {refused:?}: another SRP target driver is loaded; unload {loaded:?} first"
    ));
    Err(EBUSY)
}

impl FabricOwner for Srpt {
    type Fabric = Driver;

    fn start() -> Result<Self> {
        const NAME: &CStr = <SrptModule as kernel::ModuleMetadata>::NAME;

        let guard = LoadGuard::new(|module| match module == RIVAL {
            true => refuse_second_driver(NAME, RIVAL),
            false => Ok(()),
        })?;
        if is_loaded(RIVAL) {
            refuse_second_driver(RIVAL, NAME)?;
        }

        let running = Running::start()?;
        let client = rdma::Registration::new(NAME, running.clone())?;
        Ok(Self {
            _debugfs: Debugfs::new(running.clone())?,
            _client: client,
            running,
            _guard: guard,
        })
    }

    fn fabric(&self) -> Arc<Driver> {
        self.running.clone()
    }

    fn attributes() -> Result<Attributes<Driver>> {
        srpt::attributes()
    }
}
