//! The way of a packet, and the one place where matches become alerts and a verdict.

use std::mem;
use std::sync::Arc;

use weir_decrypt::KeyStore;
use weir_wire::{Time, proto};

use crate::connection::Connection;
use crate::defrag::{Defrag, Fragment};
use crate::matcher::{Found, Matcher, Way, blocks};
use crate::packet::{Checksum, End, Packet};
use crate::rates::Rates;
use crate::rules::rule::{RuleAction, Scope};
use crate::table::Table;
use crate::{Action, Alert, Reason, Resets, Rules, Settings, Verdict, WithoutKeys};

const MAX_ALERTS_PER_PACKET: usize = 256;

/// Must see both directions of its connections to prevent, and each packet once.
pub struct Inspector {
    table: Table,
    defrag: Defrag,
    judge: Judge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub connections: usize,
    /// What counts toward [`crate::Limits::total_bytes`].
    pub connection_bytes: usize,
    pub fragment_bytes: usize,
}

struct Judge {
    rules: Arc<Rules>,
    generation: u64,
    settings: Settings,
    found: Found,
    rates: Rates,
    resets: Option<Resets>,
}

struct Call<'a> {
    now: Time,
    keys: &'a KeyStore,
    incoming: bool,
    /// Whether the packet was put together from fragments, which the rules for fragments have seen.
    rebuilt: bool,
    alerts: &'a mut Vec<Alert>,
}

impl Inspector {
    pub fn new(rules: Arc<Rules>, settings: Settings) -> Self {
        let (found, rates) = Default::default();
        let judge = Judge { rules, generation: 0, settings, found, rates, resets: None };
        Self { table: Table::default(), defrag: Defrag::default(), judge }
    }

    /// Keeps all connections. Returns the old rules, so that the caller can free them off the packet path.
    pub fn swap(&mut self, rules: Arc<Rules>, settings: Settings) -> Arc<Rules> {
        self.judge.settings = settings;
        self.judge.generation += u64::from(!Arc::ptr_eq(&rules, &self.judge.rules));
        mem::replace(&mut self.judge.rules, rules)
    }

    /// Appends the packet's alerts to `alerts`.
    pub fn inspect(
        &mut self,
        ip_packet: &[u8],
        now: Time,
        keys: &KeyStore,
        alerts: &mut Vec<Alert>,
    ) -> Verdict {
        self.run(ip_packet, &mut Call { now, keys, incoming: false, rebuilt: false, alerts })
    }

    /// As [`Self::inspect`], for a packet that goes to the host that logs the keys.
    ///
    /// This tells that the host is the server of a TLS connection, whose keys come later than a client's.
    pub fn inspect_incoming(
        &mut self,
        ip_packet: &[u8],
        now: Time,
        keys: &KeyStore,
        alerts: &mut Vec<Alert>,
    ) -> Verdict {
        self.run(ip_packet, &mut Call { now, keys, incoming: true, rebuilt: false, alerts })
    }

    /// The resets for the TCP connection that the last packet had blocked, if it did.
    pub fn take_resets(&mut self) -> Option<Resets> {
        self.judge.resets.take()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            connections: self.table.len(),
            connection_bytes: self.table.held(),
            fragment_bytes: self.defrag.held(),
        }
    }

    fn run(&mut self, bytes: &[u8], call: &mut Call) -> Verdict {
        self.judge.resets = None;
        let result = match Fragment::parse(bytes) {
            Some(fragment) => self.fragment(&fragment, call),
            None => self.packet(bytes, call),
        };
        match result {
            Err(reason) if self.judge.settings.prevents() => Verdict::Drop(reason),
            _ => Verdict::Pass,
        }
    }

    fn fragment(&mut self, fragment: &Fragment, call: &mut Call) -> Result<(), Reason> {
        let packet = Packet::parse(fragment.packet.ip, false).unwrap_or(fragment.packet);
        self.judge.alone(&packet, &[Scope::Fragment], call)?;
        call.rebuilt = true;
        let first = call.alerts.len();
        for whole in self.defrag.add(fragment, call.now, self.judge.settings.prevents())? {
            let second = call.alerts.len();
            let result = self.packet(&whole, call);
            // What two versions of a datagram have in common alerts once.
            let later = call.alerts.split_off(second);
            let new: Vec<_> =
                later.into_iter().filter(|alert| !call.alerts[first..].contains(alert)).collect();
            call.alerts.extend(new);
            if self.judge.settings.prevents() {
                result.inspect_err(|_| self.defrag.refuse(fragment))?;
            }
        }
        Ok(())
    }

    fn packet(&mut self, bytes: &[u8], call: &mut Call) -> Result<(), Reason> {
        let (settings, judge) = (&{ self.judge.settings }, &mut self.judge);
        let packet =
            Packet::parse(bytes, !settings.prevents()).filter(|packet| !packet.headers.is_fragment());
        let packet = &packet.ok_or(Reason::Malformed)?;
        let checksum = (packet.headers.proto == proto::TCP).then(|| packet.tcp_checksum());
        if settings.prevents() && checksum.is_some_and(|checksum| checksum != Checksum::Right) {
            return Err(Reason::Checksum);
        }
        if checksum.is_some() || packet.headers.proto == proto::UDP {
            let now = call.now;
            let visit = |connection: &mut _| judge.connected(connection, packet, checksum, call);
            match self.table.with(packet, now, settings, visit) {
                Some(result) => return result,
                None if settings.prevents() && checksum.is_some() => return Err(Reason::NoRoom),
                None => return judge.connected(&mut Connection::new(packet), packet, checksum, call),
            }
        }
        judge.alone(packet, &[Scope::Stream, Scope::Packet, Scope::Fragment], call)
    }
}

impl Judge {
    fn alone(&mut self, packet: &Packet, scopes: &[Scope], call: &mut Call) -> Result<(), Reason> {
        self.matcher(packet, call).search_packet(scopes);
        self.found.shared.bits.clear();
        self.decide(packet, call)
    }

    /// `checksum` is `None` for UDP.
    fn connected(
        &mut self,
        connection: &mut Connection,
        packet: &Packet,
        checksum: Option<Checksum>,
        call: &mut Call,
    ) -> Result<(), Reason> {
        let expected = connection.passed(packet.ends()[0]);
        self.found.shared = mem::take(&mut connection.shared);
        let matcher = &mut self.matcher(packet, call);
        let mut accepted = Ok(());
        match checksum {
            Some(checksum) => accepted = connection.segment(checksum, matcher),
            None => connection.datagram(matcher),
        }
        connection.shared = mem::take(&mut self.found.shared);
        let decided = self.decide(packet, call);
        if decided.is_err() && checksum.is_some() {
            self.resets = connection.block(packet, expected);
        }
        decided.and(accepted)
    }

    fn matcher<'a>(&'a mut self, packet: &'a Packet, call: &Call<'a>) -> Matcher<'a> {
        Matcher {
            rules: &self.rules,
            generation: self.generation,
            settings: &self.settings,
            keys: call.keys,
            packet,
            incoming: call.incoming,
            way: Way { ends: packet.ends(), to_server: true, established: false, tls: false },
            found: &mut self.found,
        }
    }

    fn decide(&mut self, packet: &Packet, call: &mut Call) -> Result<(), Reason> {
        let (rules, limit) = (&self.rules.list, call.alerts.len() + MAX_ALERTS_PER_PACKET);
        let mut verdict = mem::take(&mut self.found.too_complex).then_some(Reason::TooComplex);
        if self.found.matches.iter().any(|found| rules[found.rule as usize].action == RuleAction::Pass) {
            self.found.matches.clear();
            verdict = None;
        }
        for found in self.found.matches.drain(..) {
            let rule = &rules[found.rule as usize];
            if (call.rebuilt && rule.scope == Scope::Fragment)
                || !self.rates.detects(rule, found.ends, call.now)
            {
                continue;
            }
            let action = match (blocks(rule.action, &self.settings), rule.action) {
                (true, RuleAction::Reject) => Action::Reject,
                (true, _) => Action::Drop,
                (false, RuleAction::Log) => Action::Log,
                (false, _) => Action::Alert,
            };
            if matches!(action, Action::Drop | Action::Reject) {
                verdict = Some(Reason::Rule);
            }
            let reported =
                rule.action != RuleAction::SilentDrop && self.rates.reports(rule, found.ends, call.now);
            if reported && call.alerts.len() < limit {
                call.alerts.push(Alert {
                    gid: rule.gid,
                    rev: rule.rev,
                    classtype: rule.classtype.clone(),
                    priority: rule.priority,
                    tls: found.tls,
                    ..alert(rule.sid, &rule.msg, action, packet, found.ends)
                });
            }
        }
        let hidden =
            self.found.without_keys.take().and_then(|is_news| self.without_keys(is_news, packet, call));
        verdict.or(hidden).map_or(Ok(()), Err)
    }

    fn without_keys(&self, is_news: bool, packet: &Packet, call: &mut Call) -> Option<Reason> {
        let blocked = match self.settings.tls?.without_keys {
            WithoutKeys::Allow => return None,
            WithoutKeys::Alert => false,
            WithoutKeys::Block => self.settings.prevents(),
        };
        let (sid, msg) = match packet.headers.proto {
            proto::TCP => (Alert::TLS_WITHOUT_KEYS_SID, "TLS that cannot be decrypted"),
            _ => (Alert::QUIC_SID, "QUIC, which cannot be decrypted"),
        };
        if is_news || (blocked && packet.headers.proto == proto::TCP) {
            call.alerts.push(alert(
                sid,
                msg,
                if blocked { Action::Drop } else { Action::Alert },
                packet,
                packet.ends(),
            ));
        }
        blocked.then_some(Reason::WithoutKeys)
    }
}

fn alert(sid: u32, msg: &str, action: Action, packet: &Packet, [from, to]: [End; 2]) -> Alert {
    Alert {
        sid,
        gid: Alert::POLICY_GID,
        rev: 1,
        msg: msg.into(),
        classtype: None,
        priority: 3,
        action,
        protocol: packet.headers.proto,
        src: from.address.into(),
        dst: to.address.into(),
        sport: from.port,
        dport: to.port,
        tls: false,
    }
}
