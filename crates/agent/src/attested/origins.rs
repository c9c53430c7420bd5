//! Which program, in which cgroup, has sent a packet. The module is unprivileged and cannot look, so the agent does.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use weir_io::host::{Owner, Owners};
use weir_module::Origin;
use weir_wire::{Flow, Headers, Time, proto};

/// Of each table. A full one is emptied.
const MAX_ENTRIES: usize = 16_384;
/// After this a UDP port, or a connection that had no owner, is looked up again.
const TRUST: Duration = Duration::from_secs(1);
const MAX_CGROUP_BYTES: usize = 4096;

/// With its protocol and ports.
type Connection = (Flow, u8, u16, u16);

pub(super) struct Origins {
    owners: Owners,
    connections: HashMap<Connection, (Option<Arc<Origin>>, Time)>,
    /// By device, inode and time of change.
    digests: HashMap<(u64, u64, i64, i64), [u8; 32]>,
    last_process: u32,
}

impl Origins {
    pub(super) fn open() -> io::Result<Self> {
        Ok(Self {
            owners: Owners::open()?,
            connections: HashMap::new(),
            digests: HashMap::new(),
            last_process: 0,
        })
    }

    /// A TCP connection keeps its origin, since the kernel sends its last packets after the program has gone.
    pub(super) fn of(&mut self, now: Time, packet: &Headers) -> Option<Arc<Origin>> {
        let name = (packet.flow(), packet.proto, packet.sport, packet.dport);
        if let Some((origin, _)) =
            self.connections.get(&name).filter(|known| now < known.1 && !packet.is_syn())
        {
            return origin.clone();
        }
        let origin = self.owners.of(packet).and_then(|owner| self.find(owner)).map(Arc::new);
        let until = if packet.proto == proto::TCP && origin.is_some() { Time::NEVER } else { now + TRUST };
        if self.connections.len() == MAX_ENTRIES {
            self.connections.clear();
        }
        self.connections.insert(name, (origin.clone(), until));
        origin
    }

    /// The last sender is tried first, and then the user's processes from the newest.
    fn find(&mut self, Owner { user, inode }: Owner) -> Option<Origin> {
        let socket = Some(format!("socket:[{inode}]")).filter(|_| inode != 0)?;
        let has_it = |process: &u32| {
            let files = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
            files.flat_map(|file| fs::read_link(file.path())).any(|target| target == Path::new(&socket))
        };
        let search = || {
            let own = fs::read_dir("/proc")
                .ok()?
                .flatten()
                .filter(|it| it.metadata().is_ok_and(|it| it.uid() == user));
            let mut processes: Vec<u32> =
                own.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            processes.sort_unstable();
            processes.into_iter().rfind(has_it)
        };
        self.last_process = Some(self.last_process).filter(has_it).or_else(search)?;
        let folder = Path::new("/proc").join(self.last_process.to_string());
        let cgroups = fs::read_to_string(folder.join("cgroup")).unwrap_or_default();
        let cgroup = cgroups
            .lines()
            .find_map(|line| line.strip_prefix("0::"))
            .filter(|it| it.len() <= MAX_CGROUP_BYTES);
        Some(Origin { program: self.digest(&folder.join("exe"))?, cgroup: cgroup.unwrap_or_default().into() })
    }

    fn digest(&mut self, program: &Path) -> Option<[u8; 32]> {
        let stamp = || fs::metadata(program).ok().map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()));
        let name = stamp()?;
        if !self.digests.contains_key(&name) {
            // The process may start another program meanwhile, whose digest must not go by this file's name.
            let digest = weir_attest::files::digest(program).ok().filter(|_| stamp() == Some(name))?;
            if self.digests.len() == MAX_ENTRIES {
                self.digests.clear();
            }
            self.digests.insert(name, digest);
        }
        self.digests.get(&name).copied()
    }
}
