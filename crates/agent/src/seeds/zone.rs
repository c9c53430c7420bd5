//! An authoritative server for one delegated name, over UDP.

use std::io;
use std::net::UdpSocket;

use simple_dns::rdata::{NS, RData, SOA, TXT};
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, RCODE, ResourceRecord, TYPE};
use weir_police::puzzle::{Key, Seed};

use super::{Domain, MAX_MESSAGE_BYTES, TTL_SECONDS, current};

pub struct Zone {
    pub key: Key,
    pub name: Domain,
    /// The name that the parent zone delegates to.
    pub server: Domain,
}

impl Zone {
    /// Returns only if the socket fails.
    pub fn serve(&self, socket: &UdpSocket) -> io::Error {
        let mut query = [0; MAX_MESSAGE_BYTES];
        loop {
            match socket.recv_from(&mut query) {
                Ok((len, client)) => {
                    // A client that cannot be reached is no fault of the server's.
                    self.answer(current(&self.key), &query[..len])
                        .map(|answer| socket.send_to(&answer, client));
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return error,
            }
        }
    }

    /// `None` for anything but a well-formed query with one question.
    pub fn answer(&self, seed: Seed, query: &[u8]) -> Option<Vec<u8>> {
        let text = seed.to_string();
        let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
        let [question] = &query.questions[..] else { return None };
        let mut reply = Packet::new_reply(query.id());
        *reply.opcode_mut() = query.opcode();
        reply.questions.push(question.clone());
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        let is_ours = question.qclass == QCLASS::CLASS(CLASS::IN)
            && !matches!(question.qtype, QTYPE::AXFR | QTYPE::IXFR);
        match self.name.depth_of(&question.qname).filter(|_| is_ours) {
            _ if query.opcode() != OPCODE::StandardQuery => *reply.rcode_mut() = RCODE::NotImplemented,
            None => *reply.rcode_mut() = RCODE::Refused,
            Some(depth) => {
                // In the asker's own letter case, so that it compresses.
                let apex = simple_dns::Name::new_with_labels(&question.qname.get_labels()[depth..]);
                let record = |data| ResourceRecord::new(apex.clone(), CLASS::IN, TTL_SECONDS, data);
                reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
                match (depth, question.qtype) {
                    (0, QTYPE::TYPE(TYPE::TXT) | QTYPE::ANY) => {
                        reply.answers.push(record(RData::TXT(TXT::new().with_string(&text).ok()?)));
                    }
                    (0, QTYPE::TYPE(TYPE::NS)) => {
                        reply.answers.push(record(RData::NS(NS(self.server.name()))))
                    }
                    (0, QTYPE::TYPE(TYPE::SOA)) => reply.answers.push(record(self.start_of_authority(seed))),
                    _ => reply.name_servers.push(record(self.start_of_authority(seed))),
                }
                if depth > 0 {
                    *reply.rcode_mut() = RCODE::NameError;
                }
            }
        }
        reply.build_bytes_vec_compressed().ok().filter(|reply| reply.len() <= MAX_MESSAGE_BYTES)
    }

    fn start_of_authority(&self, seed: Seed) -> RData<'_> {
        let (mname, rname, period) = (self.server.name(), self.server.name(), Seed::SECONDS as i32);
        let (refresh, retry, expire) = (period, period, 2 * period);
        RData::SOA(SOA { mname, rname, serial: seed.number, refresh, retry, expire, minimum: TTL_SECONDS })
    }
}
