//! Streams in random pieces and orders, against a plain search of what a receiver would have.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_inspect::{Mode, Reason, Verdict};

use crate::net::{CLIENT, Net, rule};

const PATTERN: &[u8] = b"abcab";
/// Three ways to ask for the pattern.
const OPTIONS: [&str; 3] = [
    r#"content:"abcab";"#,
    r#"content:"ab"; content:"c"; within:1; content:"ab"; within:2;"#,
    r#"content:"abc"; pcre:"/^ab/R";"#,
];

fn text() -> impl Strategy<Value = Vec<u8>> {
    vec(prop::sample::select(&["ab", "ab", "c", "ca", "b", "."][..]), 4..30)
        .prop_map(|words| words.concat().into())
}

/// Starts and lengths that cover the longest text, and overlap.
fn segments() -> impl Strategy<Value = Vec<(usize, usize)>> {
    let pieces = (1..6_usize, vec((0..60_usize, 1..12_usize), 0..20));
    let covered =
        pieces.prop_map(|(size, extra)| (0..60).step_by(size).map(|at| (at, size)).chain(extra).collect());
    covered.prop_shuffle()
}

#[derive(Default)]
struct Receiver(Vec<Option<u8>>);

impl Receiver {
    fn take(&mut self, at: usize, bytes: &[u8], last_wins: bool) {
        self.0.resize(64, None);
        for (slot, &byte) in
            self.0[at..].iter_mut().zip(bytes).filter(|(slot, _)| last_wins || slot.is_none())
        {
            *slot = Some(byte);
        }
    }

    fn matches(&self) -> usize {
        self.0.windows(PATTERN.len()).filter(|bytes| bytes.iter().flatten().eq(PATTERN)).count()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_first_alert_is_on_the_segment_that_completes_the_pattern(
        text in text(), segments in segments(), options in prop::sample::select(&OPTIONS[..]), handshake: bool,
    ) {
        let (mut net, mut receiver) = (Net::new(&rule(options), Mode::Detect), Receiver::default());
        if handshake {
            net.handshake();
        }
        for (at, len) in segments.into_iter().filter(|&(at, _)| at < text.len()) {
            let bytes = &text[at..text.len().min(at + len)];
            net.send_at(CLIENT, at as i32, bytes);
            receiver.take(at, bytes, false);
            prop_assert_eq!(net.alerts.is_empty(), receiver.matches() == 0);
            prop_assert!(net.alerts.len() <= receiver.matches());
        }
    }

    #[test]
    fn no_receiver_gets_the_pattern_whichever_overlap_it_prefers(
        texts in [text(), text()], segments in segments(), choices: u128,
        options in prop::sample::select(&OPTIONS[..]), last_wins: bool,
    ) {
        let (mut net, mut receiver) = (Net::open(&rule(options), Mode::Prevent), Receiver::default());
        for (index, (at, len)) in segments.into_iter().enumerate() {
            let text = &texts[usize::from(choices >> index & 7 == 0)];
            let Some(bytes) = text.get(at..text.len().min(at + len)) else { continue };
            match net.send_at(CLIENT, at as i32, bytes) {
                Verdict::Pass => receiver.take(at, bytes, last_wins),
                Verdict::Drop(Reason::Rule) => {
                    receiver.take(at, bytes, last_wins);
                    prop_assert!(receiver.matches() > 0);
                    break;
                }
                Verdict::Drop(reason) => prop_assert_eq!(reason, Reason::Overlap),
            }
            prop_assert_eq!(receiver.matches(), 0);
        }
    }
}
