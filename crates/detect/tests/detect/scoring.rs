//! Judges rules by what the real filter does with them.

use std::time::Duration;

use weir_detect::{AllowList, Capture, Caution, Report, Volume, analyze};
use weir_filter::{Filter, Outcome, Rules, Verdict};
use weir_wire::Headers;

pub(crate) fn parse(text: &str) -> Rules {
    Rules::parse("proposed", text, &mut |_| Err("no lists".into())).unwrap_or_else(|e| panic!("{e}\n{text}"))
}

/// The share of the packets that the rules drop.
pub(crate) fn dropped(text: &str, packets: &[Headers]) -> Volume {
    let mut verdicts = vec![Verdict::default(); packets.len()];
    Filter::new(&parse(text), [0; 16]).judge(packets, &mut verdicts);
    let share = |amount: fn(&Headers) -> f64| {
        let dropped = packets.iter().zip(&verdicts).filter(|(_, verdict)| verdict.outcome == Outcome::Drop);
        dropped.map(|(headers, _)| amount(headers)).sum::<f64>() / packets.iter().map(amount).sum::<f64>()
    };
    Volume { packets: share(|_| 1.0), bytes: share(|headers| headers.length.into()) }
}

/// At most 10 rules must drop 95% of the attack and under 0.5% of each baseline, by packets and by bytes.
/// Returns the worst of each.
#[track_caller]
pub(crate) fn accept(case: &str, text: &str, attack: &[Headers], baselines: &[Vec<Headers>]) -> (f64, f64) {
    let stopped = dropped(text, attack);
    let harms = baselines.iter().map(|baseline| dropped(text, baseline));
    let harm = harms.map(|harm| harm.packets.max(harm.bytes)).fold(0.0, f64::max);
    let stopped = stopped.packets.min(stopped.bytes);
    assert!(parse(text).rules().len() <= 10, "{case}:\n{text}");
    assert!(stopped >= 0.95 && harm < 0.005, "{case}: stops {stopped}, harms {harm}:\n{text}");
    (stopped, harm)
}

pub(crate) fn capture(packets: &[Headers], pps: u32) -> Capture {
    let mut capture = Capture::default();
    (0..).zip(packets).for_each(|(n, headers)| capture.add(Duration::from_secs(n) / pps, headers));
    capture
}

pub(crate) fn report(capture: &Capture, baseline: Option<&Capture>) -> Report {
    analyze("test.pcap", capture, baseline, &AllowList::default(), Caution::default())
}

pub(crate) fn shuffled(parts: &[&[Headers]]) -> Vec<Headers> {
    let mut all = parts.concat();
    fastrand::Rng::with_seed(7).shuffle(&mut all);
    all
}
