//! Asks a resolver for a seed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, Question, RCODE, TYPE};
use weir_node::{files, keys};
use weir_police::puzzle::Seed;

use super::{Domain, MAX_MESSAGE_BYTES, server_address};

/// As many as the C library asks.
const MAX_RESOLVERS: usize = 3;

/// The servers in a file such as `/etc/resolv.conf`.
pub fn host_resolvers(file: &Path) -> Result<Vec<SocketAddr>> {
    let text = files::read_text(file, 1 << 20)?;
    let server = |line: &str| match *line.split_whitespace().collect::<Vec<_>>() {
        ["nameserver", address, ..] => server_address(address).ok(),
        _ => None,
    };
    let servers: Vec<_> = text.lines().filter_map(server).take(MAX_RESOLVERS).collect();
    ensure!(!servers.is_empty(), "{} names no server", file.display());
    Ok(servers)
}

/// The newest seed among the name's records.
pub fn look_up(domain: &Domain, server: SocketAddr, patience: Duration) -> Result<Seed> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut query) = (UdpSocket::bind((any, 0))?, Packet::new_query(keys::random() as u16));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(domain.name(), TYPE::TXT.into(), CLASS::IN.into(), false));
    socket.connect(server)?;
    socket.send(&query.build_bytes_vec()?)?;
    let (deadline, mut buffer) = (Instant::now() + patience, [0; MAX_MESSAGE_BYTES]);
    loop {
        let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        socket.set_read_timeout(Some(left.context("no answer")?))?;
        let len = socket.recv(&mut buffer).context("no answer")?;
        let is_answer = |reply: &Packet| {
            let is_asked = matches!(&reply.questions[..], [it] if domain.depth_of(&it.qname) == Some(0));
            is_asked && reply.id() == query.id() && reply.has_flags(PacketFlag::RESPONSE)
        };
        if let Some(reply) = Packet::parse(&buffer[..len]).ok().filter(is_answer) {
            ensure!(reply.rcode() == RCODE::NoError, "the answer is {:?}", reply.rcode());
            // After an alias, the records have another name.
            let seeds = reply.answers.into_iter().filter_map(|record| match record.rdata {
                RData::TXT(text) => String::try_from(text).ok()?.parse::<Seed>().ok(),
                _ => None,
            });
            return seeds.max_by_key(|seed| seed.number).context("the answer holds no seed");
        }
    }
}
