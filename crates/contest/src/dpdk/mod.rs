//! Compiles and runs the DPDK peer of `benches/dpdk`, whose `main.c` says what its clock covers.

mod records;

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use weir_filter::Match;
use weir_wire::Headers;

use crate::peer::Compiled;

/// The peer's heap: room for both builds of `rte_acl`, and for each packet and flow.
const ACL_BYTES: usize = 2 << 30;
const BYTES_PER_PACKET: usize = 32;
const BYTES_PER_FLOW: usize = 112;
/// `rte_hash` looks up this many at once, and as many must be able to make room.
const MIN_FLOWS: usize = 64;

/// The compiled peer.
pub struct Dpdk {
    program: Compiled,
    reserves_pages: bool,
}

/// A peer that has built its tables, and sleeps between rounds.
pub struct Peer {
    pub setup: Setup,
    process: Process,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Setup {
    pub version: String,
    /// `reserved huge`, `transparent huge` or `small`.
    pub pages: String,
    /// The vector code and the burst size that were fastest.
    pub code: String,
    pub burst: usize,
    /// `rte_acl` has two ways to build. This is the quicker, and the next is the one with faster look-ups.
    pub least_build_ms: f64,
    pub build_ms: f64,
    pub acl_bytes: u64,
    pub flow_bytes: u64,
}

#[derive(Deserialize)]
pub struct Round {
    pub ns_per_packet: f64,
    /// As [`crate::work::checksum`], of one pass.
    pub checksum: u64,
    /// The packets, in all passes, whose flow was in the table.
    pub flows_found: usize,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Dpdk {
    pub fn compile() -> Result<Self> {
        let files = ["acl.c", "flows.c", "machine.c", "main.c"];
        let program = Compiled::new("dpdk", &files, "libdpdk", &["-DALLOW_EXPERIMENTAL_API", "-lm"])?;
        Ok(Self { program, reserves_pages: true })
    }

    /// Leaves the kernel's pool of huge pages alone, and uses transparent ones.
    pub fn without_reserved_pages(self) -> Self {
        Self { reserves_pages: false, ..self }
    }

    /// `rte_acl` alone.
    pub fn classifier(&self, rules: &[Match], packets: &[Headers]) -> Result<Peer> {
        self.start(rules, encode(packets.iter().copied())?, None)
    }

    /// `rte_acl`, and then `rte_hash` on each packet's two addresses.
    ///
    /// The table starts with `flows`, which must differ, and stays that large: a packet of another flow is inserted,
    /// and the oldest entry makes room. So for known flows give the packets' own. For a new source in every packet give
    /// others, and time each packet only once. [`Round::flows_found`] tells which of the two a round was.
    pub fn gate(
        &self,
        rules: &[Match],
        packets: impl IntoIterator<Item = Headers>,
        flows: impl IntoIterator<Item = Headers>,
    ) -> Result<Peer> {
        let mut flows = encode(flows)?;
        ensure!(flows.len() >= MIN_FLOWS, "the peer needs at least {MIN_FLOWS} flows");
        // `rte_hash` stores keys in the order of their arrival, and real packets do not come back in that order.
        fastrand::Rng::with_seed(1).shuffle(&mut flows);
        self.start(rules, encode(packets)?, Some(flows))
    }

    fn start(&self, rules: &[Match], packets: Vec<[u8; 16]>, flows: Option<Vec<[u8; 16]>>) -> Result<Peer> {
        let rules = (1..).zip(rules).map(|(number, rule)| {
            records::rule(rule).with_context(|| format!("the peer cannot take rule {number}"))
        });
        let rules = rules.collect::<Result<Vec<_>>>()?.concat();
        let heap = ACL_BYTES
            + packets.len() * BYTES_PER_PACKET
            + flows.as_ref().map_or(0, Vec::len) * BYTES_PER_FLOW;
        let contents = [rules.as_slice(), packets.as_flattened()];
        let files =
            contents.into_iter().chain(flows.as_ref().map(|flows| flows.as_flattened())).map(|bytes| {
                let mut file = NamedTempFile::new_in(self.program.folder())?;
                file.write_all(bytes).map(|()| file)
            });
        let files = files.collect::<Result<Vec<_>, _>>().context("cannot write the peer's files")?;
        let mut child = Command::new(self.program.path())
            .arg(if self.reserves_pages { "reserved" } else { "transparent" })
            .arg((heap >> 20).to_string())
            .args(files.iter().map(NamedTempFile::path))
            .env("RUNTIME_DIRECTORY", self.program.folder())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the DPDK peer")?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let mut process = Process { child, input, output: BufReader::new(output) };
        Ok(Peer { setup: process.answer()?, process })
    }
}

impl Peer {
    /// Times passes over some of its packets.
    pub fn round(&mut self, packets: Range<usize>, passes: usize) -> Result<Round> {
        writeln!(self.process.input, "{} {} {passes}", packets.start, packets.len())
            .context("the DPDK peer has ended")?;
        self.process.answer()
    }
}

impl Process {
    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            bail!("the DPDK peer ended with {}", self.child.wait()?);
        }
        serde_json::from_str(&line).with_context(|| format!("the DPDK peer answered {line:?}"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn encode(packets: impl IntoIterator<Item = Headers>) -> Result<Vec<[u8; 16]>> {
    packets.into_iter().map(|headers| records::packet(&headers)).collect()
}
