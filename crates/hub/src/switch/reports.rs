//! Agents' reports, the hub's notices, and the alerts on their way to the log.

use std::time::Duration;

use serde::Serialize;
use weir_admit::{Bucket, Pace};
use weir_chain::Alert;
use weir_text::printable;

use super::{Kind, Moment, Peer, Switch};
use crate::link::Wires;
use crate::protocol::{self, Notice, Report};
use crate::status::Fate;

const MAX_WAITING: usize = 16_384;
/// For one client, after a burst of ten seconds' worth.
const ALERTS_PER_SECOND: f64 = 100.0;
const MAX_REASONS: usize = 64;
/// Each fetch of a chain costs the hub an appraisal.
const FETCH_TIME: Duration = Duration::from_millis(10);

/// One line of the log of alerts.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    /// When the hub had it, in seconds since 1970.
    pub time: u64,
    pub client: String,
    /// Of the client's chain.
    pub serial: Option<u64>,
    #[serde(flatten)]
    pub alert: Alert,
}

#[derive(Default)]
pub(super) struct Journal {
    waiting: Vec<Record>,
    pub(super) total: u64,
}

impl Journal {
    pub(super) fn allowance() -> Bucket {
        Bucket::new(Pace::new(ALERTS_PER_SECOND, Duration::from_secs(10), 1))
    }

    /// False if there is no room for it now.
    pub(super) fn note(&mut self, moment: Moment, peer: &Peer, serial: Option<u64>, alert: Alert) -> bool {
        let has_room = self.waiting.len() < MAX_WAITING && peer.alerts.take(moment.now, 1);
        if has_room {
            let (msg, classtype) = (printable(&alert.msg), alert.classtype.as_ref().map(printable));
            let alert = Alert { msg, classtype, ..alert };
            self.waiting.push(Record { time: moment.second, client: peer.name.clone(), serial, alert });
            self.total += 1;
        }
        has_room
    }
}

impl Switch {
    pub fn take_alerts(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.journal.waiting)
    }

    pub(super) fn hear(
        &mut self,
        moment: Moment,
        number: u16,
        message: &[u8],
        wires: &mut impl Wires,
    ) -> Fate {
        let peer = self.peers[usize::from(number)].as_deref_mut().ok_or("unknown_peer")?;
        let serial = peer.kind.serial(&self.editions);
        let Kind::Agent(lease) = &mut peer.kind else { return Err("malformed") };
        match protocol::decode(message).ok_or("malformed")? {
            Report::State { edition, dropped, lost_alerts } => {
                // Reports can overtake each other, and a chain is never swapped for an older one.
                if let Some(edition) = edition.filter(|edition| Some(edition.serial) > serial) {
                    tracing::info!("client {} confirms chain {}", peer.name, edition.serial);
                    lease.confirmed = Some(edition);
                }
                let reasons = dropped.into_iter().take(MAX_REASONS);
                peer.dropped = reasons.map(|(reason, count)| (printable(reason), count)).collect();
                peer.lost_alerts = lost_alerts;
            }
            Report::Alerts { first, alerts } => {
                let known = lease.next_alert;
                let new = alerts.into_iter().zip(first..u64::MAX).filter(|&(_, index)| index >= known);
                let noted =
                    new.map_while(|(it, index)| self.journal.note(moment, peer, serial, it).then_some(index));
                if let (Some(last), Kind::Agent(lease)) = (noted.last(), &mut peer.kind) {
                    lease.next_alert = last + 1;
                }
            }
        }
        self.notify(moment, number, wires);
        Ok(None)
    }

    pub(super) fn notify(&mut self, moment: Moment, number: u16, wires: &mut impl Wires) {
        let Some(peer) = self.peers[usize::from(number)].as_deref_mut() else { return };
        peer.judge(&self.editions, moment);
        let Kind::Agent(lease) = &peer.kind else { return };
        let spread =
            (FETCH_TIME * self.by_tpm.len() as u32).min(self.editions.shortest_grace(moment.second) / 2);
        let notice = Notice {
            edition: self.editions.newest.clone(),
            standing: peer.standing,
            spread_ms: spread.as_millis() as u32,
            secret: self.settings.secret.clone(),
            next_alert: lease.next_alert,
            clock_ms: moment.now.0 / 1_000_000,
            marks: lease.marks.clone(),
        };
        peer.link.tell(&notice, &mut self.scratch, wires);
    }
}
