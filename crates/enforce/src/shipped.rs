//! The programs that come with Weir.

use weir_wire::ProgramId;

use crate::{LoadError, Program};

/// The text of `weir.h`.
pub const HEADER: &str = include_str!("../../../bpf/programs/weir.h");

macro_rules! ship {
    ($($name:literal),*) => {
        pub const SHIPPED: [&str; 7] = [$($name),*];
        pub(crate) const OBJECTS: [&[u8]; 7] = [$(include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o"))),*];
    };
}

ship!("granted", "declined", "grantedv2", "web", "tcp-services", "dns", "udp-services");

/// Loads a shipped program, without the wait for the verifier. Names compare as in [`ProgramId::of`].
pub fn shipped(name: &str) -> Option<Result<Program, LoadError>> {
    let index = SHIPPED.iter().position(|shipped| ProgramId::of(shipped) == ProgramId::of(name))?;
    Some(Program::load_trusted(OBJECTS[index]))
}
