//! Runs Weir and its peers in turn, on the same core and the same work.

pub mod classifier;
pub mod dpdk;
pub mod gate;
pub mod measure;
pub mod page;
pub mod work;
