//! The solver against an exact one, cells against whole rule sets, and steering against the real tools.

mod cells;
mod loads;
mod oracle;
mod planner;
mod solver;
mod steering;

use weir_filter::Rules;
use weir_place::Cell;

fn rules(text: &str) -> Rules {
    Rules::parse("rules", text, &mut |name| Ok((name.into(), b"198.18.1.0/24\n198.19.128.0/17\n".into())))
        .unwrap()
}

fn cell(text: &str) -> Cell {
    text.parse().unwrap()
}
