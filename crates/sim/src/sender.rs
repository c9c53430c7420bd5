//! A real sender, together with its server's end of their connection.

use std::time::Duration;

use fastrand::Rng;
use weir_wire::{Frame, Time};

use crate::addresses::{self, Owner};
use crate::agenda::Alarm;
use crate::reassembly::Reassembly;
use crate::recovery::Recovery;
use crate::scenario::{Pattern, Workload};
use crate::tcp::{self, End, SEGMENT_BYTES};

/// How long a steady sender keeps data that TCP has not delivered. What it wants beyond that is lost.
const BACKLOG: Duration = Duration::from_secs(1);

pub(crate) struct Sender<'a> {
    pub(crate) site: usize,
    pub(crate) round_trip: Duration,
    pub(crate) alarm: Alarm,
    /// When each connection was opened, and when its transfer had arrived.
    pub(crate) transfers: Vec<(Time, Option<Time>)>,
    index: usize,
    workload: &'a Workload,
    /// The time between two segments at the rate that the sender wants.
    gap: Duration,
    opens_at: Time,
    connection: Option<Connection>,
    rng: Rng,
}

struct Connection {
    client: End,
    server: End,
    recovery: Recovery,
    reassembly: Reassembly,
    /// When a steady sender has its next segment.
    writes_at: Time,
    written: usize,
    read: usize,
}

/// The frames that a turn has made.
#[derive(Default)]
pub(crate) struct Segments {
    pub(crate) to_server: Vec<Frame>,
    pub(crate) to_client: Vec<Frame>,
}

impl<'a> Sender<'a> {
    pub(crate) fn new(
        (index, site): (usize, usize),
        workload: &'a Workload,
        (rate_bps, round_trip): (f64, Duration),
        rng: Rng,
    ) -> Self {
        let (gap, opens_at, transfers) = (crate::gap(rate_bps), Time(0), Vec::new());
        let mut sender = Self {
            site,
            round_trip,
            alarm: Alarm::OFF,
            transfers,
            index,
            workload,
            gap,
            opens_at,
            connection: None,
            rng,
        };
        sender.opens_at = sender.next_opening();
        sender
    }

    /// Sends what is due at both ends, and returns when to call again.
    pub(crate) fn work(&mut self, now: Time, segments: &mut Segments) -> Time {
        if self.connection.is_none() && now >= self.opens_at {
            self.open(now);
        }
        let Some(connection) = &mut self.connection else { return self.opens_at };
        match self.workload.pattern {
            Pattern::Steady => connection.write_steadily(now, self.gap),
            Pattern::Transfers { bytes, .. } => {
                connection.written += connection.client.write(bytes - connection.written)
            }
        }
        let earlier = segments.to_server.len();
        let client = connection.client.send(now, &mut segments.to_server);
        segments.to_server[earlier..].iter().for_each(|frame| connection.recovery.note(now, frame));
        let earlier = segments.to_client.len();
        let server = connection.server.send(now, &mut segments.to_client);
        segments.to_client[earlier..].iter().for_each(|frame| connection.reassembly.note(frame));
        client.min(server).min(connection.writes_at)
    }

    pub(crate) fn receive_at_client(&mut self, now: Time, frame: Frame, segments: &mut Segments) {
        if let Some(connection) = self.connection_of(&frame)
            && connection.recovery.acknowledge(now, &frame, &mut segments.to_server)
        {
            connection.client.receive(now, frame, &mut segments.to_server);
        }
    }

    /// Returns the bytes that the server's application gets.
    pub(crate) fn receive_at_server(&mut self, now: Time, frame: Frame, segments: &mut Segments) -> usize {
        let pattern = self.workload.pattern;
        let Some(connection) = self.connection_of(&frame) else { return 0 };
        let mut read = 0;
        let deliver = |frame, sent: &mut _| read += connection.server.receive(now, frame, sent);
        connection.reassembly.take(frame, &mut segments.to_client, deliver);
        connection.read += read;
        if matches!(pattern, Pattern::Transfers { bytes, .. } if connection.read == bytes) {
            self.connection = None;
            self.transfers.last_mut().into_iter().for_each(|(_, end)| *end = Some(now));
        }
        read
    }

    pub(crate) fn is_done(&self) -> bool {
        self.connection.is_none() && self.opens_at == Time::NEVER
    }

    fn open(&mut self, now: Time) {
        self.transfers.push((now, None));
        let ends = [addresses::sender(self.index), addresses::trusted(self.site, 0)];
        let [client, server] = End::pair(Owner::Sender(self.index), ends, self.port(), self.workload);
        let writes_at = if self.workload.pattern == Pattern::Steady { now } else { Time::NEVER };
        let (recovery, reassembly) = (Recovery::new(self.round_trip), Reassembly::default());
        self.connection =
            Some(Connection { client, server, recovery, reassembly, writes_at, written: 0, read: 0 });
        self.opens_at = self.next_opening();
    }

    /// Each transfer has a slot as long as it would take at the wanted rate, and is due at any time in it.
    fn next_opening(&mut self) -> Time {
        let (slot, count) = match self.workload.pattern {
            Pattern::Steady => (Duration::from_secs(1), 1),
            Pattern::Transfers { bytes, count } => {
                (self.gap.mul_f64(bytes as f64 / SEGMENT_BYTES as f64), count)
            }
        };
        match self.transfers.len() {
            opened if opened == count => Time::NEVER,
            opened => Time(0) + self.workload.start + slot.mul_f64(opened as f64 + self.rng.f64()),
        }
    }

    fn port(&self) -> u16 {
        1024 + self.transfers.len() as u16
    }

    /// `None` for a straggler of an earlier transfer.
    fn connection_of(&mut self, frame: &Frame) -> Option<&mut Connection> {
        let is_current = tcp::view(frame).src_port() == self.port();
        self.connection.as_mut().filter(|_| is_current)
    }
}

impl Connection {
    fn write_steadily(&mut self, now: Time, gap: Duration) {
        while self.writes_at <= now {
            self.writes_at = self.writes_at + gap;
            if gap * (self.client.backlog() / SEGMENT_BYTES) as u32 <= BACKLOG {
                self.client.write(SEGMENT_BYTES);
            }
        }
    }
}
