//! Runs a capture through the gate on the capture's own clock. Nothing is transmitted.

mod ledger;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use ledger::Ledger;
use weir_contract::{Party, Written};
use weir_engine::{Batch, Destination, Gate, Governors, MAX_LIFETIME, Plan, Reason};
use weir_filter::{Filter, Outcome, PrefixSet, Verdict};
use weir_io::capture::{Reader, Record};
use weir_text::Diagnostic;
use weir_wire::{Family, Frame, Headers, Prefix, Time, proto};

use crate::config::{Config, Purpose, Shelf, party};
use crate::scripts::Script;
use crate::{Tally, files, memory, runtime};

/// Eighteen years in, well within the range of every bucket's clock.
const END_OF_TIME: Time = Time(1 << 59);

pub struct Options<'a> {
    /// `-` is standard input.
    pub capture: &'a Path,
    /// Alone, the only stage. With a configuration, these replace every tenant's rules.
    pub rules: Option<&'a Path>,
    pub config: Option<&'a Path>,
    /// A tenant's file, whose contract's filter is then the only stage.
    pub contract: Option<&'a Path>,
    pub verdicts: Option<&'a Path>,
    pub write: Option<&'a Path>,
}

enum Stages {
    Filter(Box<Filter>, Option<Covered>),
    Gate(Box<Whole>),
}

/// The packets that a contract's rules apply to.
struct Covered {
    prefixes: PrefixSet,
    exempt: PrefixSet,
}

/// A gate that is its own grantor.
struct Whole {
    plan: Arc<Plan>,
    gate: Gate,
    batch: Batch,
    governors: Governors,
    scripts: Vec<Script>,
    now: Time,
    poll_at: Time,
    tick_at: Time,
    /// The latest time that the capture has shown.
    latest: Option<Duration>,
    went_back: bool,
    saw_tenant: bool,
}

pub fn run(options: &Options, mut warn: impl FnMut(&Diagnostic)) -> Result<Tally> {
    let (mut stages, named_files) = Stages::load(options, &mut warn)?;
    let mut reader = Reader::open(options.capture)?;

    let mut ledger = Ledger::open(options, &named_files, reader.format())?;
    let mut snapped = 0;
    while let Some(record) = reader.read()? {
        let parsed = weir_wire::parse_captured(record.link, record.bytes, record.wire_len as usize);
        snapped += u64::from(parsed.is_ok_and(|headers| lacks_headers(&record, headers)));
        match (parsed, &mut stages) {
            (Err(_), _) => ledger.settle_now(&record, Some(Reason::Malformed), None),
            (Ok(None), _) => ledger.settle_now(&record, None, None),
            (Ok(Some(headers)), Stages::Gate(whole)) => whole.receive(&record, headers, &mut ledger),
            (Ok(Some(headers)), Stages::Filter(_, Some(covered))) if !covered.holds(&headers) => {
                ledger.settle_now(&record, None, None);
            }
            (Ok(Some(headers)), Stages::Filter(filter, _)) => {
                let mut verdict = [Verdict::default()];
                filter.judge(&[headers], &mut verdict);
                let [Verdict { rule, outcome }] = verdict;
                let reason = (outcome == Outcome::Drop).then_some(Reason::Rule);
                ledger.settle_now(&record, reason, rule.map(|rule| filter.line(rule)));
            }
        }
        ledger.check()?;
    }
    let mut doubt = |cause: &str| warn(&Diagnostic::of_file(options.capture.display(), cause));
    if snapped > 0 {
        doubt(&format!(
            "the snap length cut the headers of {snapped} packets, so rules may have missed them"
        ));
    }
    if let Stages::Gate(whole) = &mut stages {
        whole.drain(&mut ledger);
        if whole.went_back {
            doubt("the time goes back by more than a second, and the replay went on from there");
        }
        if !whole.saw_tenant {
            doubt("no packet is for a tenant's prefix, so none was judged");
        }
    }
    reader.warning().inspect(|cut| warn(cut));
    ledger.finish()
}

/// Whether a snap length took bytes that a rule can look at.
fn lacks_headers(record: &Record, headers: Option<Headers>) -> bool {
    const TCP_FLAGS_END: usize = 14;
    let needed = |ip: Headers| usize::from(ip.l4) + if ip.proto == proto::TCP { TCP_FLAGS_END } else { 4 };
    let shortest_ipv6 = 14 + Family::V6.header_len();
    record.bytes.len() < headers.map_or(shortest_ipv6, needed).min(record.wire_len as usize)
}

impl Covered {
    fn holds(&self, packet: &Headers) -> bool {
        let [source, destination] = [packet.source(), packet.destination()].map(Prefix::host);
        self.prefixes.covers(&destination)
            && !self.exempt.covers(&source)
            && !self.exempt.covers(&destination)
    }
}

impl Stages {
    /// Also returns the files that the configuration names.
    fn load(options: &Options, warn: &mut impl FnMut(&Diagnostic)) -> Result<(Self, Vec<PathBuf>)> {
        if let Some(path) = options.contract {
            let (shelf, fault) =
                (Shelf::default(), Diagnostic::of_file(path.display(), "it has no [contract]"));
            let party = party::load(path, &shelf, |warning| warn(&warning))?;
            let terms = &party.contract().ok_or(fault)?.terms;
            let rules = terms.compile("").map_err(|(_, fault)| fault)?;
            let filter = Filter::new(&rules, Party::rules_key(&party.key, &party.tenant));
            let covered = Covered {
                prefixes: terms.scope.prefixes(),
                exempt: PrefixSet::new(Written::all(&terms.exempt)),
            };
            return Ok((Self::Filter(filter.into(), Some(covered)), shelf.paths().into_iter().collect()));
        }
        let rules = options.rules.map(files::compile_rules).transpose()?;
        let Some(path) = options.config else {
            let rules = rules.unwrap_or_default();
            rules.warnings(&[]).iter().for_each(warn);
            return Ok((Self::Filter(Box::new(Filter::new(&rules, Default::default())), None), Vec::new()));
        };
        let Config { mut settings, scripts, mut warnings, files, .. } = Config::load(path, Purpose::Replay)?;
        if let Some(rules) = rules {
            let prefixes: Vec<_> =
                settings.tenants.iter().flat_map(|tenant| tenant.prefixes.clone()).collect();
            warnings.extend(rules.warnings(&prefixes));
            settings.tenants.iter_mut().for_each(|tenant| tenant.rules = rules.clone());
        }
        // A replay transmits nothing, and is there to show what would be dropped.
        settings.tenants.iter_mut().for_each(|tenant| tenant.monitors = false);
        warnings.iter().for_each(warn);
        if let Err(cause) = memory::check(&settings) {
            bail!(Diagnostic::of_file(path.display(), cause));
        }
        // A fixed seed makes a replay repeatable.
        let mut rng = fastrand::Rng::with_seed(0);
        let random = &mut || rng.u64(..);
        let plan = Arc::new(Plan::new(settings, random));
        let whole = Whole {
            gate: Gate::new(plan.clone(), 0, random)?,
            batch: Batch::default(),
            governors: Governors::new(plan.clone(), Time(0)),
            scripts: scripts
                .into_iter()
                .map(|spec| crate::scripts::start(spec).map(Script::new))
                .collect::<Result<_, _>>()?,
            plan,
            now: Time(0),
            poll_at: Time::NEVER,
            tick_at: Time(0) + Governors::PERIOD,
            latest: None,
            went_back: false,
            saw_tenant: false,
        };
        Ok((Self::Gate(Box::new(whole)), files))
    }
}

impl Whole {
    fn receive(&mut self, record: &Record, headers: Headers, ledger: &mut Ledger) {
        // The clock never runs back, and a gap longer than any lifetime changes nothing by being longer still.
        let latest = self.latest.get_or_insert(record.time);
        let gap = record.time.saturating_sub(*latest).min(MAX_LIFETIME * 2);
        let went_back = latest.saturating_sub(record.time) > Duration::from_secs(1);
        *latest = if went_back { record.time } else { record.time.max(*latest) };
        self.went_back |= went_back;
        self.advance((self.now + gap).min(END_OF_TIME), ledger);

        let Destination::Tenant(target) = self.plan.destination(headers.destination()) else {
            return ledger.settle_now(record, None, None);
        };
        self.saw_tenant = true;
        let mut frame = Frame::copy_of(record.bytes);
        frame.origin = ledger.ticket(record);
        self.batch.push(frame, headers, target);
        self.gate.receive(self.now, &mut self.batch, ledger);
        self.poll_at = self.now;
        self.consult(self.now, ledger);
    }

    fn advance(&mut self, until: Time, ledger: &mut Ledger) {
        while self.poll_at.min(self.tick_at) <= until {
            if self.poll_at <= self.tick_at {
                self.poll(ledger);
                continue;
            }
            self.now = self.tick_at;
            self.governors.tick(self.now, runtime::log_change);
            self.consult(self.now, ledger);
            // With nothing queued or counted, one tick stands for a whole quiet gap.
            let idle = self.poll_at == Time::NEVER;
            self.tick_at = (self.now + Governors::PERIOD).max(if idle { until } else { self.now });
        }
        self.now = until;
    }

    fn drain(&mut self, ledger: &mut Ledger) {
        while self.poll_at != Time::NEVER {
            self.poll(ledger);
        }
        self.consult(Time::NEVER, ledger);
    }

    fn poll(&mut self, ledger: &mut Ledger) {
        self.now = self.now.max(self.poll_at);
        self.poll_at = self.gate.poll(self.now, &mut self.batch, ledger);
        self.consult(self.now, ledger);
    }

    /// Forwards the batch, and has scripts answer at once. Fragments that are incomplete by `deadline` are given up.
    fn consult(&mut self, deadline: Time, ledger: &mut Ledger) {
        ledger.forward(&mut self.batch);
        for (number, script) in self.scripts.iter_mut().enumerate() {
            let questions = ledger.questions.extract_if(.., |question| question.script == number);
            for answer in script.answer(&self.plan, deadline, questions) {
                self.gate.answer(self.now, answer, &mut self.batch, ledger);
                ledger.forward(&mut self.batch);
            }
        }
    }
}
