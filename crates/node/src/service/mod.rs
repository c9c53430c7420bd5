//! The daemon as a system service: what it tells its manager, and the privileges that it gives up.

mod manager;
mod privileges;

use std::fs;

pub(crate) use manager::Manager;
pub(crate) use privileges::{Needs, names};
pub use privileges::{become_nobody, renounce_privileges};

/// The major and minor version.
pub(crate) fn kernel_version() -> Option<(u32, u32)> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// From now on a crash writes no core dump, which would hold the contracts' secrets.
pub(crate) fn keep_memory_out_of_files() {
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).ok();
}
