//! Seeded damage to each parser's seeds, and the inputs that once showed a fault.

use std::path::Path;
use std::{env, fs, panic};

use fastrand::Rng;
use weir_fuzz::{Parser, Target};

/// Numbers at which arithmetic breaks, as text.
const EXTREMES: [&str; 12] = [
    "0",
    "-1",
    "255",
    "65535",
    "65536",
    "2147483647",
    "-2147483648",
    "4294967295",
    "9223372036854775807",
    "18446744073709551615",
    "1e308",
    "0.0000000001",
];

macro_rules! targets {
    ($($name:ident: $cases:literal),*) => {
        $(#[test]
        fn $name() {
            exercise(&weir_fuzz::$name::TARGET, $cases);
        })*

        #[test]
        fn the_fuzzer_has_the_same_targets_and_no_kept_input_lacks_one() {
            let names = [$(stringify!($name)),*];
            assert_eq!(names_in("../../fuzz/targets"), names.map(|name| format!("{name}.rs")));
            assert!(names_in("kept").iter().all(|folder| names.contains(&folder.as_str())));
        }
    };
}

// With the number of cases for each of the target's parsers.
targets!(
    answers: 200, boundaries: 100, captures: 500, daemon: 60, evidence: 100, files: 200, frames: 3000, gate: 300,
    messages: 200, programs: 100, rules: 500, signed: 100, snort: 500, state: 50, streams: 500, tls: 1000, tunnel: 200
);

fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn exercise(target: &Target, cases: u64) {
    let kept = format!("kept/{}", target.name);
    for name in names_in(&kept) {
        eprintln!("{kept}/{name}");
        assert!(target.run(&fs::read(format!("{kept}/{name}")).unwrap()).is_some(), "it names no parser");
    }
    let cases = cases * env::var("WEIR_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let faults = Vec::from_iter(target.parsers.iter().filter_map(|parser| damage_seeds(parser, cases).err()));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Some of the damage must be accepted, or it tests only the first refusal.
fn damage_seeds(parser: &Parser, cases: u64) -> Result<(), String> {
    let check = |case: String, bytes: &[u8]| {
        panic::catch_unwind(|| (parser.check)(bytes)).map_err(|_| {
            let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{case}", parser.name));
            fs::write(&file, parser.input(bytes)).unwrap();
            format!("a promise is broken on {}", file.display())
        })
    };
    let (seeds, mut accepted) = ((parser.seeds)(), 0);
    for (number, seed) in seeds.iter().enumerate() {
        if !check(format!("seed-{number}"), seed)? {
            return Err(format!("{} refuses its seed {number}: {}", parser.name, weir_fuzz::REFUSAL.take()));
        }
    }
    for case in 0..cases {
        let mut rng = Rng::with_seed(case);
        let mut bytes = rng.choice(&seeds).unwrap().clone();
        (0..[1, 1, 2, 4][rng.usize(..4)]).for_each(|_| damage(&mut bytes, &seeds, &mut rng));
        accepted += u64::from(check(case.to_string(), &bytes)?);
    }
    if accepted == 0 { Err(format!("{} accepts no damaged seed", parser.name)) } else { Ok(()) }
}

fn damage(bytes: &mut Vec<u8>, seeds: &[Vec<u8>], rng: &mut Rng) {
    let Some(at) = rng.choice(0..bytes.len()) else { return };
    let end = bytes.len().min(at + [1, 2, 4, 8][rng.usize(..4)]);
    match rng.u8(..10) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 => bytes[at] ^= 1 << rng.u8(..8),
        3 => bytes[at] = rng.u8(..),
        4 => bytes[at..end].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
        5 => drop(bytes.splice(at..at, ["\x1b", "é", "\n", "\"", "\\u001b"][rng.usize(..5)].bytes())),
        6 | 7 => {
            let other = rng.choice(seeds).unwrap();
            let piece = other.iter().skip(rng.usize(..=other.len())).take(rng.usize(1..40));
            bytes.splice(at..end, piece.copied());
        }
        _ => {
            let start = bytes[at..].iter().position(u8::is_ascii_digit).map_or(at, |skipped| at + skipped);
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            bytes.splice(start..start + digits, rng.choice(EXTREMES).unwrap().bytes());
        }
    }
}
