//! Plays some of a scenario's runs without the rest of `weir`, which is quicker to build after a change to the engine.
//!
//! `cargo run --release -p weir-sim --example series -- FILE PATTERN [SEED]` prints each second if one run matches.

use std::error::Error;

use weir_sim::{Report, Scenario, play_all};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [file, pattern, rest @ ..] = &args[..] else {
        return Err("usage: series FILE PATTERN [SEED]".into());
    };
    let seed = rest.first().map_or(Ok(1), |seed| seed.parse())?;
    let scenario = Scenario::parse(file, std::fs::read(file)?).map_err(|error| error.to_string())?;
    let mut runs = scenario.runs();
    runs.retain(|run| run.matches(pattern));
    let outcomes = play_all(&runs, seed, std::thread::available_parallelism()?.get(), |_, _| {})?;
    let mut report = Report::new(file, &scenario, seed, outcomes);
    if runs.len() > 1 {
        report.forget_seconds();
    }
    print!("{report}");
    Ok(())
}
