//! Packets, shims and marks at a gate with every stage on.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use weir_assay::{Authority, Badge, ClientId, Limit, Marker, Roster, Scheme, Token, probe};
use weir_engine::{
    Amendment, AssaySettings, Delivery, Enforcement, PoliceSettings, Policy, Programs, Receipts, Settings,
    TenantSettings,
};
use weir_wire::{Decision, Grant, Headers, Link, ProgramId, Terms, proto};

use crate::borrowed::engine::{Node, matches, rules, settings, tenant};
use crate::input::{head, join, parts};
use crate::samples::{framed, headers, ip_packets, packet, repaired};
use crate::{Parser, Target};

pub const TARGET: Target = Target { name: "gate", parsers: &[Parser { name: "gate", check, seeds }] };

pub(crate) const DATE: u32 = 1_800_000_000;
const SCHEMES: [Scheme; 2] = [Scheme::Symmetric, Scheme::Asymmetric];

/// Of the first byte of an input.
const POLICE: u8 = 1;
const ASSAY: u8 = 2;
const ASYMMETRIC: u8 = 4;
pub(crate) const PEACE: u8 = 8;
pub(crate) const NO_PROOF: u8 = 16;

/// Of the first byte of each packet.
const MARK: u8 = 1;
const AS_IT_IS: u8 = 2;

pub(crate) static PROGRAMS: LazyLock<Arc<Programs>> = LazyLock::new(|| {
    let load = |name| (ProgramId::of(name), weir_enforce::shipped(name).unwrap().unwrap().into());
    Arc::new(weir_enforce::SHIPPED.into_iter().map(load).collect())
});

pub(crate) static CLIENTS: LazyLock<[(Authority, Badge, [u8; 32]); 2]> = LazyLock::new(|| {
    let limit = Limit { packets: 20, seconds: 1 };
    let token =
        Token { verifier: 1, serial: 0, priority: 0, client: ClientId(7), expires: DATE + 100, limit };
    SCHEMES.map(|scheme| {
        let authority = Authority::new(scheme, [1; 32]);
        let (badge, key) = authority.issue(&token, || [7; 32]);
        (authority, badge, key)
    })
});

/// With tables that are quick to make.
pub(crate) fn small(settings: Settings) -> Settings {
    Settings { flows: 64, shares: 64, queued_frames: 64, programs: PROGRAMS.clone(), ..settings }
}

pub(crate) fn gate(stages: u8) -> Node {
    let has = |stage| stages & stage != 0;
    let grant = |program| {
        let params = Terms::ports(&[53, 80], &[443]).unwrap();
        let terms = Terms { program: ProgramId::of(program), secondary_bps: 80_000, params };
        Decision::Grant(Grant { terms: Some(terms), ..Grant::new(800_000, 4000, 20_000) })
    };
    let policy = [
        (matches("proto tcp"), grant("tcp-services")),
        (matches("dport 53"), grant("dns")),
        (matches("dport 80"), Decision::Grant(Grant::new(80_000, 4000, 20_000))),
        (matches("dport 19"), Decision::Decline { lifetime_ms: 100, ban: true }),
        (matches(""), grant("grantedv2")),
    ];
    let plain = tenant(1, if has(PEACE) { Enforcement::Never } else { Enforcement::Always });
    let police =
        PoliceSettings { receipts: Receipts::Agent, puzzle_key: Some([3; 16]), ..Default::default() };
    let own = TenantSettings {
        rules: rules("drop dport 7\nlimit 10pps per-dst proto icmp,icmpv6\ndrop 50% dport 9"),
        policy: Policy::new(&policy, 5000),
        proof: plain.proof.filter(|_| !has(NO_PROOF)),
        police: has(POLICE).then_some(police),
        assay: has(ASSAY).then(|| AssaySettings { marks_per_second: 64, ..AssaySettings::for_link(1 << 20) }),
        delivery: Delivery::Direct { set_dscp: true },
        ..plain
    };
    let mut gate = Node::new(small(settings(1, vec![own])));
    if has(ASSAY) {
        let authority = ((1, 0), CLIENTS[usize::from(has(ASYMMETRIC))].0.public(), DATE + 1000);
        let mut plan = (*gate.plan).clone();
        plan.amend(Amendment::Roster(0, Roster::new([authority], vec![], vec![])), &mut || 1);
        gate.set_plan(plan);
    }
    gate.plan.set_date(DATE.into());
    gate
}

pub(crate) fn marked(packet: &[u8], scheme: usize, number: u32) -> Option<Vec<u8>> {
    let ((_, badge, key), headers) = (&CLIENTS[scheme], headers(packet).filter(|it| it.length < 60_000)?);
    let (mut packet, serial) = (headers.ip(packet).to_vec(), (DATE, number));
    let seal = Marker::new(badge.scheme(), key).seal((&headers, &packet), serial)?;
    badge.stamp(serial, &seal)?.append(&mut packet, &headers);
    Some(packet)
}

/// A node must send nothing that is malformed.
pub(crate) fn outer(frame: &[u8]) -> Headers {
    weir_wire::parse(Link::Ethernet, frame).ok().flatten().unwrap_or_else(|| panic!("it sent {frame:02x?}"))
}

/// Stops a node, which must account for every packet and frame.
pub(crate) fn finish(mut node: Node) {
    node.take_sent().iter().for_each(|frame| _ = outer(frame));
    node.stop();
}

/// The stages, and then parts of flags, a pause and an IP packet. Packets without a pause share a batch.
fn check(input: &[u8]) -> bool {
    let ([stages], rest) = head(input);
    let (mut gate, mut batch) = (gate(stages), Vec::new());
    for (number, ([flags, pause], bytes)) in (0..).zip(parts(rest).into_iter().map(head)) {
        if pause > 0 {
            gate.receive(&std::mem::take(&mut batch));
            gate.advance(Duration::from_millis(u64::from(pause).pow(2)));
        }
        let packet = if flags & AS_IT_IS == 0 { repaired(bytes) } else { bytes.into() };
        let scheme = usize::from(stages & ASYMMETRIC != 0);
        let marked = (flags & MARK != 0).then(|| marked(&packet, scheme, number)).flatten();
        batch.push(framed(&marked.unwrap_or(packet)));
    }
    gate.receive(&batch);
    gate.advance(Duration::from_millis(20));
    let counters = gate.counters();
    finish(gate);
    counters.dropped().all(|(reason, _)| reason.name() != "malformed")
}

fn seeds() -> Vec<Vec<u8>> {
    let mut packets = ip_packets();
    let question = probe::question(&CLIENTS[0].1, DATE, [5; 8]);
    let head = [4000, probe::PORT, 8 + question.len() as u16, 0].map(u16::to_be_bytes);
    packets.push(packet(
        &headers(&packets[0]).unwrap().flow(),
        proto::UDP,
        &[head.as_flattened(), &question].concat(),
    ));
    let setups = [0, PEACE, POLICE | NO_PROOF, ASSAY, ASSAY | ASYMMETRIC | POLICE];
    let seed = |stages: u8, packets: &[Vec<u8>]| {
        let steps = [[0, 0], [MARK, 0], [0, 33]];
        let parts = packets.iter().flat_map(|packet| steps.map(|step| [&step, &packet[..]].concat()));
        [vec![stages], join(parts)].concat()
    };
    packets.chunks(2).flat_map(|packets| setups.map(|stages| seed(stages, packets))).collect()
}
