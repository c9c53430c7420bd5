//! The top level of a scenario file, and what its tables share.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use weir_text::document::{self, Fault, Number, Text};
use weir_text::{Diagnostic, quote, units};

use super::{PEACE, Scenario, attack, defence, figure, topology, workload};

pub(super) type Checked<T> = Result<T, Fault>;

const MAX_TABLES: usize = 64;
const MAX_NAME_BYTES: usize = 40;
const MAX_RUNS: usize = 2000;
/// Bounds the records of all runs together: each has a row for each second and grantor.
const MAX_ROWS: u64 = 2_000_000;
const MAX_PACKETS_IN_A_RUN: f64 = 1e9;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Number>,
    duration: Option<Text>,
    onset: Option<Text>,
    warm_up: Option<Text>,
    #[serde(default)]
    topology: Vec<topology::Written>,
    #[serde(default)]
    workload: Vec<workload::Written>,
    #[serde(default)]
    attack: Vec<attack::Written>,
    #[serde(default, alias = "defense")]
    defence: Vec<defence::Written>,
    #[serde(default)]
    figure: Vec<figure::Written>,
}

/// The names that are taken in one list.
#[derive(Default)]
pub(super) struct Names(Vec<String>);

impl Scenario {
    pub const MAX_BYTES: usize = 1 << 20;

    /// `file` names the bytes in errors.
    pub fn parse(file: &str, bytes: Vec<u8>) -> Result<Self, Diagnostic> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(Diagnostic::of_file(file, "a scenario may have at most 1 MiB"));
        }
        let text = weir_text::decode(bytes);
        document::parse(&text).and_then(File::check).map_err(|Fault { at, cause }| match at {
            Some(at) => {
                let breaks = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
                Diagnostic::at(file, breaks as u32 + 1, cause)
            }
            None => Diagnostic::of_file(file, cause),
        })
    }

    fn check_size(&self) -> Checked<()> {
        let attacks: usize = self.workloads.iter().map(|workload| workload.attacks.len() + 1).sum();
        let count = attacks * self.defences.iter().map(|defence| defence.topologies.len()).sum::<usize>();
        if count > MAX_RUNS {
            return Err(whole(format!("this makes {count} runs, and the most is {MAX_RUNS}")));
        }
        let mut rows = 0;
        for run in self.runs() {
            let load: f64 = run.attack.iter().flat_map(|attack| &attack.groups).map(|group| group.load).sum();
            let rate_bps: f64 = run.topology.sites().map(|(_, link)| link.rate_bps as f64).sum();
            let packets = run.workload.duration.div_duration_f64(crate::gap(rate_bps * (1.0 + load)));
            if packets > MAX_PACKETS_IN_A_RUN {
                return Err(whole(format!("the run {run} could take over 10^9 packets: shorten or slow it")));
            }
            rows += run.workload.duration.as_secs() * run.topology.sites().count() as u64;
        }
        if rows > MAX_ROWS {
            return Err(whole(format!(
                "the runs last {rows} s over all grantors, and the most is {MAX_ROWS}"
            )));
        }
        Ok(())
    }
}

impl File {
    fn check(self) -> Checked<Scenario> {
        or(&self.version, 1, |version| document::number::<u8>(version, 1..=1))?;
        let onset = or(&self.onset, Duration::from_secs(5), |text| whole_seconds(text, "0s"))?;
        let warm_up = or(&self.warm_up, Duration::from_secs(10), |text| whole_seconds(text, "0s"))?;
        let unmeasured = onset + warm_up;
        let duration =
            or(&self.duration, unmeasured + Duration::from_secs(50), |text| length(text, unmeasured))?;

        let topologies = list("topology", &self.topology, 1, topology::Written::check)?;
        let attacks = list("attack", &self.attack, 0, |attack, names| attack.check(names, onset))?;
        let workloads = list("workload", &self.workload, 1, |workload, names| {
            workload.check(names, (duration, unmeasured), &attacks, &topologies)
        })?;
        let defences = list("defence", &self.defence, 1, |defence, names| defence.check(names, &topologies))?;
        let figures =
            list("figure", &self.figure, 0, |figure, names| figure.check(names, &workloads, &attacks))?;
        let scenario = Scenario { onset, warm_up, topologies, workloads, attacks, defences, figures };
        scenario.check_size()?;
        Ok(scenario)
    }
}

impl Names {
    /// Names become parts of file names and patterns, so they are plain, and in lower case.
    pub(super) fn take(&mut self, text: &Text) -> Checked<String> {
        let name = text.get_ref().trim().to_ascii_lowercase();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let cause = if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            format!("is not a name of up to {MAX_NAME_BYTES} letters, digits, - and _")
        } else if name == PEACE {
            "is kept for the runs without an attack".into()
        } else if self.0.contains(&name) {
            "is the name of an earlier one".into()
        } else {
            self.0.push(name.clone());
            return Ok(name);
        };
        Err(Fault::at(text, format!("{} {cause}", quote(text.get_ref()))))
    }
}

/// The index of the one that a text names.
pub(super) fn find<'a>(text: &Text, what: &str, names: impl Iterator<Item = &'a String>) -> Checked<usize> {
    let names: Vec<_> = names.map(String::as_str).collect();
    names.iter().position(|name| name.eq_ignore_ascii_case(text.get_ref().trim())).ok_or_else(|| {
        let known = if names.is_empty() { "there is none".into() } else { names.join(", ") };
        Fault::at(text, format!("{} is not the name of {what}: {known}", quote(text.get_ref())))
    })
}

/// The indices of those that a list names, each once. Without a list, all.
pub(super) fn choose<'a>(
    list: &Option<Vec<Text>>,
    what: &str,
    names: impl Iterator<Item = &'a String> + Clone,
) -> Checked<Vec<usize>> {
    let Some(list) = list else { return Ok((0..names.count()).collect()) };
    let chosen: Checked<BTreeSet<_>> = list.iter().map(|text| find(text, what, names.clone())).collect();
    Ok(chosen?.into_iter().collect())
}

/// Reads a value that may be left out.
pub(super) fn or<V, T>(value: &Option<V>, default: T, read: impl FnOnce(&V) -> Checked<T>) -> Checked<T> {
    value.as_ref().map_or(Ok(default), read)
}

/// Reads a time that may be left out. The default and the bounds are written as a user would write them.
pub(super) fn time(text: &Option<Text>, [default, least, most]: [&str; 3]) -> Checked<Duration> {
    let default = Spanned::new(0..0, default.into());
    document::quantity(text.as_ref().unwrap_or(&default), units::duration, least, most)
}

pub(super) fn percent(text: &Option<Text>, default: f64, least: &str, most: &str) -> Checked<f64> {
    or(text, default, |text| document::quantity(text, units::percent, least, most))
}

/// A run's length, which must leave something to measure.
pub(super) fn length(text: &Text, unmeasured: Duration) -> Checked<Duration> {
    Some(whole_seconds(text, "1s")?).filter(|&length| length > unmeasured).ok_or_else(|| {
        let seconds = unmeasured.as_secs();
        Fault::at(text, format!("this leaves nothing to measure: onset and warm_up take {seconds}s"))
    })
}

/// Refuses a key that would have no effect. Each comes with whether it is given, and the choices that use it.
pub(super) fn refuse_idle_keys<T: PartialEq>(
    (text, choice): (&Text, T),
    keys: &[(&str, bool, &[T])],
) -> Checked<()> {
    match keys.iter().find(|(_, is_given, users)| *is_given && !users.contains(&choice)) {
        Some((key, ..)) => Err(Fault::at(text, format!("{} takes no `{key}`", quote(text.get_ref())))),
        None => Ok(()),
    }
}

fn whole_seconds(text: &Text, least: &str) -> Checked<Duration> {
    Some(document::quantity(text, units::duration, least, "1h")?)
        .filter(|time| time.subsec_nanos() == 0)
        .ok_or_else(|| Fault::at(text, format!("{} is not a whole number of seconds", quote(text.get_ref()))))
}

fn list<W, T>(
    key: &str,
    written: &[W],
    least: usize,
    check: impl Fn(&W, &mut Names) -> Checked<T>,
) -> Checked<Vec<T>> {
    if !(least..=MAX_TABLES).contains(&written.len()) {
        let count = written.len();
        return Err(whole(format!(
            "a scenario has from {least} to {MAX_TABLES} [[{key}]] tables, not {count}"
        )));
    }
    let mut names = Names::default();
    written.iter().map(|one| check(one, &mut names)).collect()
}

fn whole(cause: String) -> Fault {
    Fault { at: None, cause }
}
