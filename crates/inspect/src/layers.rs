//! Takes a connection's ordered bytes, and searches them as they are and, in TLS, decrypted.

use weir_decrypt::{Session, Side, Status};

use crate::half::Reader;
use crate::matcher::Matcher;
use crate::stream::Stream;

/// How many bytes tell a ClientHello.
const HELLO_LEN: usize = 7;

#[derive(Default)]
pub(crate) struct Layers {
    wire: Dialogue,
    tls: Tls,
    /// The first bytes of a client's turn, while they could be those of a hello but are too few to tell.
    undecided: Vec<u8>,
}

#[derive(Default)]
struct Dialogue {
    /// The server's, then the client's.
    streams: [Option<Box<Stream>>; 2],
    last_to_server: Option<bool>,
}

#[derive(Default)]
enum Tls {
    /// The client has said nothing yet.
    #[default]
    Expected,
    /// Some bytes were not seen, or decryption was off.
    Unknown,
    Absent,
    Open(Box<(Session, Dialogue)>),
    Opaque {
        reported: bool,
    },
}

impl Layers {
    /// For a connection whose start was not seen.
    pub(crate) fn midstream() -> Self {
        Self { tls: Tls::Unknown, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.wire.last_to_server.is_none()
    }

    pub(crate) fn held(&self) -> usize {
        let tls = if let Tls::Open(open) = &self.tls { open.0.held() + open.1.held() } else { 0 };
        self.wire.held() + tls
    }

    pub(crate) fn compact(&mut self) {
        self.wire.compact();
        if let Tls::Open(open) = &mut self.tls {
            open.1.compact();
        }
    }

    /// If these bytes of the client show a hello, gives the part of it that came before them.
    fn find_hello(&mut self, bytes: &[u8], turn: bool) -> Option<Vec<u8>> {
        // The server's speaking in between does not break off a hello.
        let begun = Some(std::mem::take(&mut self.undecided)).filter(|begun| !begun.is_empty());
        for before in begun.into_iter().chain(turn.then(Vec::new)) {
            let start: Vec<_> = before.iter().chain(bytes).take(HELLO_LEN).copied().collect();
            match start[..] {
                // The first record may hold no more than the message's type.
                [22, 3, 0..=4, _, _, 1, 0] | [22, 3, 0..=4, 0, 1, 1, 22] => return Some(before),
                [22]
                | [22, 3]
                | [22, 3, 0..=4]
                | [22, 3, 0..=4, _]
                | [22, 3, 0..=4, _, _]
                | [22, 3, 0..=4, _, _, 1] => {
                    self.undecided = start;
                    break;
                }
                _ => {}
            }
        }
        None
    }

    fn decrypt(&mut self, bytes: &[u8], turn: bool, matcher: &mut Matcher) {
        let way = matcher.way;
        let before = match self.tls {
            Tls::Expected if way.to_server => Some(Vec::new()),
            // A hello may also follow `STARTTLS` or a proxy's answer.
            Tls::Unknown | Tls::Absent if way.to_server => self.find_hello(bytes, turn),
            _ => None,
        };
        match (before, &self.tls) {
            (Some(before), _) => {
                let host = if matcher.incoming { Side::Server } else { Side::Client };
                let mut session = Session::logged_by(host);
                session.feed(Side::Client, &before, matcher.keys, &mut |_, _| {});
                self.tls = Tls::Open(Box::new((session, Dialogue::default())));
            }
            (None, Tls::Unknown) if matches!(bytes, [23, 3, 1..=3, 0..=0x48, _, ..]) => {
                self.tls = Tls::Opaque { reported: false };
            }
            _ => {}
        }
        if let Tls::Open(open) = &mut self.tls {
            let (session, plain) = &mut **open;
            let side = if way.to_server { Side::Client } else { Side::Server };
            let status = session.feed(side, bytes, matcher.keys, &mut |from, bytes| {
                if from != side {
                    matcher.turn_around();
                }
                matcher.way.tls = true;
                plain.feed(bytes, matcher);
                matcher.way = way;
            });
            match status {
                Status::Handshake | Status::Clear => {}
                Status::NotTls => self.tls = Tls::Absent,
                Status::Opaque(_) => self.tls = Tls::Opaque { reported: false },
            }
        }
        if let Tls::Opaque { reported } = &mut self.tls {
            let is_news = !std::mem::replace(reported, true);
            matcher.found.without_keys = matcher.found.without_keys.max(Some(is_news));
        }
    }
}

impl Reader for Layers {
    fn read(&mut self, bytes: &[u8], matcher: &mut Matcher) {
        let turn = self.wire.feed(bytes, matcher);
        match matcher.settings.tls {
            Some(_) => self.decrypt(bytes, turn, matcher),
            None => self.tls = Tls::Unknown,
        }
    }

    fn skip_gap(&mut self, matcher: &Matcher) {
        self.wire.streams[usize::from(matcher.way.to_server)] = None;
        self.undecided.clear();
        match self.tls {
            Tls::Open(_) => self.tls = Tls::Opaque { reported: false },
            Tls::Expected => self.tls = Tls::Unknown,
            _ => {}
        }
    }
}

impl Dialogue {
    /// Returns whether these bytes begin their sender's turn.
    fn feed(&mut self, bytes: &[u8], matcher: &mut Matcher) -> bool {
        let to_server = matcher.way.to_server;
        let turn = self.last_to_server.replace(to_server) != Some(to_server);
        let stream =
            self.streams[usize::from(to_server)].get_or_insert_with(|| Box::new(Stream::new(matcher)));
        stream.feed(bytes, turn, matcher);
        turn
    }

    fn compact(&mut self) {
        self.streams.iter_mut().flatten().for_each(|stream| stream.compact());
    }

    fn held(&self) -> usize {
        self.streams.iter().flatten().map(|stream| stream.held()).sum()
    }
}
