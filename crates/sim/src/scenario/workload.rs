use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use weir_text::document::{self, Fault, Number, Text};
use weir_text::units;

use super::read::{Checked, Names, choose, length, or, percent, refuse_idle_keys, time};
use super::{Attack, Topology};
use crate::tcp::SEGMENT_BYTES;

/// What the real senders do.
pub struct Workload {
    pub name: String,
    pub pattern: Pattern,
    /// What all of a link's senders want, as a fraction of its rate.
    pub load: f64,
    /// Without queueing. A link's senders are spread evenly from the first to the second.
    pub round_trip: [Duration; 2],
    /// TCP's least retransmission timeout.
    pub least_timeout: Duration,
    /// TCP's receive window.
    pub window_bytes: usize,
    pub start: Duration,
    /// Of a run.
    pub duration: Duration,
    /// Indices of the scenario's attacks.
    pub attacks: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// One connection that is offered data at an even rate.
    Steady,
    /// A new connection for each transfer, which is of whole segments.
    Transfers { bytes: usize, count: usize },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    name: Text,
    kind: Text,
    load: Option<Text>,
    round_trip: Option<Spanned<Vec<Text>>>,
    least_timeout: Option<Text>,
    window: Option<Text>,
    start: Option<Text>,
    duration: Option<Text>,
    size: Option<Text>,
    count: Option<Number>,
    attacks: Option<Vec<Text>>,
}

impl Written {
    pub(super) fn check(
        &self,
        names: &mut Names,
        (duration, unmeasured): (Duration, Duration),
        attacks: &[Attack],
        topologies: &[Topology],
    ) -> Checked<Workload> {
        let workload = Workload {
            name: names.take(&self.name)?,
            pattern: self.pattern()?,
            load: percent(&self.load, 0.5, "0.1%", "1000%")?,
            round_trip: or(&self.round_trip, [40, 100].map(Duration::from_millis), round_trip)?,
            least_timeout: time(&self.least_timeout, ["250ms", "50ms", "1s"])?,
            window_bytes: segments(&self.window, 192_000, "8KB", "4MB")?,
            start: time(&self.start, ["0s", "0s", "1h"])?,
            duration: or(&self.duration, duration, |text| length(text, unmeasured))?,
            attacks: choose(&self.attacks, "an attack", attacks.iter().map(|attack| &attack.name))?,
        };
        if let Some(start) = self.start.as_ref().filter(|_| workload.start >= workload.duration) {
            return Err(Fault::at(start, "this is not before the run's end"));
        }
        for topology in topologies {
            let longest =
                topology.sites().map(|(link, _)| 2 * topology.delay(link)).max().unwrap_or_default();
            if workload.round_trip[0] < longest {
                let cause =
                    format!("round_trip is below the {longest:?} that the links of {} take", topology.name);
                return Err(Fault::at(&self.name, cause));
            }
        }
        Ok(workload)
    }

    fn pattern(&self) -> Checked<Pattern> {
        let is_steady = document::word(&self.kind, &[("steady", true), ("transfers", false)])?;
        let keys = [("size", self.size.is_some(), &[false][..]), ("count", self.count.is_some(), &[false])];
        refuse_idle_keys((&self.kind, is_steady), &keys)?;
        let bytes = segments(&self.size, 2_000_000, "1KB", "1GB")?;
        let count = or(&self.count, 10, |count| document::number(count, 1..=10_000))?;
        Ok(if is_steady { Pattern::Steady } else { Pattern::Transfers { bytes, count } })
    }
}

/// Reads a size, and rounds it up to whole segments.
fn segments(text: &Option<Text>, default: u64, least: &str, most: &str) -> Checked<usize> {
    let bytes = or(text, default, |text| document::quantity(text, units::bytes, least, most))?;
    Ok((bytes as usize).next_multiple_of(SEGMENT_BYTES))
}

fn round_trip(written: &Spanned<Vec<Text>>) -> Checked<[Duration; 2]> {
    let read = |text| document::quantity(text, units::duration, "1ms", "2s");
    match written.get_ref().iter().map(read).collect::<Checked<Vec<_>>>()?[..] {
        [only] => Ok([only; 2]),
        [least, most] if least <= most => Ok([least, most]),
        _ => Err(Fault::at(written, r#"give the least and the most, as in ["40ms", "100ms"]"#)),
    }
}
