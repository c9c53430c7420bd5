//! Ports and the mirror against the real kernel. Each test has an anonymous network namespace with veths.

mod failsafe;
mod forwarding;
mod mirror;
#[allow(unsafe_code)]
mod namespace;
mod opening;
mod packets;
mod restarts;
mod rig;
mod router;
mod shield;
mod steering;
mod wiretap;

/// Runs each of these functions of a `Mode` as two tests.
macro_rules! in_both_modes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn af_packet() {
                $crate::namespace::isolated(|| super::$test(weir_io::ports::Mode::Packet));
            }

            #[test]
            #[ignore = "needs root"]
            fn af_xdp_as_root() {
                $crate::namespace::isolated(|| super::$test(weir_io::ports::Mode::Xdp));
            }
        }
    )+};
}
use in_both_modes;
