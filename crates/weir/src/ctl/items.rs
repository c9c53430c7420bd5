//! Items from the command line and from files. If the daemon refuses one, the error says where it came from.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use weir_control::Refusal;
use weir_text::Diagnostic;

/// Gives each item of a file with its line.
pub(super) type Reader = fn(&Path) -> Result<Vec<(u32, String)>, Diagnostic>;

/// Among the `given` items, `-` stands for those of standard input.
pub(super) fn send<T>(
    (given, files): (Vec<String>, Vec<PathBuf>),
    read: Reader,
    call: impl FnOnce(Vec<String>) -> Result<T>,
) -> Result<T> {
    let (dashes, mut items): (Vec<_>, Vec<_>) = given.into_iter().partition(|item| item == "-");
    let files: Vec<_> = files.into_iter().chain(dashes.first().map(PathBuf::from)).collect();
    if let Some(name) = items.iter().find(|item| Path::new(item).is_file() && item.parse::<IpAddr>().is_err())
    {
        bail!("{name} is a file: give it as --file {name}");
    }
    let mut places = vec![None; items.len()];
    for file in &files {
        for (line, item) in read(file)? {
            places.push(Some((file, line)));
            items.push(item);
        }
    }
    call(items).map_err(|error: Error| {
        let index = error.downcast_ref::<Refusal>().and_then(|refusal| refusal.item);
        match index.and_then(|index| Some((index, places.get(index)?))) {
            Some((_, Some((file, line)))) => error.context(format!("{}:{line}", file.display())),
            Some((index, None)) if places.len() > 1 => error.context(format!("item {}", index + 1)),
            _ => error,
        }
    })
}
