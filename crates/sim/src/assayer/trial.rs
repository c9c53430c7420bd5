//! What the real engine does with marked requests under one load, packet by packet.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use weir_assay::{Authority, Badge, ClientId, Limit, Marker, Roster, Scheme, Token};
use weir_engine::{Amendment, AssaySettings, Role, Shares, TenantSettings};
use weir_table::OutOfMemory;
use weir_wire::{Frame, Link, Time, ip, proto, tcp};

use super::{HOST_BPS, REQUEST_GAP, VICTIM_BPS};
use crate::addresses::{self, Owner};
use crate::machine::{self, Machine, Port};
use crate::outcome::rounded;
use crate::{ETHERNET_BYTES, MTU};

const DATE: u32 = 1_800_000_000;
const SYN_BYTES: usize = 60;
/// The flood alone, until the gate's queue is full.
const WARM_UP: Duration = Duration::from_millis(100);
const REQUESTS_OF_A_CLIENT: u32 = 10;
/// A request that has not left this long after the last came counts as lost.
const DRAIN: Duration = Duration::from_millis(50);
/// The gate takes what has come this often.
const TICK: Duration = Duration::from_micros(50);

/// A gate's link, and the flood that is offered to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Load {
    pub link_bps: u64,
    pub flood_bps: u64,
}

#[derive(Serialize)]
pub struct Trial {
    #[serde(flatten)]
    pub load: Load,
    /// The parts of the flood and of the requests that left the gate.
    pub flood_passed: f64,
    pub requests_passed: f64,
    pub longest_wait_s: f64,
    /// For each request, its wait if it left.
    #[serde(skip)]
    fates: Vec<Option<Duration>>,
}

struct Client {
    badge: Badge,
    marker: Marker,
    marks: u32,
}

impl Load {
    /// Rounds the flood up to half of the link, times a power of two, so that a few trials serve all gates.
    pub(super) fn at_least(link_bps: u64, flood_bps: u64) -> Self {
        Self { link_bps, flood_bps: flood_bps.div_ceil(link_bps / 2).next_power_of_two() * (link_bps / 2) }
    }
}

impl Trial {
    /// All clients send through this one gate, and none stops, which is the most that any gate can meet.
    pub(super) fn play(load: Load, clients: usize, rng: &mut Rng) -> Result<Self, OutOfMemory> {
        let authority = Authority::new(Scheme::Symmetric, std::array::from_fn(|_| rng.u8(..)));
        let mut clients: Vec<_> = (0..clients).map(|index| Client::new(index, &authority, rng)).collect();
        let (mut gate, mut port) = (gate(load.link_bps, &authority, rng)?, Port::default());
        let attackers = load.flood_bps.div_ceil(HOST_BPS) as usize;
        let start = win_grants(&mut gate, load.link_bps, attackers);

        let mut fates = vec![None; clients.len() * REQUESTS_OF_A_CLIENT as usize];
        let (requests, crowd) = (fates.len(), clients.len());
        let due = |request: usize| WARM_UP + REQUEST_GAP.mul_f64(request as f64 / crowd as f64);
        let (mut elapsed, mut requested, mut batch) = (Duration::ZERO, 0, Vec::new());
        let (mut flooded, mut passed) = (0, 0);
        while elapsed < due(requests) + DRAIN {
            elapsed += TICK;
            let packets = (elapsed.as_secs_f64() * load.flood_bps as f64 / (MTU * 8) as f64) as usize;
            batch.extend((flooded..packets).map(|_| flood(rng.usize(..attackers), attackers)));
            flooded = packets;
            while requested < requests && due(requested) <= elapsed {
                batch.push(clients[requested % crowd].request(requested % crowd, requested));
                requested += 1;
            }
            rng.shuffle(&mut batch);
            gate.work(start + elapsed, batch.drain(..), &mut port);
            port.dropped.clear();
            for frame in port.sent.drain(..) {
                match Owner::of(&frame) {
                    Owner::Sender(_) => fates[number(&frame)] = Some(elapsed - due(number(&frame))),
                    Owner::Attacker(_) => passed += 1,
                    Owner::Weir => {}
                }
            }
        }
        Ok(Self {
            load,
            flood_passed: rounded(f64::from(passed) / flooded as f64),
            requests_passed: rounded(fates.iter().flatten().count() as f64 / requests as f64),
            longest_wait_s: rounded(fates.iter().flatten().max().map_or(0.0, Duration::as_secs_f64)),
            fates,
        })
    }

    /// The wait of a random request, unless the gate dropped it.
    pub(super) fn draw(&self, rng: &mut Rng) -> Option<Duration> {
        *rng.choice(&self.fates)?
    }
}

impl Client {
    fn new(index: usize, authority: &Authority, rng: &mut Rng) -> Self {
        let limit =
            Limit { packets: Duration::from_secs(1).div_duration_f64(REQUEST_GAP) as u32, seconds: 1 };
        let client = ClientId(index as u64);
        let token = Token { verifier: 1, serial: 0, priority: 0, client, expires: DATE + 100, limit };
        let secret = std::array::from_fn(|_| rng.u8(..));
        let (badge, key) = authority.issue(&token, || secret);
        Self { marker: Marker::new(badge.scheme(), &key), badge, marks: 0 }
    }

    /// A marked SYN, whose sequence number tells it from all others.
    fn request(&mut self, index: usize, number: usize) -> Frame {
        let mut packet = vec![0; SYN_BYTES];
        ip::write_header(
            &mut packet,
            &addresses::flow(addresses::sender(index), addresses::trusted(0, 0)),
            proto::TCP,
            0,
        );
        let data_offset = ((SYN_BYTES - 20) as u16 / 4) << 12;
        let words = [40_000 << 16 | 443, number as u32, 0, u32::from(data_offset | tcp::SYN) << 16];
        packet[20..36].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        let headers = weir_wire::parse(Link::Raw, &packet).ok().flatten().expect("a whole SYN");
        let serial = (DATE, self.marks);
        self.marks += 1;
        let seal = self.marker.seal((&headers, &packet), serial).expect("a SYN can be marked");
        self.badge
            .stamp(serial, &seal)
            .expect("the seal is of the badge's scheme")
            .append(&mut packet, &headers);
        let mut frame = Owner::Sender(index).frame(packet.len());
        frame.bytes_mut()[ETHERNET_BYTES..].copy_from_slice(&packet);
        frame
    }
}

fn number(request: &Frame) -> usize {
    crate::tcp::view(request).seq_number().0 as usize
}

fn flood(attacker: usize, attackers: usize) -> Frame {
    let flow = addresses::flow(addresses::attacker(attacker, attackers, 0), addresses::trusted(0, 0));
    crate::attacker::datagram(attacker, &flow, MTU)
}

/// Its policy cannot tell attackers from clients, and grants each host all that it can send.
fn gate(link_bps: u64, authority: &Authority, rng: &mut Rng) -> Result<Machine, OutOfMemory> {
    // The gate before the victim is the last, and takes the marks off.
    let assay = AssaySettings { keeps_marks: link_bps != VICTIM_BPS, ..AssaySettings::for_link(link_bps) };
    let tenant = TenantSettings { assay: Some(assay), ..machine::plain_tenant(0, link_bps, HOST_BPS) };
    let settings = machine::settings_of(Role::Gate, Vec::new(), vec![tenant]);
    let mut gate = Machine::new(settings, addresses::GATE, rng)?;
    let roster = Roster::new([((1, 0), authority.public(), DATE + 1000)], Vec::new(), Vec::new());
    gate.amend(Amendment::Roster(0, roster), DATE.into(), rng);
    Ok(gate)
}

/// Each attacker asks slowly enough for the request channel, so that the flood is granted and can fill the link.
/// Returns the time after the last.
fn win_grants(gate: &mut Machine, link_bps: u64, attackers: usize) -> Time {
    let (mut now, gap) = (Time(0), crate::gap(link_bps as f64 * Shares::default().request / 2.0));
    for attacker in 0..attackers {
        gate.work(now, [flood(attacker, attackers)], &mut Port::default());
        now = now + gap;
    }
    now
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [flood, link] = [self.flood_bps, self.link_bps].map(|bps| bps as f64 / 1e9);
        write!(f, "a gate with {flood} Gbit/s for a link of {link}")
    }
}
