//! The answers of servers: BIRD, the API, etcd, a resolver and a TPM.

#[path = "../../control/src/http.rs"]
#[expect(dead_code, reason = "its own crate uses the rest")]
mod http;
#[path = "../../locate/src/bird.rs"]
mod locate;

use std::io::{self, Read, Write};
use std::net::{Shutdown, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use weir_agent::seeds::{Zone, look_up};
use weir_attest::tpm::{Credential, Identity, Sealed, Tpm};
use weir_attest::{Base64, Evidence, Report};
use weir_control::Client;
use weir_filter::{PrefixSet, Rules};
use weir_flowspec::import::{convert, read_routes};
use weir_police::puzzle::Seed;

use crate::input::{Folder, explained, head, join, parts, sized, texts};
use crate::samples::QUERY;
use crate::{Asn, Parser, Target};

pub const TARGET: Target = Target {
    name: "answers",
    parsers: &[
        Parser { name: "flowspec", check: flowspec, seeds: || texts(&[FLOWSPEC]) },
        Parser { name: "sessions", check: sessions, seeds: || texts(SESSIONS) },
        Parser { name: "api", check: api, seeds: || texts(HTTP) },
        Parser { name: "etcd", check: etcd, seeds: || texts(&[HTTP[0], CHUNKED]) },
        Parser { name: "resolver", check: resolver, seeds: resolver_seeds },
        Parser { name: "tpm", check: tpm, seeds: tpm_seeds },
    ],
};

const FLOWSPEC: &str = "0001 BIRD ready.\n1007-Table flows:\n \
    flow4 { dst 198.18.1.0/25; src 192.0.2.0/24; proto 6,17; port 80..90 || > 1000 && < 2000; tcp flags 0x2/0x2 && \
    !0x10/0x10; } [a] * (100)\n1012-\tBGP.ext_community: (generic, 0x80060000, 0x447a0000)\n \t\t(rt, 1, 2)\n1007-\
    flow4 { dst 198.18.1.0/24; icmp type 3; icmp code != 4; length >= 100; dscp 46; fragment !is_fragment || \
    first_fragment; } [a]\n \tbgp_ext_community: (generic, 0x80060000, 0x0) (generic, 0x80070000, 0x1)\n \
    flow6 { dst 2001:db8:1::/48; next header 17; sport 53; dport <= 1023; } [a]\n \
    \tBGP.ext_community: (generic, 0x800c0000, 0x3f000000)\n \
    flow6 { dst 2001:db8:1::/64; label 5; } [a]\n \tBGP.19 [t]: 00 0d\n0000 \n";

const SESSIONS: &[&str] = &[
    "0001 ready\n2002-Name Proto\n1002-north BGP --- up\n1006-  BGP state: Established\n   Neighbor AS: 64501\n   \
    Local AS: 64500\n0000 \n",
    "0001 ready\n1007-198.18.1.0/24 unicast [a] * (100)\n1012-\tBGP.as_path: 64500 64502 64500\n0000 \n",
    "0001 ready\n0002-Reading configuration\n0003 Reconfigured\n",
];

const HTTP: &[&str] = &[
    "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}",
];

const CHUNKED: &str = "HTTP/1.1 200 OK\r\n\r\n2\r\n{}\r\nA\r\n0123456789\r\n0\r\ntrailer: 1\r\n\r\n";

/// Makes a Unix socket for one caller.
fn serve<T>(
    answer: impl FnOnce(&mut UnixStream) -> io::Result<()> + Send,
    call: impl FnOnce(&Path) -> T,
) -> T {
    let folder = Folder::new();
    let listener = UnixListener::bind(folder.path("socket")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| -> io::Result<u64> {
            let (mut stream, _) = listener.accept()?;
            answer(&mut stream)?;
            stream.shutdown(Shutdown::Write)?;
            io::copy(&mut stream, &mut io::sink())
        });
        call(&folder.path("socket"))
    })
}

fn served<T>(answer: &[u8], call: impl FnOnce(&Path) -> T) -> T {
    serve(|stream| stream.write_all(answer), call)
}

/// Whatever routes BIRD shows, they become rules that load, and that stay within the tenant's prefixes.
fn flowspec(answer: &[u8]) -> bool {
    let Some(routes) = explained(served(answer, |socket| read_routes(socket, "a"))) else { return false };
    let own = PrefixSet::new(["198.18.1.0/24", "2001:db8:1::/48"].map(|it| it.parse().unwrap()).into());
    let converted = convert(&routes, &own, 100);
    converted.reports.iter().for_each(|report| _ = explained::<()>(Err(report)));
    let rules = Rules::read("rules", &converted.rules.join("\n"), &mut |_| Err("no lists".into())).unwrap();
    assert!(rules.rules().len() == converted.rules.len() && converted.rules.len() <= 100);
    assert!(rules.rules().iter().flat_map(|rule| rule.matches.destinations()).all(|it| own.covers(&it)));
    !converted.rules.is_empty()
}

/// What `weir audit locate` asks.
fn sessions(answer: &[u8]) -> bool {
    let bird = |socket: &Path| locate::Bird { socket: socket.into() };
    let session = locate::Session { name: "north".into(), local: Asn(64_500) };
    let listed = explained(served(answer, |socket| bird(socket).external_sessions()));
    let path = served(answer, |socket| bird(socket).exported("198.18.1.0/24".parse().unwrap(), &session));
    listed.is_some_and(|all| all.iter().any(|it| it.local == session.local))
        | explained(path).flatten().is_some()
        | explained(served(answer, |socket| bird(socket).configure(None))).is_some()
}

fn api(answer: &[u8]) -> bool {
    let body = explained(served(answer, |socket| Client::local(socket).send("PUT", "/v1/a", b"{}")));
    body.inspect(|body| assert!(body.len() < answer.len())).is_some()
}

/// The connection stays open, so an answer that is cut anywhere must not pass for a whole one.
fn etcd(answer: &[u8]) -> bool {
    let read = |wire: &mut &[u8]| http::read_head(wire).and_then(|(_, length)| http::read_body(wire, length));
    let mut rest = answer;
    let Some(body) = explained(read(&mut rest)) else { return false };
    let length = answer.len() - rest.len();
    assert!(
        body.len() < length && [length / 2, length - 1].iter().all(|&cut| read(&mut &answer[..cut]).is_err())
    );
    true
}

pub(crate) fn zone() -> Zone {
    let name = |text: &str| text.parse().unwrap();
    Zone { key: [1; 16], name: name("seeds.example"), server: name("ns.example") }
}

/// A reply without its number. A refusal follows it, so that nothing waits.
fn resolver(reply: &[u8]) -> bool {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let refusal = [b"\x81\x05", &QUERY[4..]].concat();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut query = [0; 512];
            let (_, client) = server.recv_from(&mut query).unwrap();
            for bytes in [reply, &refusal] {
                server.send_to(&[&query[..2], bytes].concat(), client).unwrap();
            }
        });
        explained(look_up(&zone().name, server.local_addr().unwrap(), Duration::from_secs(20))).is_some()
    })
}

fn resolver_seeds() -> Vec<Vec<u8>> {
    vec![zone().answer(Seed::of(&[1; 16], 1), QUERY).unwrap()[2..].into()]
}

/// What to ask for, and the answers from their codes on. The last has its own tag and length.
fn tpm(input: &[u8]) -> bool {
    let ([asked], rest) = head(input);
    let answer = |stream: &mut UnixStream| {
        let mut answers = parts(rest).into_iter().peekable();
        while let Some(answer) =
            answers.next().filter(|_| stream.read(&mut [0; 4096]).is_ok_and(|len| len > 0))
        {
            stream.write_all(&if answers.peek().is_some() { tpm_answer(answer) } else { answer.into() })?;
        }
        Ok(())
    };
    serve(answer, |socket| {
        let (mut tpm, pcrs, part) =
            (Tpm::open(socket).unwrap(), weir_attest::tpm::Pcrs::USUAL, Base64(vec![1]));
        let done = match asked % 3 {
            0 => explained(tpm.identity("")).map(drop),
            1 => explained(tpm.quote("", pcrs, &[0; 32])).map(drop),
            _ => explained(tpm.seal(pcrs, b"a")).map(|sealed: Sealed| _ = explained(tpm.unseal(&sealed))),
        };
        explained(tpm.activate("", &Credential { blob: part.clone(), seed: part }));
        done.is_some()
    })
}

fn tpm_answer(answer: &[u8]) -> Vec<u8> {
    [&[0x80, 1][..], &(6 + answer.len() as u32).to_be_bytes(), answer].concat()
}

/// Put together from what a software TPM once said.
fn tpm_seeds() -> Vec<Vec<u8>> {
    let identity: Identity = serde_json::from_str(&weir_samples::text("v1/stored/identity.json")).unwrap();
    let evidence = Evidence::parse(weir_samples::text("v1/stored/evidence.json").as_bytes()).unwrap();
    let Report::Tpm(quote) = evidence.report else { panic!("the sample is not a TPM's") };
    // The code, any handle, and the size that comes with sessions.
    let after = |zeros: usize, rest: &[u8]| vec![[&vec![0; zeros], rest].concat()];
    let (done, absent) = (after(4, &[]), vec![0x18b_u32.to_be_bytes().to_vec()]);
    let index = |content: &[u8]| {
        let public =
            [&[0, 0, 0, 0, 0, 0, 0x20, 0, 0, 0, 0, 0][..], &(content.len() as u16).to_be_bytes()].concat();
        let chunks = content.chunks(512).flat_map(|chunk| after(8, &sized(chunk)));
        Vec::from_iter(after(4, &sized(&public)).into_iter().chain(chunks))
    };
    let (certificate, key) = (index(&identity.certificates[0]), after(12, &sized(&identity.attestation_key)));
    let values = Vec::from_iter(quote.pcrs.values().flat_map(|value| sized(value)));
    let pcrs = after(8, &[&[0, 0, 0, 1, 0, 0x0b, 3, 0xff, 0x73, 0, 0, 0, 0, 13][..], &values].concat());
    let signed = after(8, &[&sized(&quote.message), &quote.signature[..]].concat());
    let (object, secret) = (after(8, &[sized(b"a"), sized(b"b")].concat()), after(8, &sized(&[1; 32])));
    let activation = [&key, &certificate, &absent, &absent, &absent, &key].map(Clone::clone).concat();
    let talks: [&[&Vec<Vec<u8>>]; 3] = [
        &[&certificate, &absent, &certificate, &absent, &key, &done, &activation],
        &[&key, &pcrs, &signed, &done],
        &[&pcrs, &key, &object, &done, &key, &key, &key, &done, &secret, &done, &done, &done],
    ];
    let seed = |(asked, talk): (u8, &[&Vec<Vec<u8>>])| {
        let answers = talk.iter().flat_map(|answers| answers.iter().cloned());
        [vec![asked], join(answers.chain([tpm_answer(&done[0])]))].concat()
    };
    (0..).zip(talks).map(seed).collect()
}
