//! A game over UDP: a server that echoes, players who send steadily, and others who join.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::udp::{Call, Service};
use super::{Caller, Outcome};
use crate::{Host, Phase};

pub(crate) const PORT: u16 = 27_015;
pub(crate) const PAYLOAD_BYTES: usize = 100;

const TICK: Duration = Duration::from_micros(1_000_000 / 30);
/// A later echo counts as lost.
const ECHO_DEADLINE: Duration = Duration::from_secs(1);
/// Ten minutes of play.
const MAX_TICKS: u32 = 18_000;

/// A challenge, the connection, and the first state of the game.
const JOIN_STEPS: u32 = 3;
const JOIN_RETRY: Duration = Duration::from_millis(500);
const JOIN_DEADLINE: Duration = Duration::from_secs(5);

/// Clients who each send 30 datagrams a second, and never repeat one. Dropping this ends their game.
pub(crate) struct Players {
    playing: Arc<()>,
    threads: Vec<JoinHandle<Result<Vec<Move>>>>,
}

/// Every datagram that the players sent.
pub(crate) struct Record(Vec<Move>);

struct Move {
    sent: Instant,
    echo: Outcome,
}

pub(crate) fn serve(host: &Host) -> Result<Service> {
    Service::start(host, PORT, <[u8]>::to_vec)
}

/// Makes three exchanges in turn, and repeats each until it is answered.
pub(crate) fn join(caller: &Caller) -> Result<Outcome> {
    let (call, start) = (caller.call(PORT)?, Instant::now());
    let deadline = start + JOIN_DEADLINE;
    for step in (0..JOIN_STEPS).map(datagram) {
        while !call.ask(&step, &step, deadline.min(Instant::now() + JOIN_RETRY))? {
            if Instant::now() >= deadline {
                return Ok(Outcome::failure(JOIN_DEADLINE));
            }
        }
    }
    Ok(Outcome::success(start.elapsed()))
}

impl Players {
    pub(crate) fn start(callers: &[Caller]) -> Result<Self> {
        let (playing, mut threads) = (Arc::new(()), Vec::new());
        for caller in callers {
            let (call, playing) = (caller.call(PORT)?, Arc::downgrade(&playing));
            threads.push(thread::spawn(move || play(&call, &playing)));
            thread::sleep(TICK / callers.len() as u32);
        }
        Ok(Self { playing, threads })
    }

    /// Waits for the last echoes.
    pub(crate) fn stop(self) -> Result<Record> {
        drop(self.playing);
        let mut moves = Vec::new();
        for thread in self.threads {
            moves.extend(thread.join().map_err(|_| anyhow!("a player panicked"))??);
        }
        Ok(Record(moves))
    }
}

impl Record {
    /// The round trips of the datagrams that were sent in `period`.
    pub(crate) fn during(&self, period: &Range<Instant>) -> Phase {
        self.0.iter().filter(|played| period.contains(&played.sent)).map(|played| played.echo).collect()
    }
}

fn play(call: &Call, playing: &Weak<()>) -> Result<Vec<Move>> {
    let (start, mut moves) = (Instant::now(), Vec::new());
    for tick in (0..MAX_TICKS).take_while(|_| playing.strong_count() > 0) {
        moves.push(Move { sent: Instant::now(), echo: Outcome::failure(ECHO_DEADLINE) });
        call.send(&datagram(tick))?;
        hear_echoes(call, &mut moves, start + TICK * (tick + 1))?;
    }
    hear_echoes(call, &mut moves, Instant::now() + ECHO_DEADLINE)?;
    Ok(moves)
}

fn hear_echoes(call: &Call, moves: &mut [Move], until: Instant) -> Result<()> {
    while let Some(echo) = call.receive(until)? {
        let played = echo.first_chunk().and_then(|&tick| moves.get_mut(u32::from_be_bytes(tick) as usize));
        if let Some(played) = played.filter(|played| played.sent.elapsed() < ECHO_DEADLINE) {
            played.echo = Outcome::success(played.sent.elapsed());
        }
    }
    Ok(())
}

fn datagram(number: u32) -> Vec<u8> {
    let mut datagram = number.to_be_bytes().to_vec();
    datagram.resize(PAYLOAD_BYTES, 0);
    datagram
}
