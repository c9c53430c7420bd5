use std::fmt;

use serde::Serialize;
use weir_plot::{Bar, Bars};

use super::Contestant;

/// Of Weir's rate to the bare forwarder's.
const TARGET: f64 = 0.9;

/// Displays as a table in Markdown.
#[derive(Default, Serialize)]
pub struct Report(pub Vec<Row>);

#[derive(Serialize)]
pub struct Row {
    pub contestant: Contestant,
    pub frame_bytes: usize,
    /// The share of the packets that a rule drops.
    pub blocked: f64,
    /// For a second of processor time.
    pub rate_pps: f64,
    /// The share of its core that the sender made it use.
    pub busy: f64,
    /// Both are at a moderate rate. The delays are the median and the 99th percentile.
    pub loss: Option<f64>,
    pub delay_us: Option<(f64, f64)>,
}

impl Report {
    pub fn plot(&self) -> Bars {
        let forwarding = self.works().filter(|rows| rows[0].blocked == 0.0);
        let bar = |row: &Row| Bar { value: row.rate_pps / 1e6, is_lower_bound: false };
        Bars {
            title: "Millions of packets a second, live on veth, on one core".into(),
            legend: Contestant::ALL.map(|contestant| contestant.name().into()).into(),
            rows: forwarding
                .map(|rows| (format!("{} bytes", rows[0].frame_bytes), rows.iter().map(bar).collect()))
                .collect(),
            target: None,
        }
    }

    fn works(&self) -> impl Iterator<Item = &[Row]> {
        self.0.chunk_by(|a, b| (a.frame_bytes, a.blocked) == (b.frame_bytes, b.blocked))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Frames | Filter | Mpps | Of the bare forwarder's | Core in use | Loss | Delay, µs | 99th percentile |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|---|")?;
        for rows in self.works() {
            let bare = rows.iter().find(|row| row.contestant == Contestant::Forwarder);
            let mut work = format!("{} bytes", rows[0].frame_bytes);
            if rows[0].blocked > 0.0 {
                work += &format!(", {:.0}% dropped", 100.0 * rows[0].blocked);
            }
            for row in rows {
                let share = match bare.map(|bare| row.rate_pps / bare.rate_pps) {
                    Some(share) if row.contestant == Contestant::Weir => {
                        format!(
                            "{:.0}%, {}",
                            100.0 * share,
                            if share >= TARGET { "met" } else { "**missed**" }
                        )
                    }
                    share => share.map(|share| format!("{:.0}%", 100.0 * share)).unwrap_or_default(),
                };
                let (name, busy) = (row.contestant.name(), 100.0 * row.busy);
                let loss = row.loss.map(|loss| format!("{:.2}%", 100.0 * loss)).unwrap_or_default();
                let delays =
                    row.delay_us.map_or(" | ".into(), |(median, tail)| format!("{median:.0} | {tail:.0}"));
                let (work, rate) = (std::mem::take(&mut work), row.rate_pps / 1e6);
                writeln!(f, "| {work} | {name} | {rate:.2} | {share} | {busy:.0}% | {loss} | {delays} |")?;
            }
        }
        Ok(())
    }
}
