//! One of a gate's workers and a grantor in memory, joined by a `udp` tunnel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rtrb::Consumer;
use weir_engine::{Batch, Handoff, Interface, Neighbour, Network, NextHop, Plan, Route, Routes, Worker};
use weir_wire::{Address, DscpMap, Family, Frame, Link, Prefix, Time};

use crate::traffic::Bytes;
use crate::{Nic, RING_FRAMES};

pub(crate) const GATE: Address = Address::v4(0xc000_0201);
pub(crate) const GRANTOR: Address = Address::v4(0xc000_0202);
pub(crate) const QUEUED_FRAMES: u32 = 8192;
pub(crate) const FRAMES: usize = QUEUED_FRAMES as usize + 2 * RING_FRAMES;

/// It shares no cache line with another worker's.
#[repr(align(128))]
pub(crate) struct Rig {
    pub gate: Worker,
    grantor: Worker,
    pub nic: Nic,
    /// From the other workers.
    pub handed: Vec<Consumer<Handoff>>,
    ring: Vec<Frame>,
    /// The clock moves by the time that packets take on a wire, whatever the processor takes for them.
    pub now_ps: u64,
    generated: u64,
}

impl Rig {
    pub(crate) fn new(
        [plan, grantor_plan]: [Arc<Plan>; 2],
        index: usize,
        random: &mut impl FnMut() -> u64,
    ) -> Result<Self> {
        let mut rig = Self {
            gate: Worker::new(plan, index, random)?,
            grantor: Worker::new(grantor_plan, 0, random)?,
            nic: Nic::new(FRAMES)?,
            handed: Vec::new(),
            ring: Vec::with_capacity(RING_FRAMES),
            now_ps: 0,
            generated: 0,
        };
        for worker in [&mut rig.gate, &mut rig.grantor] {
            worker.set_network(Arc::new(network()));
        }
        rig.converse(&[], 0);
        Ok(rig)
    }

    /// Puts at most [`RING_FRAMES`] packets in frames, as a NIC would.
    pub(crate) fn fill(&mut self, packets: &[Bytes]) {
        self.nic.fill(packets.iter().map(|packet| &packet.0[..]), &mut self.ring);
    }

    /// Runs those through the gate alone, batch by batch, and then what others hand over until they are done.
    /// Returns the time that this took. The count of instructions in the tests goes by this function's name.
    #[inline(never)]
    pub(crate) fn race(&mut self, gap_ps: u64, mut are_all_done: impl FnMut() -> bool) -> Duration {
        let start = Instant::now();
        self.run(gap_ps);
        while !are_all_done() {
            self.adopt();
        }
        self.adopt();
        start.elapsed()
    }

    /// Fills a ring, and runs it without a clock.
    pub(crate) fn offer(&mut self, packets: &[Bytes], gap_ps: u64) {
        self.fill(packets);
        self.run(gap_ps);
    }

    fn run(&mut self, gap_ps: u64) {
        let mut ring = std::mem::take(&mut self.ring);
        let mut frames = ring.drain(..);
        loop {
            self.now_ps += gap_ps * frames.len().min(Batch::CAPACITY) as u64;
            self.gate.receive(self.now(), frames.by_ref().take(Batch::CAPACITY), &mut self.nic);
            self.adopt();
            // A live worker reads the clock once a batch too.
            std::hint::black_box(Instant::now());
            if frames.len() == 0 {
                break;
            }
        }
        drop(frames);
        self.ring = ring;
    }

    fn adopt(&mut self) {
        let now = self.now();
        for ring in &mut self.handed {
            if let Ok(handed) = ring.read_chunk(ring.slots())
                && !handed.is_empty()
            {
                self.gate.adopt(now, handed.into_iter(), &mut self.nic);
            }
        }
        self.gate.poll(now, &mut self.nic);
    }

    /// As [`Self::offer`], but the grantor gets what the gate sends, and the gate gets its answers.
    pub(crate) fn converse(&mut self, packets: &[Bytes], gap_ps: u64) {
        self.offer(packets, gap_ps);
        self.ring.append(&mut self.nic.sent);
        self.exchange();
    }

    /// Gives the grantor the hellos among what was sent, so that it does not count as dead.
    pub(crate) fn greet(&mut self) {
        let generated = self.gate.counters().generated;
        if generated > std::mem::replace(&mut self.generated, generated) {
            let is_hello = |frame: &mut Frame| {
                let headers = weir_wire::parse(Link::Ethernet, frame.bytes()).ok().flatten();
                headers.is_some_and(|headers| headers.dscp() == DscpMap::WEIR.operational)
            };
            self.ring.extend(self.nic.sent.extract_if(.., is_hello));
            self.exchange();
        }
    }

    pub(crate) fn now(&self) -> Time {
        Time(self.now_ps / 1000)
    }

    /// Takes the ring's frames to the grantor, and its answers to the gate.
    fn exchange(&mut self) {
        let now = Time(self.now_ps / 1000);
        self.grantor.receive(now, self.ring.drain(..), &mut self.nic);
        self.grantor.poll(now, &mut self.nic);
        self.ring.extend(self.nic.sent.extract_if(.., |frame| {
            weir_wire::parse(Link::Ethernet, frame.bytes())
                .ok()
                .flatten()
                .is_some_and(|ip| ip.destination() == GATE)
        }));
        self.gate.receive(now, self.ring.drain(..), &mut self.nic);
    }
}

pub fn network() -> Network {
    let (router, mac) = (Address::v4(0xc000_02fe), [2, 0, 0, 0, 0, 1]);
    let route = Route { hops: vec![NextHop { interface: 1, gateway: Some(router), weight: 1 }], mtu: None };
    let interface = Interface { index: 1, port: 0, mac, mtu: 1500, tags: Vec::new(), addresses: Vec::new() };
    let routes = Arc::new(Routes::new([(Prefix::all(Family::V4), route)]));
    Network::new(routes, &[interface], [Neighbour { interface: 1, address: router, mac }])
}
