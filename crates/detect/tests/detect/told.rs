//! Draws that come from no watcher.

use weir_detect::{Drawn, Judge, MAX_TOLD, Settings};
use weir_wire::{Address, Headers, Time};

const TICK: Time = Time(100_000_000);

fn judge() -> Judge {
    let mut judge = Judge::new(Time(0), &mut || 1);
    judge.configure(vec![Some(Settings::new(vec!["192.0.2.0/24".parse().unwrap()], 100_000_000))]);
    judge
}

fn drawn(weight: f32, samples: f32) -> Drawn {
    let headers =
        Headers { dst: Address::v4(0xc000_0207).bits, proto: 17, length: 1_000, ..Headers::default() };
    let mut drawn = Drawn::new(TICK, headers, weight);
    drawn.samples = samples;
    drawn
}

#[test]
fn a_draw_is_an_alarm_only_if_it_rests_on_enough_samples() {
    for (samples, incidents) in [(1.0, 0), (15.0, 0), (17.0, 1), (1e6, 1), (0.0, 0), (f32::NAN, 0)] {
        let mut judge = judge();
        judge.tell(0, drawn(1e6, samples));
        judge.tell(9, drawn(1e6, 1e6));
        assert_eq!(judge.tick(TICK).len(), incidents, "{samples}");
    }
}

#[test]
fn draws_beyond_the_limit_are_lost_and_counted() {
    let mut judge = judge();
    (0..MAX_TOLD + 3).for_each(|_| judge.tell(0, drawn(1.0, 1.0)));
    assert_eq!(judge.usage().lost_draws, 3);
}
