//! The rig as a router, and what its kernel does with packets.

use weir_io::ports::{Failsafe, Mode, OnFailure, Options, Ports, WorkerIo};

use crate::namespace::{Tap, ip, run, sysctl};
use crate::packets::{Packet, udp};
use crate::rig::{self, TENANT, TENANT_V6};

/// Makes the namespace a router with neighbours that need no resolving.
pub(crate) fn route(settings: &str) {
    rig::wire(settings);
    for (name, value) in [
        ("ipv6/conf/front/disable_ipv6", "0"),
        ("ipv6/conf/back/disable_ipv6", "0"),
        ("ipv4/conf/all/forwarding", "1"),
        ("ipv6/conf/all/forwarding", "1"),
        ("ipv4/icmp_ratelimit", "0"),
        ("ipv6/icmp/ratelimit", "0"),
    ] {
        sysctl(name, value);
    }
    ip("address add 198.18.0.1/24 dev front
        address add 2001:db8::1/64 dev front nodad
        address add 198.19.0.1/16 dev back
        address add 2001:db8:19::1/47 dev back nodad");
    for (host, port) in [
        ("198.18.0.2", "front"),
        ("2001:db8::2", "front"),
        (TENANT, "back"),
        (TENANT_V6, "back"),
        ("198.19.1.9", "back"),
    ] {
        ip(&format!("neighbour add {host} lladdr 02:00:00:00:00:02 dev {port}"));
    }
}

/// How many unicast frames the kernel sends out of the front and the back for these packets.
pub(crate) fn reactions(packets: &[Packet]) -> [usize; 2] {
    let far_ends = ["outside", "inside"].map(Tap::new);
    packets.iter().for_each(|packet| far_ends[0].send(&packet.0));
    far_ends.map(|tap| tap.drain().iter().filter(|frame| frame[0] & 1 == 0).count())
}

pub(crate) fn rules_and_routes() -> String {
    [
        "ip -4 rule",
        "ip -6 rule",
        "ip -4 route show table all type blackhole",
        "ip -6 route show table all type blackhole",
    ]
    .map(run)
    .concat()
}

/// Sends one packet for a tenant in each IP version, and returns how many the kernel forwards.
pub(crate) fn forwarded() -> usize {
    reactions(&[udp(TENANT, 80), udp(TENANT_V6, 80)])[1]
}

pub(crate) fn options(mode: Mode, on_failure: OnFailure) -> Options {
    let options = rig::options(mode, Some(1));
    Options { failsafe: Failsafe { on_failure, ..options.failsafe }, ..options }
}

pub(crate) fn open(options: &Options) -> (Ports, Vec<WorkerIo>) {
    Ports::open(&rig::specs(), options, &rig::steering()).unwrap()
}

pub(crate) fn names() -> [String; 2] {
    rig::specs().map(|spec| spec.name)
}

/// Whether the port has a program, a mark or a rule of Weir's.
pub(crate) fn has_traces(port: &str) -> bool {
    let link = ip(&format!("link show {port}"));
    link.contains("xdp") || link.contains("weir") || rules_and_routes().contains(&format!("iif {port}"))
}
