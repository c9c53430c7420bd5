//! The rules and packets that every side gets.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use weir_filter::{Match, classbench};
use weir_wire::Headers;

const SEED: u64 = 1;
const GENERATED_RULES: [usize; 2] = [3000, 150_000];
const GENERATED_PACKETS: usize = 1 << 18;

pub enum Set {
    /// The file of rules. Its trace has the same name with `_trace` after it.
    ClassBench(PathBuf),
    /// That many of the gate benchmark's rules.
    Generated(usize),
}

pub struct Work {
    pub rules: Vec<Match>,
    pub packets: Vec<Headers>,
}

/// The sets in the public data's folder, if there is one, and the generated ones.
pub fn sets(data: Option<&Path>) -> Result<Vec<Set>> {
    let mut files = Vec::new();
    if let Some(folder) = data.map(|data| data.join("classbench")) {
        let entries = folder.read_dir().with_context(|| folder.display().to_string())?;
        files = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        files.retain(|file| trace_of(file).is_file());
        ensure!(!files.is_empty(), "{}: no set has a trace", folder.display());
        files.sort();
    }
    Ok(files.into_iter().map(Set::ClassBench).chain(GENERATED_RULES.map(Set::Generated)).collect())
}

/// Of the rule that each packet matched, in their order.
pub fn checksum(rules: &[Option<u32>]) -> u64 {
    let numbers = rules.iter().map(|rule| rule.map_or(0, |rule| u64::from(rule) + 1));
    numbers.fold(0, |sum, number| sum.wrapping_mul(0x100_0000_01b3).wrapping_add(number))
}

impl Set {
    pub fn name(&self) -> String {
        match self {
            Self::ClassBench(file) => file.file_name().unwrap_or_default().display().to_string(),
            Self::Generated(rules) => format!("gate_{}k", rules / 1000),
        }
    }

    pub fn load(&self) -> Result<Work> {
        match self {
            Self::ClassBench(file) => {
                let work = Work {
                    rules: read(file, classbench::rules)?,
                    packets: read(&trace_of(file), classbench::trace)?,
                };
                ensure!(!work.packets.is_empty(), "{}: its trace has no packet", file.display());
                Ok(work)
            }
            Self::Generated(rules) => Work::generate(*rules, GENERATED_PACKETS),
        }
    }
}

impl Work {
    /// Each packet is drawn from a rule picked at random, so there are no runs of like packets as in a trace.
    pub fn generate(rules: usize, packets: usize) -> Result<Self> {
        let (workload, rules) = weir_bench::generate(rules)?;
        let mut rng = fastrand::Rng::with_seed(SEED);
        Ok(Self {
            rules: rules.rules().iter().map(|rule| rule.matches.clone()).collect(),
            packets: (0..packets).map(|_| workload.sample(&mut rng)).collect(),
        })
    }
}

fn trace_of(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push("_trace");
    name.into()
}

fn read<T>(file: &Path, parse: fn(&str, &str) -> Result<T, weir_text::Diagnostic>) -> Result<T> {
    let name = file.display().to_string();
    let text = weir_text::decode(std::fs::read(file).context(name.clone())?);
    Ok(parse(&name, &text)?)
}
