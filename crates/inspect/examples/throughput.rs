//! Times prevention on one core, over HTTP transfers that are built before the clock starts.
//!
//! `cargo run --release -p weir-inspect --example throughput -- RULES TEXT` takes the text bodies from `TEXT`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use etherparse::PacketBuilder;
use weir_inspect::{Inspector, KeyStore, Mode, Rules, Settings, Verdict};
use weir_wire::Time;

const TOTAL_BYTES: usize = 64 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, rules, text] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: RULES TEXT".into());
    };
    let (file, text, start) =
        (weir_text::decode(std::fs::read(rules)?), std::fs::read(text)?, Instant::now());
    let rules = Arc::new(Rules::parse(&[(rules, file)], &BTreeMap::new()));
    println!("{} rules compiled in {:.0?}", rules.loaded(), start.elapsed());

    let mut rng = fastrand::Rng::with_seed(1);
    let text: Vec<_> = text.into_iter().cycle().take(1 << 20).collect();
    let random: Vec<_> = (0..1 << 20).map(|_| rng.u8(..)).collect();
    for (name, upload, download) in [
        ("1 MiB text downloads", &[][..], &text[..]),
        ("1 MiB random downloads", &[], &random),
        ("1 MiB text uploads", &text, &[]),
        ("4 KiB text downloads", &[], &text[..4096]),
    ] {
        let ports = (20_000..).take(TOTAL_BYTES / (upload.len() + download.len()));
        let packets: Vec<_> = ports.flat_map(|port| exchange(port, upload, download)).collect();
        let (seconds, alerts) =
            (0..5).map(|_| run(&rules, &packets)).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let bits = 8.0 * packets.iter().map(Vec::len).sum::<usize>() as f64;
        println!("{name}: {:.2} Gbit/s, {alerts} alerts", bits / seconds / 1e9);
    }
    Ok(())
}

fn run(rules: &Arc<Rules>, packets: &[Vec<u8>]) -> (f64, usize) {
    let mut inspector =
        Inspector::new(rules.clone(), Settings { mode: Mode::Prevent, ..Settings::default() });
    let (keys, mut alerts, start) = (KeyStore::default(), Vec::new(), Instant::now());
    for packet in packets {
        assert_eq!(inspector.inspect(packet, Time(0), &keys, &mut alerts), Verdict::Pass);
    }
    (start.elapsed().as_secs_f64(), alerts.len())
}

/// A whole connection, with an acknowledgement for every second segment.
fn exchange(port: u16, upload: &[u8], download: &[u8]) -> Vec<Vec<u8>> {
    let method = if upload.is_empty() { "GET" } else { "POST" };
    let request = format!(
        "{method} /files/report.txt HTTP/1.1\r\nHost: www.example.com\r\nUser-Agent: curl/8.5.0\r\nAccept: */*\r\n\
         Content-Length: {}\r\n\r\n",
        upload.len()
    );
    let response =
        format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n", download.len());
    let (ends, mut next, mut packets) =
        ([([198, 18, 0, 1], port), ([198, 18, 0, 2], 80)], [0_u32; 2], Vec::new());
    let mut send = |side: usize, flag: Option<char>, bytes: &[u8]| {
        let (from, to) = (ends[side], ends[1 - side]);
        let tcp = PacketBuilder::ipv4(from.0, to.0, 64).tcp(from.1, to.1, next[side], u16::MAX);
        let tcp = if packets.is_empty() { tcp } else { tcp.ack(next[1 - side]) };
        let tcp = match flag {
            Some('S') => tcp.syn(),
            Some(_) => tcp.fin(),
            None => tcp,
        };
        let mut packet = Vec::new();
        tcp.write(&mut packet, bytes).unwrap();
        packets.push(packet);
        next[side] += bytes.len() as u32 + u32::from(flag.is_some());
    };
    (0..2).for_each(|side| send(side, Some('S'), b""));
    for (side, head, body) in [(0, request, upload), (1, response, download)] {
        for pair in [head.as_bytes(), body].concat().chunks(2 * 1460) {
            pair.chunks(1460).for_each(|segment| send(side, None, segment));
            send(1 - side, None, b"");
        }
    }
    (0..2).for_each(|side| send(side, Some('F'), b""));
    packets
}
