//! A delay line in user space, so that the lab needs no `netem` in the kernel.

use std::io::{self, IoSlice};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Port;
use crate::sys::{self, PacketSocket};

/// In each direction. Further frames are dropped.
const MAX_FRAMES: usize = 4_096;
const MAX_FRAME_BYTES: usize = 2_048;
/// How long the line takes to notice that it was dropped.
const POLL: Duration = Duration::from_millis(100);

/// Carries frames between two ports of one host, late and in order. Dropping it cuts the line.
#[derive(Debug)]
pub struct Delay {
    _alive: Arc<()>,
}

/// A frame, and when it is due to leave.
type Waiting = (Instant, Vec<u8>);

impl Delay {
    pub(super) fn start(ports: &[Port; 2], time: Duration) -> Result<Self> {
        let tap = |port: &Port| port.host.enter(|| Ok(Arc::new(PacketSocket::tap(port.index(), POLL)?)));
        let (one, other) = (tap(&ports[0])?, tap(&ports[1])?);
        let alive = Arc::new(());
        for (from, to) in [(Arc::clone(&one), Arc::clone(&other)), (other, one)] {
            let (line, end) = mpsc::sync_channel(MAX_FRAMES);
            let alive = Arc::downgrade(&alive);
            // A socket fails only when its interface is gone, and then there is nothing left to carry.
            thread::spawn(move || take_in(&from, &line, time, &alive).ok());
            thread::spawn(move || let_out(&end, &to).ok());
        }
        Ok(Self { _alive: alive })
    }
}

fn take_in(
    socket: &PacketSocket,
    line: &SyncSender<Waiting>,
    time: Duration,
    alive: &Weak<()>,
) -> io::Result<()> {
    sys::request_real_time();
    let mut frame = [0; MAX_FRAME_BYTES];
    while alive.strong_count() > 0 {
        if let Some(len) = socket.receive(&mut frame)? {
            line.try_send((Instant::now() + time, frame[..len].to_vec())).ok();
        }
    }
    Ok(())
}

fn let_out(line: &Receiver<Waiting>, socket: &PacketSocket) -> io::Result<()> {
    sys::request_real_time();
    for (due, frame) in line {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        socket.send(&[IoSlice::new(&frame)])?;
    }
    Ok(())
}
