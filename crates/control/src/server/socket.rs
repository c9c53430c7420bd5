//! The Unix socket and its file.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::unistd::Group;
use weir_text::quote;

/// Listens from the start. Dropping it removes its file.
pub struct Socket {
    pub(super) listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Socket {
    /// Only the daemon's user may connect, and the members of `group`. It replaces a socket that nothing
    /// listens on, and no other file.
    pub fn bind(path: &Path, group: Option<&str>) -> Result<Self> {
        Self::try_bind(path, group).with_context(|| format!("cannot listen on {}", path.display()))
    }

    fn try_bind(path: &Path, group: Option<&str>) -> Result<Self> {
        let address = UnixAddr::new(path).context("a socket's path has at most 107 bytes")?;
        let group = group.map(group_id).transpose()?;
        if let Some(folder) = path.parent().filter(|folder| *folder != Path::new("") && !folder.exists()) {
            DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
            // A strict umask would shut the group out.
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        remove_stale(path, &address)?;
        let descriptor = open()?;
        socket::bind(descriptor.as_raw_fd(), &address)?;
        let bound = Self { listener: descriptor.into(), path: path.into(), inode: fs::metadata(path)?.ino() };
        // Nobody can connect before it listens, so the mode that it began with does not matter.
        chown(path, None, group).context("cannot give it to the group")?;
        fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))?;
        socket::listen(&bound.listener, Backlog::new(128)?)?;
        Ok(bound)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            fs::remove_file(&self.path).ok();
        }
    }
}

fn open() -> nix::Result<OwnedFd> {
    socket::socket(
        AddressFamily::Unix,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )
}

fn remove_stale(path: &Path, address: &UnixAddr) -> Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => ensure!(found?.file_type().is_socket(), "a file that is not a socket is there"),
    }
    match socket::connect(open()?.as_raw_fd(), address) {
        Err(Errno::ECONNREFUSED) => Ok(fs::remove_file(path)?),
        Ok(()) | Err(Errno::EAGAIN) => bail!("another process listens there"),
        Err(other) => Err(other.into()),
    }
}

fn group_id(name: &str) -> Result<u32> {
    let found = Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    found.or_else(|| name.parse().ok()).with_context(|| format!("there is no group {}", quote(name)))
}
