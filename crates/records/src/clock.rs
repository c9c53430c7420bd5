//! An exporter's clocks, mapped to the collector's. All times are seconds.
//!
//! The offset need not be exact, but it must be steady: if it followed each datagram's delay, successive records
//! of one flow would overlap, and their rates would add up.

use crate::timeline::{MAX_DELAY, SMOOTHING};

/// A reading that is further from what was expected means that the clock was set, or that datagrams were held up.
const STEP: f64 = 10.0;
/// How fast an offset follows a drifting clock. Quartz is ten times as good.
const SLEW: f64 = 1e-3;
/// An estimate is given up once it has made every record look stale for so long.
const DOUBT: f64 = 60.0;

/// A clock that is read in each datagram's header.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// When the last datagram was sent, and when it came.
    last: Option<(f64, f64)>,
    /// The latest end of any record.
    horizon: f64,
    /// Up to where records from before the last step are played. Later ones do not count for that time.
    floor: f64,
}

/// The uptime of an IPFIX exporter, which no header gives. The freshest record is taken to have just ended.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    /// An uptime in milliseconds, and when it was reached.
    anchor: (u32, f64),
    confirmed: f64,
}

impl Clock {
    pub(crate) const UNSET: Self = Self { last: None, horizon: f64::MIN, floor: f64::MIN };

    /// Takes how far it has advanced since the last datagram. Returns whether that was a step.
    pub(crate) fn read(&mut self, now: f64, advance: f64) -> bool {
        let (sent, came) = self.last.unwrap_or((now - advance, now));
        let (error, slack) = (now - (sent + advance), SLEW * (now - came).max(0.0));
        let is_step = error.abs() > STEP;
        self.last = Some((sent + advance + error.clamp(-slack, slack), now));
        if is_step {
            self.reset(now);
        }
        is_step
    }

    pub(crate) fn reset(&mut self, now: f64) {
        (self.last, self.floor) = (Some((now, now)), self.horizon + SMOOTHING);
    }

    /// When the last datagram was sent.
    pub(crate) fn sent(&self) -> f64 {
        self.last.map_or(0.0, |(sent, _)| sent)
    }

    /// Notes a record's end, and returns the time before which it does not count.
    pub(crate) fn cover(&mut self, end: f64) -> f64 {
        self.horizon = self.horizon.max(end.min(self.sent() + 1.0));
        self.floor
    }
}

impl Estimate {
    pub(crate) fn new(sent: f64, uptime_ms: u32) -> Self {
        Self { anchor: (uptime_ms, sent), confirmed: sent }
    }

    /// Takes the latest end in a datagram. Returns by how much all earlier records turn out to be older.
    pub(crate) fn refine(&mut self, sent: f64, uptime_ms: u32) -> f64 {
        let age = sent - self.time(uptime_ms);
        if age < 0.0 || (age > MAX_DELAY.as_secs_f64() && sent - self.confirmed > DOUBT) {
            *self = Self::new(sent, uptime_ms);
        } else if age <= MAX_DELAY.as_secs_f64() {
            let drift = age.min(SLEW * (sent - self.confirmed).max(0.0));
            *self = Self { anchor: (uptime_ms, sent - age + drift), confirmed: sent };
        }
        (-age).max(0.0)
    }

    pub(crate) fn time(&self, uptime_ms: u32) -> f64 {
        self.anchor.1 + between(self.anchor.0, uptime_ms)
    }
}

/// The seconds from one uptime to another, which may have wrapped.
pub(crate) fn between(from_ms: u32, to_ms: u32) -> f64 {
    f64::from(to_ms.wrapping_sub(from_ms).cast_signed()) / 1e3
}
