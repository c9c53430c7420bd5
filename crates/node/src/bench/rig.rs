//! A gate and a grantor in memory, joined by a `udp` tunnel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use weir_engine::{
    Batch, Event, Governors, Handoff, Interface, Neighbour, Network, NextHop, Outside, Plan, Route,
};
use weir_engine::{Counters, Exit, Note, Packet, Question, Reason, Role, Routes, Settings, Worker};
use weir_table::HugeArray;
use weir_wire::{Address, Challenge, DscpMap, Family, Frame, Headers, Link, Prefix, Time};

use super::traffic::Bytes;

pub(super) const GATE: Address = Address::v4(0xc000_0201);
pub(super) const GRANTOR: Address = Address::v4(0xc000_0202);
pub(super) const QUEUED_FRAMES: u32 = 8192;

/// As in a live gate, frames lie 2 KiB apart, and a receive ring's worth is filled before any is reused.
const CHUNK_LEN: usize = 2048;
pub(super) const RING_FRAMES: usize = 4096;

pub(super) struct Rig {
    pub(super) gate: Worker,
    grantor: Worker,
    governors: Governors,
    nic: Nic,
    ring: Vec<Frame>,
    /// The clock moves by the time that packets take on a wire, whatever the processor takes for them.
    now_ps: u64,
    tick_at: Time,
}

pub(super) struct Nic {
    free: Vec<Frame>,
    sent: Vec<Frame>,
}

/// Takes what one stage alone drops.
#[derive(Default)]
pub(super) struct Bin {
    pub(super) frames: Vec<Frame>,
    pub(super) counters: Counters,
}

impl Rig {
    pub(super) fn new(settings: impl Fn(Role) -> Settings) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(2);
        let random = &mut || rng.u64(..);
        let [plan, grantor_plan] =
            [Role::Gate, Role::Grantor].map(|role| Arc::new(Plan::new(settings(role), random)));
        let mut rig = Self {
            gate: Worker::new(plan.clone(), 0, random)?,
            grantor: Worker::new(grantor_plan, 0, random)?,
            governors: Governors::new(plan, Time(0)),
            nic: Nic::new(QUEUED_FRAMES as usize + 2 * RING_FRAMES)?,
            ring: Vec::with_capacity(RING_FRAMES),
            now_ps: 0,
            tick_at: Time(0),
        };
        for worker in [&mut rig.gate, &mut rig.grantor] {
            worker.set_network(Arc::new(network()));
        }
        rig.converse(&[], 0);
        Ok(rig)
    }

    /// Puts at most [`RING_FRAMES`] packets in frames, as a NIC would. Then runs them through the gate alone,
    /// batch by batch, and returns the time that this took.
    pub(super) fn offer(&mut self, packets: &[Bytes], gap_ps: u64) -> Duration {
        self.nic.fill(packets.iter().map(|packet| &packet.0[..]), &mut self.ring);
        let (mut frames, start) = (self.ring.drain(..), Instant::now());
        loop {
            self.now_ps += gap_ps * frames.len().min(Batch::CAPACITY) as u64;
            let now = Time(self.now_ps / 1000);
            self.gate.receive(now, frames.by_ref().take(Batch::CAPACITY), &mut self.nic);
            self.gate.poll(now, &mut self.nic);
            if now >= self.tick_at {
                self.governors.tick(now, |_, _, _| {});
                self.tick_at = now + Governors::PERIOD;
            }
            // A live worker reads the clock once a batch too.
            let elapsed = std::hint::black_box(start.elapsed());
            if frames.len() == 0 {
                return elapsed;
            }
        }
    }

    /// As [`Self::offer`], but the grantor gets what the gate sends, and the gate gets its answers.
    pub(super) fn converse(&mut self, packets: &[Bytes], gap_ps: u64) {
        self.offer(packets, gap_ps);
        self.ring.append(&mut self.nic.sent);
        self.exchange();
    }

    /// As [`Self::offer`], but the grantor then gets the gate's hellos, so that it does not count as dead.
    pub(super) fn offer_and_greet(&mut self, packets: &[Bytes], gap_ps: u64) -> Duration {
        let (generated, elapsed) = (self.gate.counters().generated, self.offer(packets, gap_ps));
        if self.gate.counters().generated > generated {
            let is_hello = |frame: &mut Frame| {
                let headers = weir_wire::parse(Link::Ethernet, frame.bytes()).ok().flatten();
                headers.is_some_and(|headers| headers.dscp() == DscpMap::WEIR.operational)
            };
            self.ring.extend(self.nic.sent.extract_if(.., is_hello));
            self.exchange();
        }
        elapsed
    }

    pub(super) fn now(&self) -> Time {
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

    /// Lets the gate's queues empty and the grantor's last decisions arrive.
    pub(super) fn settle(&mut self) {
        for _ in 0..200 {
            self.now_ps += 1_000_000_000;
            self.converse(&[], 0);
        }
    }

    /// Lets the gate's queues empty, with no decision from the grantor.
    pub(super) fn drain(&mut self) {
        while self.gate.counters().unaccounted() > 0 {
            self.now_ps += 1_000_000_000;
            self.offer_and_greet(&[], 0);
        }
    }
}

pub(super) fn network() -> Network {
    let (router, mac) = (Address::v4(0xc000_02fe), [2, 0, 0, 0, 0, 1]);
    let route = Route { hops: vec![NextHop { interface: 1, gateway: Some(router), weight: 1 }], mtu: None };
    let interface = Interface { index: 1, port: 0, mac, mtu: 1500, tags: Vec::new(), addresses: Vec::new() };
    let routes = Arc::new(Routes::new([(Prefix::all(Family::V4), route)]));
    Network::new(routes, &[interface], [Neighbour { interface: 1, address: router, mac }])
}

impl Nic {
    pub(super) fn new(frames: usize) -> Result<Self> {
        let memory = HugeArray::<u8>::zeroed(frames * CHUNK_LEN)?.leak();
        let free = memory.chunks_exact_mut(CHUNK_LEN).map(|chunk| Frame::pooled(chunk, 0, 0)).collect();
        Ok(Self { sent: Vec::with_capacity(frames), free })
    }

    /// Takes back what was sent, and puts the packets in frames.
    pub(super) fn fill<'a>(&mut self, packets: impl Iterator<Item = &'a [u8]>, ring: &mut Vec<Frame>) {
        self.free.append(&mut self.sent);
        for (packet, mut frame) in packets.zip(std::iter::from_fn(|| self.free.pop())) {
            frame.reset(packet.len()).into_iter().for_each(|bytes| bytes.copy_from_slice(packet));
            ring.push(frame);
        }
    }
}

impl Outside for Nic {
    #[inline]
    fn send(&mut self, _: usize, frame: Frame) -> Result<(), Frame> {
        self.sent.push(frame);
        Ok(())
    }

    #[inline]
    fn recycle(&mut self, frame: Frame) {
        self.free.push(frame);
    }

    fn spare(&mut self) -> Option<Frame> {
        self.free.pop()
    }

    fn hand_over(&mut self, _: usize, handoff: Handoff) -> Result<(), Option<Frame>> {
        Err(handoff.into_frame())
    }

    fn ask(&mut self, question: Question) -> Option<Question> {
        Some(question)
    }

    fn notify(&mut self, _: Event) {}
}

impl Exit for Bin {
    fn drop(&mut self, frame: Frame, _: &Headers, _: &Note, reason: Reason) {
        self.counters.count_drop(reason);
        self.frames.push(frame);
    }

    fn pardon(&mut self, _: &Frame, _: &Headers, _: &Note, _: Reason) {}

    fn challenge(&mut self, frame: Frame, headers: &Headers, note: &Note, _: Challenge) {
        self.drop(frame, headers, note, Reason::Challenged);
    }

    fn hand_over(&mut self, _: usize, packet: Packet) {
        self.frames.push(packet.frame);
    }

    fn recycle(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    fn ask(&mut self, question: Question) -> Option<Question> {
        Some(question)
    }

    fn copy(&mut self, _: &[u8]) -> Option<Frame> {
        None
    }
}
