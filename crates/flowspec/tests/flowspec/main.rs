mod bird;
mod export;
mod gate;
mod import;
mod model;
mod random;
mod rig;

use weir_filter::{Filter, Outcome, Rules, Verdict};
use weir_flowspec::export::{Export, Limits, from_rules};
use weir_wire::{Headers, Prefix};

const OWN: [&str; 2] = ["203.0.113.0/24", "2001:db8:1::/48"];

fn own() -> Vec<Prefix> {
    OWN.iter().map(|prefix| prefix.parse().unwrap()).collect()
}

fn rules(text: &str) -> Rules {
    Rules::parse("rules", text, &mut |_| Err("no lists".into()))
        .unwrap_or_else(|fault| panic!("{fault}\n{text}"))
}

fn exported(text: &str) -> Export {
    from_rules("rules", &rules(text), &own(), Limits::DEFAULT).unwrap()
}

/// What Weir's filter does with each packet: `None` to allow it, or else its rate in bits or packets.
fn filtered(text: &str, packets: &[Headers]) -> Vec<Option<u64>> {
    use weir_filter::LimitRate::{BitsPerSecond, PacketsPerSecond};
    let filter = Filter::new(&rules(text), [7; 16]);
    let mut verdicts = vec![Verdict::default(); packets.len()];
    filter.judge(packets, &mut verdicts);
    let rate = |verdict: Verdict| match verdict.outcome {
        Outcome::Allow => None,
        Outcome::Drop => Some(0),
        Outcome::Limit(index) => {
            let (BitsPerSecond(rate) | PacketsPerSecond(rate)) =
                filter.limits().nth(index as usize).unwrap().rate;
            Some(rate)
        }
    };
    verdicts.into_iter().map(rate).collect()
}
