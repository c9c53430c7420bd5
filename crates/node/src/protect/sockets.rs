//! This network namespace's sockets, and the processes that hold them, as `/proc` shows them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::iter;
use std::net::{IpAddr, SocketAddr};

pub(super) struct Socket {
    pub(super) own: SocketAddr,
    pub(super) peer: Option<SocketAddr>,
    pub(super) inode: u64,
}

/// Those of `tcp` or `udp` that are open, and that another machine can reach.
pub(super) fn list(protocol: &str) -> Vec<Socket> {
    let tables = ["", "6"].map(|version| File::open(format!("/proc/self/net/{protocol}{version}")));
    let lines =
        tables.into_iter().flatten().flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    let sockets = lines.filter_map(|line| socket(&line));
    sockets.filter(|socket| socket.inode != 0 && !socket.own.ip().to_canonical().is_loopback()).collect()
}

/// The inodes of the sockets of processes with these names.
pub(super) fn of_programs(names: &[&str]) -> BTreeSet<u64> {
    let is_named = |process: &u32| {
        fs::read_to_string(format!("/proc/{process}/comm")).is_ok_and(|name| names.contains(&name.trim_end()))
    };
    processes().filter(is_named).flat_map(inodes).collect()
}

/// The same for all. Any other socket is the kernel's own. `None` unless this process can see into all.
pub(super) fn of_all() -> Option<BTreeSet<u64>> {
    rustix::process::geteuid().is_root().then(|| processes().flat_map(inodes).collect())
}

/// The same for the processes that led to this one, without the system's first.
pub(super) fn of_ancestors() -> BTreeSet<u64> {
    let parent = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).filter(|&id| id > 1)
    };
    iter::successors(parent(&std::process::id()), parent).flat_map(inodes).collect()
}

fn processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn inodes(process: u32) -> impl Iterator<Item = u64> {
    fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten().filter_map(|entry| {
        fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

fn socket(line: &str) -> Option<Socket> {
    let mut fields = line.split_whitespace().skip(1);
    let (own, peer) = (end(fields.next()?)?, end(fields.next()?)?);
    Some(Socket { own, peer: (peer.port() != 0).then_some(peer), inode: fields.nth(6)?.parse().ok()? })
}

/// An address is written as 32-bit words in the machine's byte order.
fn end(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}
