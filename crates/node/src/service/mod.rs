//! The daemon as a system service: what it tells its manager, and the privileges that it gives up.

mod manager;
mod privileges;

pub(crate) use manager::Manager;
pub(crate) use privileges::{Needs, names};
pub use privileges::{become_nobody, renounce_privileges};
pub(crate) use weir_io::ports::kernel_version;

/// From now on a crash writes no core dump, which would hold the contracts' secrets.
pub(crate) fn keep_memory_out_of_files() {
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).ok();
}
