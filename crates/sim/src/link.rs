//! A link behind a router that knows nothing of Weir, and only prioritises by DSCP.

use std::collections::VecDeque;
use std::time::Duration;

use weir_wire::Frame;

use crate::{ETHERNET_BYTES, MTU, scenario};

const CONTROL_DSCP: u8 = 48;

/// In the order in which a link serves them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Control,
    Privileged,
    BestEffort,
}

pub(crate) struct Link {
    pub(crate) delay: Duration,
    pub(crate) is_busy: bool,
    rate_bps: u64,
    limit_bytes: usize,
    queues: [Queue; 3],
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Frame>,
    bytes: usize,
}

impl Class {
    pub(crate) fn of(frame: &Frame) -> Self {
        match frame.bytes()[ETHERNET_BYTES + 1] >> 2 {
            CONTROL_DSCP => Self::Control,
            0 => Self::BestEffort,
            _ => Self::Privileged,
        }
    }
}

impl Link {
    pub(crate) fn new(link: &scenario::Link) -> Self {
        let limit_bytes = (link.bytes_in(link.queue) as usize).max(2 * MTU);
        Self {
            delay: link.delay,
            is_busy: false,
            rate_bps: link.rate_bps,
            limit_bytes,
            queues: Default::default(),
        }
    }

    /// False if the frame is dropped, because its class's queue is full.
    pub(crate) fn offer(&mut self, frame: Frame) -> bool {
        let queue = &mut self.queues[Class::of(&frame) as usize];
        // Otherwise a SYN would pass or not by whether the limit is a multiple of the flood's packets.
        let fits = queue.bytes + MTU <= self.limit_bytes;
        if fits {
            queue.bytes += ip_len(&frame);
            queue.frames.push_back(frame);
        }
        fits
    }

    /// Begins to send the next frame, and says how long that takes.
    pub(crate) fn serve(&mut self) -> Option<(Frame, Duration)> {
        self.is_busy = false;
        let queue = self.queues.iter_mut().find(|queue| !queue.frames.is_empty())?;
        let frame = queue.frames.pop_front()?;
        queue.bytes -= ip_len(&frame);
        self.is_busy = true;
        let nanos = (ip_len(&frame) as u64 * 8_000_000_000).div_ceil(self.rate_bps);
        Some((frame, Duration::from_nanos(nanos)))
    }
}

fn ip_len(frame: &Frame) -> usize {
    frame.bytes().len() - ETHERNET_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::addresses::Owner;

    /// Sends a full packet in a millisecond, and holds three in each class.
    fn link() -> Link {
        let (name, delay, queue) = (String::new(), Duration::ZERO, Duration::from_millis(3));
        let rate_bps = 12_000_000;
        Link::new(&scenario::Link { name, after: None, rate_bps, delay, queue, senders: 0, attackers: 0 })
    }

    fn marked(dscp: u8) -> Frame {
        let mut frame = Owner::Weir.frame(MTU);
        frame.bytes_mut()[ETHERNET_BYTES + 1] = dscp << 2;
        frame
    }

    #[test]
    fn control_goes_first_then_other_marks_in_their_order_then_best_effort() {
        let mut link = link();
        assert!([0, 26, 18, 48, 0, 28].into_iter().all(|dscp| link.offer(marked(dscp))));
        let served: Vec<_> = std::iter::from_fn(|| link.serve()).collect();
        assert!(served.iter().all(|(_, time)| *time == Duration::from_millis(1)));
        let marks: Vec<_> = served.iter().map(|(frame, _)| frame.bytes()[ETHERNET_BYTES + 1] >> 2).collect();
        assert_eq!((marks, link.is_busy), (vec![48, 26, 18, 28, 0, 0], false));
    }

    #[test]
    fn a_full_class_drops_its_own_tail_alone() {
        let mut link = link();
        assert_eq!([0, 0, 0, 0, 26].map(|dscp| link.offer(marked(dscp))), [true, true, true, false, true]);
    }
}
