use std::collections::BTreeMap;
use std::time::Duration;

use weir_wire::Time;

use super::*;

const VICTIM: [(Kind, &str); 3] =
    [(Kind::Flowspec, "192.0.2.7"), (Kind::Scrubber, "192.0.2.0/24"), (Kind::Blackhole, "192.0.2.7")];

/// Each step comes after 2 s, holds for 3 s, and can be in force twice.
struct Gate {
    book: Book,
    terms: BTreeMap<Kind, Terms>,
    second: u64,
    waited_since: Time,
    obstacles: Vec<String>,
}

fn claims(all: &[(Kind, &str)]) -> Vec<Claim> {
    all.iter()
        .map(|&(kind, prefix)| Claim { key: (kind, prefix.parse().unwrap()), tenant: "shop".into() })
        .collect()
}

fn at(second: u64) -> Time {
    Time(0) + Duration::from_secs(second)
}

impl Gate {
    fn new() -> Self {
        let terms = Terms { after: Duration::from_secs(2), hold: Duration::from_secs(3), max: 2 };
        let terms = Kind::ALL.map(|kind| (kind, terms)).into();
        Self { book: Book::default(), terms, second: 0, waited_since: at(0), obstacles: Vec::new() }
    }

    /// One character a second: `#` is under attack, and `.` calm. The result has the number of measures in force.
    fn play(&mut self, seconds: &str, ladders: &[&[(Kind, &str)]]) -> String {
        let ladders: Vec<_> = ladders.iter().map(|ladder| claims(ladder)).collect();
        let step = |state| {
            let (now, book, terms) = (at(self.second), &mut self.book, &self.terms);
            let mut climber =
                Climber { book, terms, now, now_ms: 0, begun: Vec::new(), obstacles: Vec::new() };
            match state {
                '#' if ladders[0][0].key.0 == Kind::Divert => climber.divert(&ladders[0]),
                '#' => drop(climber.escalate(&ladders, self.waited_since)),
                _ => self.waited_since = at(self.second + 1),
            }
            if !climber.begun.is_empty() {
                self.waited_since = now;
            }
            self.obstacles = climber.obstacles;
            self.book.expire(now, |kind| terms[&kind].hold);
            self.second += 1;
            self.book.all().count().to_string()
        };
        seconds.chars().map(step).collect()
    }

    fn in_force(&self) -> Vec<String> {
        self.book.all().map(|((kind, prefix), _)| format!("{} {prefix}", kind.name())).collect()
    }
}

#[test]
fn steps_come_one_by_one_and_go_in_reverse_order() {
    let mut gate = Gate::new();
    assert_eq!(gate.play("#######...", &[&VICTIM]), "0011223332");
    assert_eq!(gate.in_force(), ["flowspec 192.0.2.7/32", "scrubber 192.0.2.0/24"]);
    assert_eq!(gate.play(".......", &[&VICTIM]), "2211100");
}

#[test]
fn a_step_that_clears_the_uplink_is_the_last() {
    assert_eq!(Gate::new().play("###.....", &[&VICTIM]), "00111000");
}

#[test]
fn an_attack_that_outlasts_its_blackhole_gets_that_again_for_twice_as_long() {
    let mut gate = Gate::new();
    gate.play("#######...", &[&VICTIM]);
    gate.terms.get_mut(&Kind::Blackhole).unwrap().after = Duration::from_secs(1);
    assert_eq!(gate.play("##.......", &[&VICTIM]), "233333322");
}

#[test]
fn the_next_victim_has_its_turn_until_the_cap_is_reached() {
    let (mut gate, ladders) =
        (Gate::new(), ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(|it| [(Kind::Blackhole, it)]));
    assert_eq!(gate.play("########", &ladders.each_ref().map(|it| &it[..])), "00112222");
    assert_eq!(
        gate.obstacles,
        ["no blackhole for 192.0.2.3/32: `max` for this step is 2, and so many are in force"]
    );
}

#[test]
fn what_someone_has_ended_stays_away_for_a_while() {
    let (mut gate, victim) = (Gate::new(), [(Kind::Divert, "192.0.2.7")]);
    assert_eq!(gate.play("##", &[&victim]), "11");
    gate.book.end(&claims(&victim)[0].key, at(4)).unwrap();
    assert_eq!(gate.play("#####...", &[&victim]), "00011110");
}

#[test]
fn a_wider_diversion_serves_its_hosts_and_each_tenant_has_its_own_cap() {
    let mut gate = Gate::new();
    let all = ["192.0.2.0/24", "192.0.2.7", "198.51.100.1", "198.51.100.2"].map(|it| (Kind::Divert, it));
    gate.play("#", &[&all]);
    assert_eq!(gate.in_force(), ["divert 192.0.2.0/24", "divert 198.51.100.1/32"]);
    assert_eq!(gate.obstacles.len(), 1);
    assert!(gate.book.check_room(Kind::Divert, "other", &gate.terms[&Kind::Divert]).is_ok());
}

#[test]
fn an_uplink_stays_full_through_a_short_lull_and_a_counter_that_is_reset_is_no_load() {
    let (mut gauge, mut bytes) = (Gauge::new(Duration::from_secs(1)), 1 << 40);
    let step = |(second, state)| {
        bytes = match state {
            '#' => bytes + 1000,
            '0' => 0,
            _ => bytes,
        };
        gauge.count(at(second), (state != '?').then_some(bytes), 8000);
        gauge
            .full_since()
            .map_or('.', |since| char::from_digit((since.0 / 1_000_000_000) as u32, 36).unwrap())
    };
    assert_eq!((0..).zip("###..#0#?#.....##".chars()).map(step).collect::<String>(), ".11..1.1.......ff");
}

#[test]
fn a_new_victim_gets_the_whole_wait_on_an_uplink_that_has_long_been_full() {
    let mut gate = Gate::new();
    gate.second = 1000;
    assert_eq!(gate.play("###", &[&VICTIM[2..]]), "001");
}
