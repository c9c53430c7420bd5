//! A gate's two ports, `front` and `back`, whose far ends are `outside` and `inside`.

use std::time::{Duration, Instant};

use weir_io::ports::{Endpoint, Failsafe, Mode, Options, PortSpec, Ports, Steering, WorkerIo};
use weir_wire::{Address, Frame};

use crate::namespace::{ip, sysctl};

pub(crate) const FRONT: usize = 0;
pub(crate) const BACK: usize = 1;
pub(crate) const TENANT: &str = "198.19.0.9";
pub(crate) const TENANT_V6: &str = "2001:db8:19::9";
pub(crate) const TUNNEL_PORT: u16 = 7000;
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// `settings` go to `ip link add` for both ends. The links carry nothing but what a test sends.
pub(crate) fn wire(settings: &str) {
    sysctl("ipv6/conf/default/disable_ipv6", "1");
    for (port, far) in [("front", "outside"), ("back", "inside")] {
        ip(&format!(
            "link add {port} address 02:00:00:00:00:01 {settings} type veth peer name {far} {settings}
             link set {port} up
             link set {far} up"
        ));
    }
    await_links();
}

/// A link can send only some time after it has got its carrier.
pub(crate) fn await_links() {
    let start = Instant::now();
    while ip("link show type veth").matches("state UP").count() < 4 {
        assert!(start.elapsed() < PATIENCE, "the links did not come up");
    }
}

pub(crate) fn specs() -> [PortSpec; 2] {
    [
        PortSpec { name: "front".into(), front: true, peer: None },
        PortSpec { name: "back".into(), front: false, peer: None },
    ]
}

pub(crate) fn address(text: &str) -> Address {
    text.parse().unwrap()
}

pub(crate) fn steering() -> Steering {
    let end = |text, ipip| Endpoint { address: address(text), udp_port: TUNNEL_PORT, ipip };
    Steering {
        prefixes: ["198.19.0.0/24", "198.19.0.8/30", "2001:db8:19::/48"]
            .map(|text| text.parse().unwrap())
            .into(),
        endpoints: vec![end("198.18.0.1", true), end("2001:db8::1", true), end("198.19.0.1", false)],
        own: ["198.18.0.1", "2001:db8::1", "198.19.0.1", "2001:db8:19::1"].map(address).into(),
        ..Steering::default()
    }
}

pub(crate) fn options(mode: Mode, workers: Option<usize>) -> Options {
    // A test's workers stand still while it does other things.
    let failsafe = Failsafe { timeout: *Failsafe::TIMEOUTS.end(), ..Failsafe::default() };
    Options { mode, workers, held_frames: 1000, failsafe, ..Options::default() }
}

pub(crate) fn open(mode: Mode) -> (Ports, WorkerIo) {
    let (ports, mut workers) = Ports::open(&specs(), &options(mode, Some(1)), &steering()).unwrap();
    (ports, workers.remove(0))
}

#[track_caller]
pub(crate) fn eventually(claim: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never true: {claim}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits for exactly `count` frames.
pub(crate) fn receive(worker: &mut WorkerIo, count: usize) -> Vec<Frame> {
    let (start, mut frames) = (Instant::now(), Vec::new());
    while frames.len() < count {
        assert!(start.elapsed() < PATIENCE, "{} of {count} frames came", frames.len());
        worker.wait(Some(PATIENCE));
        let missing = count - frames.len();
        worker.receive(&mut frames, missing);
    }
    frames
}

/// All that arrives until the ports fall quiet.
pub(crate) fn drain(worker: &mut WorkerIo) -> Vec<Frame> {
    let mut frames = Vec::new();
    loop {
        let before = frames.len();
        worker.wait(Some(Duration::from_millis(100)));
        worker.receive(&mut frames, 256);
        if frames.len() == before {
            return frames;
        }
    }
}
