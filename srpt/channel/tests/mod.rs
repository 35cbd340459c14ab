// SPDX-License-Identifier: GPL-2.0

//! KUnit tests of the parts of a channel that work without an adapter and without LIO.

mod pool;
mod transmit;
