use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use weir_contest::dpdk::Dpdk;
use weir_contest::{classifier, measure, work};

fn main() -> Result<()> {
    let (options, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    if options.iter().any(|option| option != "--json") {
        bail!("usage: weir-contest [--json] [SET]...");
    }
    let data =
        std::env::var_os("WEIR_TEST_DATA").context("set WEIR_TEST_DATA to the public data's folder")?;
    let sets = work::sets(&PathBuf::from(data), &names)?;
    if cfg!(debug_assertions) {
        eprintln!("This is not a release build, so Weir's times mean nothing.");
    }
    let dpdk = Dpdk::compile()?;
    measure::pin()?;
    let report = classifier::run(&dpdk, &sets)?;
    match options.is_empty() {
        true => print!("{report}"),
        false => println!("{}", serde_json::to_string_pretty(&report)?),
    }
    Ok(())
}
