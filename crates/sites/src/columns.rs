//! A CSV file of keys and amounts.

use weir_text::sheet::{self, Row};
use weir_text::{Diagnostic, quote};

use crate::Input;

const MAX_AMOUNT: f64 = 1e18;

/// What a header may call each column, in lower case and without spaces or signs.
pub(crate) struct Names {
    pub(crate) keys: &'static [&'static str],
    pub(crate) amounts: &'static [&'static str],
}

struct Layout {
    columns: usize,
    key: usize,
    amount: Option<usize>,
}

/// Gives `take` each row's key, and its amount if the file has that column.
pub(crate) fn read(
    input: &Input,
    names: &Names,
    mut take: impl FnMut(&str, Option<f64>) -> Result<(), String>,
) -> Result<(), Diagnostic> {
    let (delimiter, skip, layout) = match sheet::header(&input.text, |row| Layout::of_header(row, names)) {
        Some((delimiter, skip, layout)) => (delimiter, skip, layout.map_err(|cause| input.fault(cause))?),
        None => {
            let delimiter = sheet::delimiter(&input.text);
            let first = sheet::rows(&input.text, delimiter).next().map(|(_, row)| row).unwrap_or_default();
            let amount = first.get(1).is_some_and(|cell| !cell.is_empty()).then_some(1);
            // Names hold no digits, and every key does.
            let is_header =
                amount.is_some() && !first.iter().any(|cell| cell.contains(|c: char| c.is_ascii_digit()));
            (delimiter, is_header.into(), Layout { columns: 1 + amount.unwrap_or(0), key: 0, amount })
        }
    };
    for (line, row) in sheet::rows(&input.text, delimiter).skip(skip) {
        if sheet::is_total(row.get(layout.key).unwrap_or_default()) {
            continue;
        }
        let outcome = layout.cells(&row, delimiter).and_then(|(key, amount)| take(key, amount));
        outcome.map_err(|cause| input.at(line, cause))?;
    }
    Ok(())
}

impl Layout {
    fn of_header(row: &Row, names: &Names) -> Option<Result<Self, String>> {
        let plain = |cell: &str| cell.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
        let find =
            |names: &[&str]| names.iter().find_map(|name| row.iter().position(|cell| plain(cell) == *name));
        let key = find(names.keys)?;
        // With the wrong delimiter, `asn,` would pass for a header of one column.
        if row[key].contains(['\t', ';', ',']) {
            return None;
        }
        let others = Vec::from_iter((0..row.len()).filter(|&at| at != key && !row[at].is_empty()));
        let amount = find(names.amounts).or(others.first().copied().filter(|_| others.len() == 1));
        if amount.is_none() && !others.is_empty() {
            return Some(Err(format!("has several columns: name one of them `{}`", names.amounts[0])));
        }
        Some(Ok(Self { columns: row.len(), key, amount }))
    }

    fn cells<'a>(&self, row: &'a Row, delimiter: u8) -> Result<(&'a str, Option<f64>), String> {
        if row.iter().skip(self.columns).any(|cell| !cell.is_empty()) {
            return Err(format!("{} columns instead of {}", row.len(), self.columns));
        }
        let cell = |at| row.get(at).unwrap_or_default();
        let key = cell(self.key);
        let key = key.split_once('#').map_or(key, |(before, _)| before.trim_end());
        // A spreadsheet may give a column of whole numbers decimals.
        let is_whole = |(_, decimals): &(&str, &str)| decimals.bytes().all(|digit| digit == b'0');
        let key = key.split_once(['.', ',']).filter(is_whole).map_or(key, |(whole, _)| whole);
        Ok((key, self.amount.map(|at| amount(cell(at), delimiter)).transpose()?))
    }
}

fn amount(cell: &str, delimiter: u8) -> Result<f64, String> {
    let bare = cell.split('#').next().unwrap_or(cell);
    let bare = bare.replace([' ', '\u{a0}', '\u{202f}', '\'', '$', '€', '£', '%'], "");
    let is_grouped = |sign: char, decimal: char| {
        let mut groups = bare.split(decimal).next().unwrap_or_default().split(sign);
        let first = groups.next().unwrap_or_default();
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && first.len() < bare.len()
            && bare[first.len()..].starts_with(sign)
            && groups.all(|group| group.len() == 3)
    };
    // Where commas part the columns, the point is the decimal sign. Where semicolons do, it is mostly the comma.
    let doubtful = match delimiter {
        b';' => is_grouped('.', ','),
        b'\t' => is_grouped(',', '.'),
        _ => false,
    };
    if doubtful && bare.matches(['.', ',']).count() == 1 {
        return Err(format!(
            "{} may have decimals or thousands: save the column without either",
            quote(cell)
        ));
    }
    let plain = match delimiter {
        b';' if is_grouped('.', ',') => bare.replace('.', "").replace(',', "."),
        b';' => bare.replace(',', "."),
        _ if is_grouped(',', '.') => bare.replace(',', ""),
        _ => bare.replace(',', "."),
    };
    let number = plain.parse().ok().filter(|number| (0.0..=MAX_AMOUNT).contains(number));
    number.map(f64::abs).ok_or_else(|| format!("{} is not a number from 0 to {MAX_AMOUNT:e}", quote(cell)))
}
