//! What crosses the edge of something trusted: the attested channel, a module's line, and an enclave's rings.

#[path = "../../node/src/daemon/enclave/chart.rs"]
#[expect(dead_code, reason = "the relay uses the rest")]
mod chart;
#[path = "../../attest/src/channel/tls.rs"]
#[expect(dead_code, reason = "its own crate uses the rest")]
mod tls;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weir_attest::channel::Endpoint;
use weir_attest::{Attester, Base64, Collateral, Key, Role, Source};
use weir_io::rings::{Copying, Host, Inside, Memory};
use weir_module::{Grant, Home, Line, Start};
use weir_wire::{Address, Frame};

use self::chart::Chart;
use self::tls::Tls;
use crate::evidence::{CHIP, tpm_evidence};
use crate::gate::{CLIENTS, DATE, PEACE, gate};
use crate::input::{Folder, explained, fields, head, join, parts, sized};
use crate::samples::{framed, ip_packets};
use crate::{Parser, Target};

pub const TARGET: Target = Target {
    name: "boundaries",
    parsers: &[
        Parser { name: "channel", check: channel, seeds: channel_seeds },
        Parser { name: "module", check: module, seeds: module_seeds },
        Parser { name: "line", check: line, seeds: line_seeds },
        Parser { name: "rings", check: rings, seeds: ring_seeds },
        Parser { name: "chart", check: chart, seeds: chart_seeds },
    ],
};

/// Of the first byte of an input: what this end does, and whether the parts bring their own lengths.
const ACCEPTS: u8 = 1;
const DEMANDS: u8 = 2;
const SHOWS: u8 = 4;
const UNFRAMED: u8 = 8;

static KEY: LazyLock<Key> = LazyLock::new(Key::generate);

fn sample(name: &str, line: usize) -> Vec<u8> {
    weir_samples::text(&format!("v1/messages/{name}.jsonl")).lines().nth(line).unwrap().into()
}

fn frame(kind: &[u8], body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), kind, body].concat()
}

/// The flags of an input, and its messages as they go on the wire.
fn wire(input: &[u8], kind: &[u8]) -> (u8, Vec<u8>) {
    let ([flags], rest) = head(input);
    let frames = || parts(rest).into_iter().flat_map(|part| frame(kind, part)).collect();
    (flags, if flags & UNFRAMED == 0 { frames() } else { rest.into() })
}

/// A peer's messages within TLS. None can hold evidence for this session, so an end that demands some never opens.
fn channel(input: &[u8]) -> bool {
    static LISTENER: LazyLock<TcpListener> = LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let ((flags, bytes), folder) = (wire(input, &[]), Folder::new());
    let has = |flag| flags & flag != 0;
    let (own, other) =
        (TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap(), LISTENER.accept().unwrap().0);
    let attester =
        Attester { source: Source::tpm(&folder.path("absent")), collateral: vec![Base64(vec![1])] };
    let (policy, collateral) = (CHIP.policy(), Collateral::default());
    let endpoint = Endpoint {
        shows: has(SHOWS).then_some((&attester, Role::Gate)),
        demands: has(DEMANDS).then_some((&policy, Role::Gate, &collateral)),
        at: Some(crate::borrowed::hardware::NOW),
        ..Endpoint::new(&KEY)
    };
    thread::scope(|scope| {
        scope.spawn(|| -> io::Result<u64> {
            let mut tls = Tls::open(other, &KEY, !has(ACCEPTS), Instant::now() + endpoint.patience).unwrap();
            tls.write_all(&bytes).and_then(|()| tls.close())?;
            io::copy(&mut tls, &mut io::sink())
        });
        match if has(ACCEPTS) { endpoint.accept(own) } else { endpoint.connect(own) } {
            Ok(mut channel) => {
                assert!(!has(DEMANDS));
                explained(channel.receive_document::<Value>(1 << 10)).is_some()
            }
            // The seeds get as far as the session's nonce, or the TPM.
            Err(error) => {
                let words = error.to_string();
                explained::<()>(Err(error));
                words.contains("nonce") || words.contains("absent")
            }
        }
    })
}

fn channel_seeds() -> Vec<Vec<u8>> {
    let hello =
        |demands, shows| json!({ "version": 1, "demands": demands, "shows": shows }).to_string().into();
    let evidence = serde_json::to_vec(&tpm_evidence(KEY.public())).unwrap();
    let (plain, document): (Vec<u8>, _) = (hello(false, false), br#"{"version":1}"#.to_vec());
    let seeds = [
        (UNFRAMED, [frame(&[], &plain), frame(&[], &document)].concat()),
        (ACCEPTS, join([plain, document])),
        (DEMANDS, join([hello(false, true), sample("channel-offer", 0), evidence])),
        (SHOWS | ACCEPTS, join([hello(true, false), sample("channel-reply", 0), sample("channel-reply", 3)])),
    ];
    seeds.map(|(flags, bytes)| [vec![flags], bytes].concat()).into()
}

/// A host's start, a verifier's grant, and batches of packets. No number is given twice within a batch.
fn module(input: &[u8]) -> bool {
    let (parts, (mut host, own)) = (parts(input), UnixStream::pair().unwrap());
    let [start, grant, batches @ ..] = &parts[..] else { return false };
    let Ok(grant) = serde_json::from_slice::<Grant>(grant) else { return false };
    thread::scope(|scope| {
        scope.spawn(|| explained(weir_module::serve(own, Home::Machine)));
        let mut ask = move |kind, body: &[u8]| {
            let (mut head, mut answer) = ([0; 5], Vec::new());
            host.write_all(&frame(&[kind], body)).and_then(|()| host.read_exact(&mut head)).ok()?;
            let length = u32::from_be_bytes(*head.first_chunk()?);
            (&host).take(length.into()).read_to_end(&mut answer).ok().map(|_| answer)
        };
        // Any other request might be for this machine's TPM.
        let mut hold = || {
            ask(0, start)?;
            let key: Result<[u8; 32], String> = serde_json::from_slice(&ask(0, b"\"key\"")?).ok()?;
            ask(0, json!({ "install": Base64(grant.seal(&key.ok()?).unwrap()) }).to_string().as_bytes())
        };
        let is_held = hold().is_some();
        let marks = |answer: Vec<u8>| {
            let (mut reader, mut numbers) = (weir_attest::Reader::new("seals", &answer), Vec::new());
            while !reader.rest().is_empty() {
                numbers.extend(reader.sized().unwrap().first_chunk::<4>());
            }
            assert!(numbers.is_sorted_by(|a: &[u8; 4], b| a < b));
            numbers.len()
        };
        is_held && batches.iter().map_while(|batch| ask(1, batch)).map(marks).sum::<usize>() > 0
    })
}

fn module_seeds() -> Vec<Vec<u8>> {
    let packets = ip_packets().into_iter().take(3).flat_map(|it| [sized(&[b'/'; 34]), sized(&it)].concat());
    let batch = Vec::from_iter((DATE + 1).to_be_bytes().into_iter().chain(packets));
    let seed = |(_, badge, key): &(_, weir_assay::Badge, [u8; 32])| {
        let rules = json!({ "kind": "proxy", "host_packets_per_second": 2 });
        let grant =
            json!({ "badge": Base64(badge.bytes().into()), "key": Base64(key.into()), "rules": rules });
        let start =
            String::from_utf8(sample("module-request", 0)).unwrap().replace("\"window\":2", "\"window\":0");
        join([start.into(), grant.to_string().into(), batch.clone()])
    };
    CLIENTS.iter().map(seed).collect()
}

/// A module's answers to a start, to a batch, and to a call for its TPM's identity.
fn line(input: &[u8]) -> bool {
    let (mut module, own) = UnixStream::pair().unwrap();
    module.write_all(&wire(input, &[0]).1).and_then(|()| module.shutdown(Shutdown::Write)).unwrap();
    let request: Value = serde_json::from_slice(&sample("module-request", 0)).unwrap();
    let start: Start = serde_json::from_value(request["start"]["start"].clone()).unwrap();
    let Some((mut line, _)) = explained(Line::open(own, start, true)) else { return false };
    let seals = explained(line.mark(DATE, [(None, &b"packet"[..])].into_iter()));
    explained(line.identity().and_then(|rest| rest()));
    seals.is_some()
}

fn line_seeds() -> Vec<Vec<u8>> {
    let answers =
        [sample("module-holding", 0), b"\0\0\0\x06\0\0\0\x01ab".into(), sample("module-holding", 1)];
    let unframed = answers.iter().flat_map(|answer| frame(&[0], answer));
    vec![[vec![0], join(&answers)].concat(), [UNFRAMED].into_iter().chain(unframed).collect()]
}

/// The layout of docs/enclave.md, with N of 4,096.
const CHUNKS: usize = 4096;
const INDICES_AT: usize = 5 * 128;
const RINGS_AT: usize = 4096 + (8 << 20);
const CHUNKS_AT: usize = RINGS_AT + 8 * (3 * CHUNKS + 4096);

/// How much to copy, and then the six indices, the words that fill all rings, and the first chunk's frame. The
/// enclave loses no frame.
fn rings(input: &[u8]) -> bool {
    // An enclave's memory is never given back.
    static ENDS: LazyLock<[Mutex<(File, Host, Inside)>; 2]> = LazyLock::new(|| {
        [Copying::Full, Copying::Headers].map(|copying| {
            let folder = Folder::new();
            let memory = Memory::create(&folder.path("rings"), 0).unwrap();
            let file = File::options().write(true).open(folder.path("rings")).unwrap();
            Mutex::new((file, Host::new(memory.clone()), Inside::new(memory, copying).unwrap()))
        })
    });
    let ([copying], rest) = head(input);
    let [indices, words, packet] = fields(rest);
    let (file, host, inside) =
        &mut *ENDS[usize::from(copying % 2)].lock().unwrap_or_else(PoisonError::into_inner);
    let write = |at: usize, bytes: &[u8]| file.write_all_at(bytes, at as u64).unwrap();
    head::<48>(indices)
        .0
        .chunks(8)
        .enumerate()
        .for_each(|(index, word)| write(INDICES_AT + 128 * index, word));
    write(RINGS_AT, &head::<64>(words).0.repeat((CHUNKS_AT - RINGS_AT) / 64));
    write(CHUNKS_AT + Frame::HEADROOM, &head::<1024>(packet).0);
    host.collect(16, |_, length, fill| fill(&mut vec![0; length]));
    host.request();

    let mut frames = Vec::new();
    inside.receive(&mut frames);
    let is_taken = !frames.is_empty();
    for (port, mut frame) in frames.into_iter().enumerate() {
        (port % 2 == 0).then(|| inside.complete(&mut frame));
        inside.send(port, frame).unwrap_or_else(|frame| inside.recycle(frame));
    }
    inside.request(1, Address::v4(1));
    inside.flush();
    let spare = Vec::from_iter(std::iter::from_fn(|| inside.spare()));
    assert_eq!(spare.len(), CHUNKS + 1024);
    spare.into_iter().for_each(|frame| inside.recycle(frame));
    is_taken
}

fn ring_seeds() -> Vec<Vec<u8>> {
    let word = ((Frame::HEADROOM as u64) << 20 | 300 << 8 | 1).to_ne_bytes();
    let seed = |(number, packet): (u8, &Vec<u8>)| {
        [vec![number], join([(1_u64 << 40).to_ne_bytes().repeat(6), word.repeat(8), framed(packet)])].concat()
    };
    (0..).zip(ip_packets().iter().step_by(3)).map(seed).collect()
}

/// A gate forwards by whatever chart it accepts, and accounts for every packet.
fn chart(input: &[u8]) -> bool {
    let Some(network) = explained(Chart::read(input)) else { return false };
    let mut gate = gate(PEACE);
    gate.set_network(network);
    gate.receive(&Vec::from_iter(ip_packets().iter().map(|packet| framed(packet))));
    gate.advance(Duration::from_millis(20));
    gate.stop();
    true
}

fn chart_seeds() -> Vec<Vec<u8>> {
    let v4 = r#"{"routes":[{"prefix":"0.0.0.0/0","mtu":70,"hops":[[9,"198.18.0.2",1],[9,null,2]]}],
        "interfaces":[{"index":9,"port":0,"mac":[2,0,0,0,0,1],"mtu":1500,"tags":[],"addresses":["198.18.0.1"]}],
        "neighbours":[[9,"198.18.0.2",[2,0,0,0,0,2]]]}"#;
    vec![sample("enclave-chart", 0), v4.into()]
}
