//! The pipe that applications take for their `SSLKEYLOGFILE`. No key reaches a disk, and only the capsule reads.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 1024;

pub(super) struct Reader {
    pipe: File,
    buffer: Box<[u8]>,
    /// Of a line that has not ended.
    kept: usize,
}

/// The pipe outlasts the agent. Applications may hold it open, and without it they would write their keys to a file.
pub(super) fn open(path: &Path) -> io::Result<File> {
    fs::create_dir_all(std::path::absolute(path)?.with_file_name(""))?;
    match fs::symlink_metadata(path) {
        Ok(found) if found.file_type().is_fifo() && found.uid() == rustix::process::geteuid().as_raw() => {}
        Ok(_) => return Err(io::Error::other("something else is there, and may hold keys: remove it")),
        Err(_) => mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?,
    }
    // With a writer of its own, it never reads as ended.
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
    let pipe = OpenOptions::new().read(true).write(true).custom_flags(flags).open(path)?;
    pipe.set_permissions(Permissions::from_mode(0o622))?;
    Ok(pipe)
}

impl Reader {
    pub(super) fn new(pipe: File) -> Self {
        Self { pipe, buffer: vec![0; MAX_LINE_BYTES + BUFFER_BYTES].into(), kept: 0 }
    }

    /// Hands on the whole lines that have been written so far.
    pub(super) fn read(&mut self, take: impl FnOnce(&[u8])) {
        let Ok(len) = self.pipe.read(&mut self.buffer[self.kept..]) else { return };
        let end = self.kept + len;
        let whole = self.buffer[..end].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        take(&self.buffer[..whole]);
        self.kept = Some(end - whole).filter(|&rest| rest <= MAX_LINE_BYTES).unwrap_or(0);
        self.buffer.copy_within(whole..whole + self.kept, 0);
        self.buffer[self.kept..end].fill(0);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_come_whole_after_a_restart_too_and_a_file_in_the_way_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run/keys");
        let first = open(&path).unwrap();
        let mut browser = OpenOptions::new().append(true).open(&path).unwrap();
        drop(first);
        let (mut reader, mut lines) = (Reader::new(open(&path).unwrap()), Vec::new());
        for piece in ["one\ntw", "", "o\n", &"x".repeat(2000), "three\n"] {
            browser.write_all(piece.as_bytes()).unwrap();
            reader.read(|whole| lines.extend_from_slice(whole));
        }
        assert_eq!(lines, b"one\ntwo\nthree\n");
        fs::remove_file(&path).unwrap();
        fs::write(&path, "mine").unwrap();
        assert!(open(&path).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"mine");
    }
}
