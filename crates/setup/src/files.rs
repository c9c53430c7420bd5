//! Reading and writing users' files.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use weir_filter::{Budget, Rules};
use weir_text::Diagnostic;

/// For rules, lists and ClassBench files: room for ten million IPv6 prefixes with a comment each.
pub const MAX_LARGE_BYTES: u64 = 1 << 30;

pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, Diagnostic> {
    read(path, max_bytes).map(weir_text::decode).map_err(|cause| Diagnostic::of_file(path.display(), cause))
}

pub fn compile_rules(path: &Path) -> Result<Rules, Diagnostic> {
    read_rules(path)?.compiled(Budget::FILE)
}

/// For rules that no packet will meet.
pub fn read_rules(path: &Path) -> Result<Rules, Diagnostic> {
    let lists = &mut lists_beside(path, |list| read(list, MAX_LARGE_BYTES));
    Rules::read(&path.display().to_string(), &read_text(path, MAX_LARGE_BYTES)?, lists)
}

/// Finds the lists that a file names, relative to that file.
pub fn lists_beside(
    file: &Path,
    read: impl Fn(&Path) -> Result<Vec<u8>, String>,
) -> impl FnMut(&str) -> Result<(String, Vec<u8>), String> {
    move |name| {
        let path = file.with_file_name("").join(name);
        let shown = path.display().to_string();
        read(&path).map(|bytes| (shown.clone(), bytes)).map_err(|cause| format!("{shown}: {cause}"))
    }
}

/// Never replaces a file.
pub fn create(path: &Path, mode: u32, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    open_new(path, mode)?
        .write_all(content.as_ref())
        .map_err(|error| Diagnostic::of_file(path.display(), error))
}

/// The same for a file that is written bit by bit.
pub fn open_new(path: &Path, mode: u32) -> Result<File, Diagnostic> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Diagnostic::of_file(path.display(), "exists already, and was left as it is")
        }
        _ => Diagnostic::of_file(path.display(), error),
    })
}

/// Replaces a file as a whole or not at all, and returns when it is on the disk. Only its owner can read it.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    let write = || -> io::Result<()> {
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().map_err(|error| Diagnostic::of_file(path.display(), error))
}

pub fn read(path: &Path, max_bytes: u64) -> Result<Vec<u8>, String> {
    weir_text::input::file(path, max_bytes).map_err(|error| error.to_string())
}
