mod assayer;
mod files;
mod runs;

use weir_sim::Scenario;
use weir_text::Diagnostic;

/// Two senders and ten attackers behind a remote bottleneck.
const SMALL: &str = include_str!("../../../../examples/sim-small.toml");

fn parse(text: &str) -> Result<Scenario, Diagnostic> {
    Scenario::parse("small.toml", text.into())
}

/// [`SMALL`], with the first occurrence of each text replaced.
fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(SMALL.into(), |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replacen(from, to, 1)
    })
}
