//! Holds one gate's reports to their order.

use weir_attest::{Base64, Hex, sha256};
use weir_audit::Sketch;

use crate::{Reason, Refusal, Report, Signed};

#[derive(Default)]
pub(crate) struct Chain {
    gate: Option<Base64>,
    /// Its index, time and digest.
    last: Option<(u64, u64, Hex)>,
    has_restarted: bool,
}

/// A report that has its place in the chain.
pub struct Received {
    pub report: Report,
    pub log: Option<Sketch>,
    /// Whether the report before it is from an earlier start of the gate.
    pub follows_restart: bool,
}

impl Chain {
    /// Takes the key of evidence that has been accepted. A gate draws a new one at each start.
    pub(crate) fn attested(&mut self, key: &Base64) {
        self.has_restarted |= self.last.is_some() && self.gate.as_ref() != Some(key);
        self.gate = Some(key.clone());
    }

    /// The index of the report that is due, if any has come.
    pub(crate) fn next(&self) -> Option<u64> {
        self.last.as_ref().map(|(index, ..)| if self.has_restarted { 0 } else { index.saturating_add(1) })
    }

    /// Between two starts of a gate only the time gives an order. A first round may be longer than the last.
    pub(crate) fn goes_back(&self, report: &Report) -> bool {
        let end = report.time().saturating_add(report.round_ms.div_ceil(1000));
        self.has_restarted && self.last.as_ref().is_some_and(|&(_, time, _)| end < time)
    }

    /// The next report need not follow those that came so far.
    pub(crate) fn start_anew(&mut self) {
        (self.last, self.has_restarted) = (None, false);
    }

    pub(crate) fn open(&self, signed: &Signed) -> Result<Report, Refusal> {
        let gate =
            self.gate.as_ref().ok_or_else(|| Reason::Unattested.because("no evidence comes before it"))?;
        let detail = "it does not match the signature of the attested gate";
        Reason::AlteredReport.unless(signed.is_by::<Report>(gate), detail)?;
        signed.read()
    }

    pub(crate) fn follow(&mut self, signed: &Signed, log: Option<&Base64>) -> Result<Received, Refusal> {
        let report = self.open(signed)?;
        if let Some((next, (.., digest))) = self.next().zip(self.last.as_ref()) {
            let detail = format_args!("report {} comes where report {next} is due", report.index);
            Reason::MissingReport.unless(report.index <= next, detail)?;
            Reason::ReorderedReport.unless(report.index == next, detail)?;
            Reason::ReorderedReport
                .unless(!self.goes_back(&report), "it is from an earlier start of the gate")?;
            let follows = self.has_restarted || report.previous.as_ref() == Some(digest);
            Reason::AlteredReport.unless(follows, "it follows another report than the one before it")?;
        }
        let read = |log: &Base64| {
            let sketch = Sketch::decode(log).filter(|_| sha256(&[log]) == *report.log);
            sketch.ok_or_else(|| Reason::AlteredReport.because("its log is not the one that it names"))
        };
        let log = log.map(read).transpose()?;
        self.last = Some((report.index, report.time(), signed.digest()));
        Ok(Received { report, log, follows_restart: std::mem::take(&mut self.has_restarted) })
    }
}
