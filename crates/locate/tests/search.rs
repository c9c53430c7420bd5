//! The search against simulated paths, on a simulated clock.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use weir_audit::Side;
use weir_contract::{Finding, Outcome};
use weir_locate::{Asn, Conclusion, Event, Pace, Path, Reading, Step, Trial, Verdict, World, search};

const HOST: u32 = 100;
const ROUND: Duration = Duration::from_secs(10);
const START: u64 = 180_000_000;
const PACE: Pace =
    Pace { round: ROUND, settle: Duration::from_secs(60), agreeing: 3, silence: Duration::from_secs(23) };
/// Each of the first path's ASes has a way around it alone.
const DETOURS: &[&[u32]] = &[&[1, 2, 3], &[11, 2, 3], &[1, 12, 3], &[1, 2, 13]];

/// The share that an AS drops at a second since the start.
type Loss = Box<dyn Fn(u32, u64) -> f64>;

struct Internet {
    /// From the host to the tenant, the most preferred first.
    paths: Vec<Vec<u32>>,
    loss: Loss,
    /// The host follows an announcement after so many seconds.
    convergence: u64,
    /// In rounds, from the end of one to its finding.
    lag: usize,
    reports_share_the_path: bool,
    /// Changes the findings, given the AS that is avoided.
    audit: fn(&mut Finding, Option<u32>),
    stop_at: u64,

    second: u64,
    announced: Vec<(u64, Option<u32>)>,
    dropped: f64,
    due: VecDeque<Finding>,
    dark_seconds: u64,
}

impl Internet {
    fn new(paths: &[&[u32]], loss: impl Fn(u32, u64) -> f64 + 'static) -> Self {
        Self {
            paths: paths.iter().map(|path| path.to_vec()).collect(),
            loss: Box::new(loss),
            convergence: 60,
            lag: 1,
            reports_share_the_path: true,
            audit: |_, _| {},
            stop_at: u64::MAX,
            second: 0,
            announced: Vec::new(),
            dropped: 0.0,
            due: VecDeque::new(),
            dark_seconds: 0,
        }
    }

    fn with_culprit(paths: &[&[u32]], culprit: u32) -> Self {
        Self::new(paths, move |asn, _| if asn == culprit { 0.2 } else { 0.0 })
    }

    fn search(&mut self) -> Conclusion {
        let between: Vec<_> = self.paths[0].iter().copied().map(Asn).collect();
        search(self, &Path::new(Asn(HOST), &between, Asn(200)).unwrap(), PACE).unwrap()
    }

    fn avoided(&self) -> Option<u32> {
        self.announced.iter().rfind(|(since, _)| since + self.convergence <= self.second)?.1
    }

    fn finding(&mut self) -> Finding {
        let (round, dropped) =
            (START + self.second / 10 - 1, std::mem::take(&mut self.dropped).round() as u64);
        let mut finding = Finding {
            outcome: if dropped >= 30 { Outcome::Alarm } else { Outcome::Clean },
            sent: 10_000,
            seen: 10_000 - dropped,
            dropped,
            smallest_visible_loss: 30,
            ..Finding::unaudited("shop", Side::Tenant, round, "")
        };
        (self.audit)(&mut finding, self.avoided());
        finding
    }
}

impl World for Internet {
    fn now(&self) -> Duration {
        Duration::from_secs(START * 10 + self.second)
    }

    fn begin(&mut self, step: Step, _: Duration) -> Result<()> {
        self.announced.push((self.second, if let Step::Avoid(Asn(asn)) = step { Some(asn) } else { None }));
        Ok(())
    }

    fn wait(&mut self) -> Result<Event> {
        let path = self.paths.iter().find(|path| self.avoided().is_none_or(|asn| !path.contains(&asn)));
        let passed = |path: &Vec<u32>| -> f64 {
            path.iter().chain([&HOST]).map(|&asn| 1.0 - (self.loss)(asn, self.second)).product()
        };
        let is_dark = path.is_none();
        self.dropped += 1000.0 * (1.0 - path.map_or(0.0, passed));
        self.dark_seconds += u64::from(is_dark && self.announced.last().unwrap().1.is_some());
        self.second += 1;
        if self.second >= self.stop_at {
            return Ok(Event::Stop);
        }
        if !self.second.is_multiple_of(10) {
            return Ok(Event::Nothing);
        }
        let finding = self.finding();
        self.due.push_back(finding);
        let due = (self.due.len() > self.lag).then(|| self.due.pop_front()).flatten();
        let due = due.filter(|_| !(is_dark && self.reports_share_the_path));
        Ok(due.map_or(Event::Nothing, |finding| Event::Finding(finding.into())))
    }

    fn end(&mut self, _: &Trial) -> Result<()> {
        Ok(())
    }
}

fn numbers(all: &[Asn]) -> Vec<u32> {
    all.iter().map(|asn| asn.0).collect()
}

#[track_caller]
fn assert_concludes(internet: &mut Internet, verdict: Verdict, suspects: &[u32]) -> Conclusion {
    let found = internet.search();
    assert_eq!((found.verdict, &*numbers(&found.suspects)), (verdict, suspects), "{found:#?}");
    assert_eq!(found.remedy.is_some(), verdict == Verdict::Transit);
    found
}

#[test]
fn each_culprit_is_named_however_late_routes_and_findings_follow() {
    for (convergence, lag) in [(0, 0), (60, 0), (60, 2)] {
        for (culprit, verdict) in
            [(1, Verdict::Transit), (2, Verdict::Transit), (3, Verdict::Transit), (HOST, Verdict::Host)]
        {
            let mut internet = Internet { convergence, lag, ..Internet::with_culprit(DETOURS, culprit) };
            // The audit has been running for a while.
            internet.announced.push((0, None));
            (0..25).for_each(|_| drop(internet.wait()));
            assert_concludes(&mut internet, verdict, &[culprit]);
        }
    }
}

#[test]
fn without_steady_loss_nothing_is_announced() {
    let flickering = |_, second: u64| if second % 40 < 20 { 0.1 } else { 0.0 };
    for (mut internet, verdict) in [
        (Internet::with_culprit(DETOURS, 99), Verdict::NoLoss),
        (Internet::new(DETOURS, flickering), Verdict::Inconclusive),
        (Internet::new(DETOURS, |_, _| 1.0), Verdict::Inconclusive),
    ] {
        assert_concludes(&mut internet, verdict, &[]);
        assert_eq!(internet.announced, [(0, None)]);
    }
}

#[test]
fn ases_that_leave_the_path_together_are_named_together() {
    let paths: &[&[u32]] = &[&[1, 2, 3], &[11, 3], &[1, 2, 13]];
    assert_concludes(&mut Internet::with_culprit(paths, 2), Verdict::Transit, &[1, 2]);
    // Avoiding 2 takes 1 off the path, but avoiding 1 leaves 2 on it.
    let paths: &[&[u32]] = &[&[1, 2], &[11, 2], &[12]];
    assert_concludes(&mut Internet::with_culprit(paths, 2), Verdict::Transit, &[2]);
}

#[test]
fn an_as_with_no_way_around_is_named_and_traffic_is_soon_let_back() {
    for (reports_share_the_path, most_dark_seconds) in [(true, 24), (false, 44)] {
        let internet =
            |culprit| Internet { reports_share_the_path, ..Internet::with_culprit(&DETOURS[..3], culprit) };
        for (culprit, verdict, suspects) in [
            (3, Verdict::Inconclusive, &[][..]),
            (HOST, Verdict::Inconclusive, &[]),
            (1, Verdict::Transit, &[1]),
        ] {
            let mut internet = internet(culprit);
            let found = assert_concludes(&mut internet, verdict, suspects);
            assert!(found.unavoidable == [Asn(3)] && found.detail.contains("AS3"), "{found:#?}");
            assert!((1..=most_dark_seconds).contains(&internet.dark_seconds), "{}", internet.dark_seconds);
        }
    }
}

#[test]
fn loss_that_stops_by_itself_convicts_no_innocent_as() {
    for end in (0..900).step_by(7) {
        let loss = move |asn, second| if asn == HOST && second < end { 0.2 } else { 0.0 };
        let found = Internet::new(DETOURS, loss).search();
        assert!(found.suspects.iter().all(|&asn| asn == Asn(HOST)), "{end}: {found:#?}");
    }
}

#[test]
fn loss_that_pauses_for_one_trial_convicts_nobody() {
    let loss = |asn, second| if asn == HOST && !(60..170).contains(&second) { 0.2 } else { 0.0 };
    let found = assert_concludes(&mut Internet::new(DETOURS, loss), Verdict::Inconclusive, &[]);
    assert!(found.detail.contains("AS1 ended the loss once"), "{found:#?}");
}

#[test]
fn rounds_that_prove_nothing_neither_clear_nor_convict() {
    let audits: [fn(&mut Finding, Option<u32>); 3] = [
        |finding, avoided| {
            if avoided == Some(1) {
                (finding.outcome, finding.sent, finding.seen, finding.dropped) =
                    (Outcome::Clean, 100, 100, 0);
            }
        },
        |finding, avoided| {
            if avoided == Some(1) {
                (finding.seen, finding.dropped) = (9_900, 100);
            }
        },
        |finding, avoided| {
            if avoided == Some(1) && finding.round % 2 == 0 {
                (finding.outcome, finding.seen, finding.dropped) = (Outcome::Clean, 10_000, 0);
            }
        },
    ];
    for audit in audits {
        let internet = |culprit| Internet { audit, ..Internet::with_culprit(DETOURS, culprit) };
        assert_eq!(assert_concludes(&mut internet(HOST), Verdict::Inconclusive, &[]).unclear, [Asn(1)]);
    }
    let mut internet = Internet { audit: audits[0], ..Internet::with_culprit(DETOURS, 2) };
    assert_concludes(&mut internet, Verdict::Transit, &[1, 2]);
}

#[test]
fn unjudged_rounds_and_injection_do_not_sway_it() {
    let audit = |finding: &mut Finding, _| match finding.round % 4 {
        0 => (finding.outcome, finding.dropped) = (Outcome::Unaudited, 0),
        2 => (finding.outcome, finding.dropped) = (Outcome::Interrupted, 0),
        _ => (finding.outcome, finding.injected) = (Outcome::Alarm, 5_000),
    };
    for (culprit, verdict) in [(2, Verdict::Transit), (HOST, Verdict::Host)] {
        let mut internet = Internet { audit, ..Internet::with_culprit(DETOURS, culprit) };
        assert_concludes(&mut internet, verdict, &[culprit]);
    }
}

#[test]
fn an_audit_that_dies_ends_the_search_and_makes_no_as_unavoidable() {
    let audit = |finding: &mut Finding, _| {
        if finding.round > START + 8 {
            finding.outcome = Outcome::Interrupted;
        }
    };
    let mut internet = Internet { audit, ..Internet::with_culprit(DETOURS, 2) };
    let found = assert_concludes(&mut internet, Verdict::Inconclusive, &[]);
    let readings: Vec<_> = found.trials.iter().map(|trial| trial.reading).collect();
    assert_eq!(readings, [Reading::Lossy, Reading::CutOff, Reading::Unclear]);
    assert_eq!((found.unavoidable, found.unclear), (vec![], vec![Asn(1)]));
}

#[test]
fn rounds_by_a_clock_that_is_far_ahead_are_not_taken_for_later_ones() {
    let mut internet =
        Internet { audit: |finding, _| finding.round += 9, ..Internet::with_culprit(DETOURS, 2) };
    assert_concludes(&mut internet, Verdict::Inconclusive, &[]);
}

#[test]
fn a_stopped_search_names_nobody() {
    let mut internet = Internet { stop_at: 400, ..Internet::with_culprit(DETOURS, 1) };
    assert_eq!(assert_concludes(&mut internet, Verdict::Stopped, &[]).trials[1].reading, Reading::Clean);
}

#[test]
fn on_random_paths_the_suspects_are_just_those_whose_avoidance_sheds_the_culprit() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..500 {
        let mut paths = vec![vec![1, 2, 3, 4, 5]];
        paths.extend((0..random.u32(1..6)).map(|_| (1..=5).filter(|_| random.u8(..3) > 0).collect()));
        let culprit = random.u32(1..=5);
        let around = |asn: u32| paths.iter().find(|path| !path.contains(&asn));
        let sheds = |asn: &u32| around(*asn).is_some_and(|path| !path.contains(&culprit));
        let (verdict, suspects) = match around(culprit) {
            Some(_) => (Verdict::Transit, (1..=5).filter(sheds).collect()),
            None => (Verdict::Inconclusive, Vec::new()),
        };
        let (convergence, lag) = (random.u64(..=60), random.usize(..=1));
        let mut internet =
            Internet { paths: paths.clone(), convergence, lag, ..Internet::with_culprit(&[], culprit) };
        let found = assert_concludes(&mut internet, verdict, &suspects);
        assert!(found.suspects.iter().chain(&found.unavoidable).any(|&asn| asn == Asn(culprit)));
    }
}
