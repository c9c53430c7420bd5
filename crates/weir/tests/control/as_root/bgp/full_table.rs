//! A table from BIRD, with two next hops for each route. `WEIR_TEST_ROUTES` sets its size, for the figures in
//! `docs/bgp.md`. No packet is sent to any of its prefixes.

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use weir_lab::{Family, Network, Process};

use super::{Peering, STEADY};
use crate::as_root::rig::{self, Rig, eventually};

const DEFAULT_ROUTES: u32 = 10_000;
const PATIENCE: Duration = Duration::from_secs(300);

/// Four fifths are IPv4, and a tenth of all are in protocols of their own, to flap.
fn table(routes: u32) -> String {
    let v4 = |n: u32| format!("route {}/28 blackhole;\n", Ipv4Addr::from_bits(10 << 24 | n << 4));
    let v6 = |n: u32| {
        format!("route {}/56 blackhole;\n", Ipv6Addr::from_bits(0x2001_0db8_8000 << 80 | u128::from(n) << 72))
    };
    let mut text = String::new();
    for (v, count, route) in [(4, routes / 5 * 4, &v4 as &dyn Fn(u32) -> String), (6, routes / 5, &v6)] {
        for (name, flaps) in [("steady", false), ("flapping", true)] {
            let lines: String = (0..count).filter(|n| (n % 10 == 0) == flaps).map(route).collect();
            text += &format!("protocol static {name}{v} {{ ipv{v}; disabled;\n{lines}}}\n");
        }
    }
    text
}

/// The table's routes in the gate's mirror.
fn mirrored(rig: &Rig) -> u32 {
    let total = |prefix| rig.json(&format!("routes {prefix}"))["total"].as_u64().unwrap() as u32;
    total("10.0.0.0/8") + total("2001:db8:8000::/33")
}

fn timed(what: &str, change: impl FnOnce(), mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    change();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "never done: {what}");
        // Asking takes the daemon's time too.
        thread::sleep(start.elapsed() / 20);
    }
    println!("{what}: {:.3?}", start.elapsed());
}

fn print_memory(when: &str, daemon: &Process) {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    let lines = status.lines().filter(|line| line.starts_with("VmRSS") || line.starts_with("VmHWM"));
    println!("{when}: {}", lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "));
}

/// Sends datagrams through the gate, each when the last has come, for as long as `work` takes. None may be lost.
fn with_traffic(rig: &Rig, work: impl FnOnce()) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_finished = AtomicBool::new(false);
    let send = |family| {
        let [sender, receiver] = [&rig.front.near, &rig.back.far]
            .map(|port| port.host.enter(|| Ok(UdpSocket::bind(port.address.socket(family, 0))?)).unwrap());
        receiver.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let (mut count, mut slowest) = (0, Duration::ZERO);
        while count == 0 || !is_finished.load(Relaxed) {
            let start = Instant::now();
            sender.send_to(b"hello", receiver.local_addr().unwrap()).unwrap();
            receiver.recv(&mut [0; 16]).expect("a datagram was lost");
            (count, slowest) = (count + 1, slowest.max(start.elapsed()));
            thread::sleep(Duration::from_millis(5));
        }
        println!("{count} {} datagrams, the slowest in {slowest:.1?}", family.name());
    };
    thread::scope(|scope| {
        let _finish = Finish(&is_finished);
        for family in Family::BOTH {
            scope.spawn(move || send(family));
        }
        work();
    });
}

#[test]
#[ignore = "needs root"]
fn a_table_from_bird_is_mirrored_through_churn_and_no_packet_is_lost() {
    let routes = env::var("WEIR_TEST_ROUTES").map_or(DEFAULT_ROUTES, |text| text.parse().unwrap());
    let peering = Peering::new(STEADY, &table(routes));
    let rig = &peering.rig;
    let config = rig::config(&format!("[bgp]\n{STEADY}")).replace("'always'", "'off'");
    rig.write("weir.toml", &config);
    // While BIRD changes a route, the router's kernel can lack it for a moment.
    rig.front.near.host.route(Network::ALL, rig.front.far.address).unwrap();
    let daemon = rig.start();
    peering.expect([true, true]);
    eventually("packets pass", || rig.reaches() == [true, true]);
    print_memory("empty", &daemon);

    let tell = |command: &str| drop(peering.upstream.ask(command).unwrap());
    // The last routes of the table, and some of the first.
    let have_hops = |count| {
        let last_v4 = Ipv4Addr::from_bits(10 << 24 | (routes / 5 * 4 - 1) << 4).to_string();
        [&last_v4, "10.0.0.0/16", "2001:db8:8000::/48"].iter().all(|prefix| {
            let found = rig.json(&format!("routes {prefix}"));
            rig::column(&found["routes"], "hops").iter().all(|hops| hops.as_array().unwrap().len() == count)
        })
    };
    with_traffic(rig, || {
        timed("load", || tell("enable all"), || mirrored(rig) == routes && have_hops(2));
        print_memory("loaded", &daemon);
        timed("a tenth withdrawn", || tell("disable \"flapping*\""), || mirrored(rig) == routes / 10 * 9);
        timed("a tenth back", || tell("enable \"flapping*\""), || mirrored(rig) == routes && have_hops(2));
        timed(
            "one next hop lost",
            || tell("disable \"gate*_3\""),
            || have_hops(1) && mirrored(rig) == routes,
        );
        let change = |line: &str| drop(rig.gate().run(line).unwrap());
        let is_cut_off = || rig.json("routes 198.18.2.200")["total"] == 2;
        timed("one change", || change("ip route add blackhole 198.18.2.200"), is_cut_off);
        // The kernel says nothing of the route that goes with a next hop, so the whole table is read again.
        change("ip nexthop add id 9 via 198.18.2.2 dev back");
        change("ip route add 198.18.11.0/24 nhid 9");
        eventually("the route is seen", || rig.json("routes 198.18.11.0")["total"] == 1);
        timed(
            "reading again",
            || change("ip nexthop del id 9"),
            || rig.json("routes 198.18.11.0")["total"] == 0,
        );
    });
    print_memory("at the end", &daemon);
    daemon.stop().unwrap();

    let start = Instant::now();
    let daemon = rig.start();
    println!("start: {:.3?}", start.elapsed());
    timed("the rest of the table", || (), || mirrored(rig) == routes);
    print_memory("after a start", &daemon);
    timed("drain", || drop(rig.json("drain")), || peering.routed() == [false, false]);
    rig.json("undrain");
    peering.expect([true, true]);
    drop(daemon);
    let end_lease = || drop(rig.gate().run("ip address flush dev weir-87").unwrap());
    timed("end of the lease", end_lease, || peering.routed() == [false, false]);
}
