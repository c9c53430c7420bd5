//! Tables, times, rates and names.

use crate::output;

/// A column is not padded beyond this, however long one of its cells is.
const MAX_PADDING: usize = 48;
/// The end of the year 9999, after which no date can be written.
const LAST_MS: u64 = 253_402_300_799_000;

pub(super) fn table<const N: usize>(
    head: Option<[&str; N]>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = head.map(|head| head.map(String::from)).into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].len()).max().unwrap_or(0).min(MAX_PADDING)
    });
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        // Cells hold what callers sent, which must not steer a terminal.
        cells.trim_end().replace(char::is_control, "?") + "\n"
    };
    rows.iter().map(line).collect()
}

pub(super) fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

pub(super) fn owner(tenant: &Option<String>) -> String {
    tenant.clone().unwrap_or_else(|| "(all)".into())
}

pub(super) fn rule(line: Option<u32>, added: Option<u32>) -> Option<String> {
    line.map(|line| format!("rule on line {line}")).or(added.map(|id| format!("added rule {id}")))
}

/// `choice` is what narrows the list.
pub(super) fn warn_if_cut(shown: usize, total: usize, choice: &str) {
    if shown < total {
        output::warn(&format!("these are the first {shown} of {total}: name {choice} to see others"));
    }
}

pub(super) fn left(ms: Option<u64>) -> String {
    ms.map_or("-".into(), span)
}

/// Such as `12.3M`.
pub(super) fn rounded(count: u64) -> String {
    let unit = [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')]
        .into_iter()
        .find(|(scale, _)| count as f64 >= *scale);
    unit.map_or(count.to_string(), |(scale, unit)| format!("{:.1}{unit}", count as f64 / scale))
}

/// In its two largest units.
pub(super) fn span(ms: u64) -> String {
    match ms / 1000 {
        0 => format!("{ms}ms"),
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
}

pub(super) fn date(ms_since_1970: u64) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(ms_since_1970.min(LAST_MS));
    humantime::format_rfc3339_seconds(time).to_string()
}

pub(super) fn rate(bps: u64) -> String {
    let units = [(1e12, "tbit"), (1e9, "gbit"), (1e6, "mbit")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| bps as f64 >= *scale).unwrap_or((1e3, "kbit"));
    format!("{}{unit}", bps as f64 / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_hold_no_control_characters() {
        let rows = [["a\x1b[2J", "1"], ["b", "2"]].into_iter().map(|row| row.map(String::from));
        assert_eq!(table(Some(["NAME", "N"]), rows), "NAME   N\na?[2J  1\nb      2\n");
    }

    #[test]
    fn quantities_take_the_units_that_fit() {
        assert_eq!([999, 59_999, 3_599_000, 90_000_000].map(span), ["999ms", "59s", "59m 59s", "1d 1h"]);
        assert_eq!([64_000, 2_500_000_000].map(rate), ["64kbit", "2.5gbit"]);
        assert_eq!([86_400_000, u64::MAX].map(date), ["1970-01-02T00:00:00Z", "9999-12-31T23:59:59Z"]);
    }
}
