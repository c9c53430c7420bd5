//! The thread that takes one tenant's packets past its module.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use weir_assay::probe::{self, Answer};
use weir_assay::{Badge, Fault};
use weir_io::host::{Raw, Tun, path_mtu, undiverted_udp};
use weir_module::{Kind, Line, Seal, Spent};
use weir_verifier::now_seconds;
use weir_wire::{Address, Family, Headers, Link, Time, parse};

use super::course::{Advice, Course, Paths};
use super::origins::Origins;
use super::{Event, Shared};
use crate::machine::{TooBig, own_too_big};

const BATCH: usize = 64;
/// A VM's line is busy while its TPM works. After this, packets go unmarked until it is free.
const LINE_PATIENCE: Duration = Duration::from_millis(100);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Under a count, the agent notes this part of it ahead as spent, so that it seldom waits for the disk.
const RESERVED_PART: u32 = 64;

pub(super) struct Marking {
    shared: Arc<Shared>,
    course: Course,
    origins: Option<Origins>,
    raw: Raw,
    tun: Tun,
    /// By family.
    probes: [Option<UdpSocket>; 2],
    alarms: SyncSender<()>,
    spent: Option<Spent>,
}

struct Prober<'a> {
    shared: &'a Shared,
    sockets: &'a [Option<UdpSocket>; 2],
    badge: Option<&'a Badge>,
}

impl Marking {
    pub(super) fn open(shared: Arc<Shared>, tun: Tun, alarms: SyncSender<()>) -> io::Result<Self> {
        let (tenant, raw) = (&shared.tenant, Raw::for_sending(shared.mark)?);
        let open = |family| raw.has(family).then(|| undiverted_udp(family, shared.mark)).transpose();
        Ok(Self {
            course: Course::new(tenant.marks_always, tenant.kind() == Kind::Proxy),
            origins: (tenant.kind() == Kind::Attributor).then(Origins::open).transpose()?,
            probes: [open(Family::V4)?, open(Family::V6)?],
            raw,
            tun,
            alarms,
            spent: None,
            shared,
        })
    }

    /// Returns the work of passing on what arrives at each socket.
    pub(super) fn listeners(&self) -> io::Result<Vec<impl FnOnce() + use<>>> {
        let listen = |socket: &UdpSocket| {
            let (socket, events, mut datagram) = (socket.try_clone()?, self.shared.events.clone(), [0; 64]);
            Ok(move || {
                loop {
                    if let Ok((length, from)) = socket.recv_from(&mut datagram)
                        && let Some(answer) =
                            Answer::decode(&datagram[..length]).filter(|_| from.port() == probe::PORT)
                    {
                        events.try_send(Event::Answer(from.ip().into(), answer)).ok();
                    }
                }
            })
        };
        self.probes.iter().flatten().map(listen).collect()
    }

    /// Returns if the module's process has ended, which only a new agent can start again.
    pub(super) fn run(mut self, events: &Receiver<Event>) {
        let (start, shared, mut due) = (Instant::now(), self.shared.clone(), Time::NEVER);
        let (clock, mut patience) = (|| Time(0) + start.elapsed(), LINE_PATIENCE);
        loop {
            let first = match events.recv_timeout((due - clock()).min(LONGEST_SLEEP)) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let mut line = shared.line.try_lock_for(patience);
            patience = if line.is_some() { LINE_PATIENCE } else { Duration::ZERO };
            let (now, mut packets) = (clock(), Vec::new());
            for event in first.into_iter().chain(events.try_iter()).take(BATCH) {
                match event {
                    Event::Packet(packet) => packets.push(packet),
                    Event::Answer(from, answer) => self.hear(now, from, &answer),
                    Event::TooBig(TooBig { to, quoted, mtu }) => {
                        self.course.note_too_big(now, (to, &quoted), mtu)
                    }
                    Event::Token => self.course.note_new_token(),
                }
            }
            due = self.pass(now, line.as_mut().and_then(|line| line.as_mut()), packets);
            if line.is_some_and(|mut line| line.take_if(|line| line.is_broken()).is_some()) {
                tracing::error!("{}: the module has gone", shared.tenant.name());
                if shared.tenant.vm.is_none() {
                    return;
                }
                self.alarms.try_send(()).ok();
            }
        }
    }

    fn hear(&mut self, now: Time, from: Address, answer: &Answer) {
        let name = self.shared.tenant.name();
        match self.course.hear(now, from, answer) {
            None => {}
            Some(Fault::Stale) => tracing::warn!(
                "{name}: this host's clock is wrong by {} s, says the gate before {from}: sending unmarked",
                i64::from(now_seconds()) - i64::from(answer.second)
            ),
            Some(fault) => {
                let why = format!("{fault:?}").to_lowercase();
                tracing::warn!("{name}: the gate before {from} takes the token for {why}: sending unmarked");
                self.alarms.try_send(()).ok();
            }
        }
    }

    /// Sends the packets in their order, and returns when probes are due.
    fn pass(&mut self, now: Time, line: Option<&mut Line>, packets: Vec<Vec<u8>>) -> Time {
        let second = now_seconds();
        let badge =
            line.as_ref().and_then(|line| line.badge()).filter(|it| it.token().expires > second).cloned();
        let prober = &mut Prober { shared: &self.shared, sockets: &self.probes, badge: badge.as_ref() };
        let (mut leaving, mut asking) = (Vec::new(), Vec::new());
        for packet in packets {
            let Ok(Some(headers)) = parse(Link::Raw, &packet) else { continue };
            let advise = |badge: &Badge| {
                self.course.advise(now, (&headers, &packet), badge.scheme().mark_len(), prober)
            };
            match badge.as_ref().map_or(Advice::Plain, advise) {
                Advice::Plain => {}
                Advice::Mark => {
                    asking.push((leaving.len(), self.origins.as_mut().and_then(|all| all.of(now, &headers))))
                }
                Advice::TooBig { mtu } => {
                    self.tun.deliver(&own_too_big(mtu, &headers, &packet)).ok();
                    continue;
                }
            }
            leaving.push((headers, packet));
        }
        let due = self.course.poll(now, prober);
        let mut marked = 0;
        if let Some((line, badge)) = line.zip(badge).filter(|_| !asking.is_empty()) {
            let asked = asking.iter().map(|(index, origin)| (origin.as_deref(), &leaving[*index].1[..]));
            for (seal, (index, _)) in line.mark(second, asked).unwrap_or_default().into_iter().zip(asking) {
                if let Some(Seal { number, bytes }) =
                    seal.filter(|seal| self.note_spent(&badge, second, seal.number))
                    && let (Some(stamp), (headers, packet)) =
                        (badge.stamp((second, number), &bytes), &mut leaving[index])
                {
                    stamp.append(packet, headers);
                    marked += 1;
                }
            }
        }
        self.shared.counters.marked.fetch_add(marked, Relaxed);
        self.shared.counters.unmarked.fetch_add(leaving.len() as u64 - marked, Relaxed);
        leaving.iter().for_each(|(headers, packet)| self.send(headers, packet));
        due
    }

    fn send(&mut self, headers: &Headers, packet: &[u8]) {
        let Err(error) = self.raw.send(&headers.flow(), packet) else { return };
        self.shared.counters.lost.fetch_add(1, Relaxed);
        if Raw::is_too_big(&error) {
            self.course.forget_mtu(headers.destination());
        }
    }

    /// A count outlasts a restart, so its numbers are on the disk before they are used. False if they cannot be.
    fn note_spent(&mut self, badge: &Badge, second: u32, number: u32) -> bool {
        let limit = badge.token().limit;
        let (seconds, window) = (limit.seconds, limit.window_at(second));
        if seconds > 1
            && self
                .spent
                .is_none_or(|it| (it.seconds, it.window) != (seconds, window) || it.numbers <= number)
        {
            let spent = Some(Spent {
                seconds,
                window,
                numbers: number.saturating_add(1 + limit.packets / RESERVED_PART),
            });
            if let Err(error) = self.shared.state.change(|stored| stored.spent = spent) {
                tracing::warn!("{error:#}");
                return false;
            }
            self.spent = spent;
        }
        true
    }
}

impl Paths for Prober<'_> {
    fn probe(&mut self, to: Address, cookie: [u8; 8]) {
        if let Some((socket, badge)) = self.sockets[to.family as usize].as_ref().zip(self.badge) {
            // One that is lost is sent again.
            socket
                .send_to(
                    &probe::question(badge, now_seconds(), cookie),
                    SocketAddr::new(IpAddr::from(to), probe::PORT),
                )
                .ok();
        }
    }

    fn mtu(&mut self, to: Address) -> u32 {
        path_mtu(to, self.shared.mark).unwrap_or(0).min(self.shared.tenant.mtu)
    }

    fn is_silent(&mut self, to: Address) {
        if self.badge.is_some() {
            tracing::warn!("{}: no gate answers before {to}: sending unmarked", self.shared.tenant.name());
        }
    }
}
