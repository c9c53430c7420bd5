//! Damaged rules and packets must not panic, hang or break a bound.

use fastrand::Rng;
use weir_inspect::{Limits, Mode, Settings, TlsPolicy, Verdict};
use weir_wire::tcp::ACK;

use crate::http::{chunked, gzip};
use crate::net::{MODES, Net, fragment, parse, rules};

const RULES: &str = r#"ipvar NET [198.18.0.0/15,2001:db8::/32,!198.18.9.9]
alert tcp $NET 1: <> $NET [80,25] (msg:"é"; content:"a|00|"; offset:1; depth:9; content:!"b"; distance:-2; within:4; sid:1;)
alert ip any any -> any any (byte_extract:1,0,n,multiplier 9; byte_jump:2,n,relative,align,post_offset -9; pcre:"/^[\w-]\x41{1,2}$/Ri"; sid:2;)
alert ip any any -> any any (byte_test:4,>,7,-1,relative,string,hex; isdataat:!9,relative; base64_decode:offset 2; base64_data; content:"a"; sid:3;)
alert tcp any any -> any any (uricontent:"/"; urilen:1<>9; file_data; content:"ab"; fast_pattern:1,1; nocase; flowbits:toggle,a; sid:4;)
alert ip any any -> any any (fragbits:M+; ipopts:any; ttl:1-99; flags:A+,12; icmp_id:1; threshold:type both,track by_src,count 2,seconds 1; sid:5;)
alert tcp any any -> any any (file_data; byte_jump:1,3,from_beginning; pcre:"/a/R"; byte_jump:0,0,from_end; sid:6;)"#;

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(..4) {
        let Some(at) = rng.choice(0..bytes.len()) else { return };
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 | 2 => drop(bytes.remove(at)),
            3 | 4 => bytes.insert(at, bytes[rng.usize(..bytes.len())]),
            _ => bytes[at] = rng.u8(..),
        }
    }
}

fn traffic(net: &mut Net, rng: &mut Rng, messages: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (side, mut bytes) = (rng.usize(..2), rng.choice(messages).unwrap().clone());
    damage(&mut bytes, rng);
    let offset = [0, 0, 0, rng.i32(-200..200), rng.i32(..)][rng.usize(..5)];
    let flags = if rng.u8(..8) == 0 { rng.u16(..64) } else { ACK };
    let mut packet = match rng.u8(..8) {
        0 => net.udp(side, &bytes),
        1 => net.ping(1, 1, &bytes),
        _ => net.tcp(side, offset, flags, &bytes),
    };
    net.next[side] = net.next[side].wrapping_add(if offset == 0 { bytes.len() as u32 } else { 0 });
    let mut packets = match rng.u8(..6) {
        0 => (0..bytes.len() + 8).step_by(24).map(|at| fragment(&packet, at, 8 * rng.usize(3..6))).collect(),
        _ => vec![std::mem::take(&mut packet)],
    };
    packets.iter_mut().for_each(|packet| {
        if rng.u8(..5) == 0 {
            damage(packet, rng);
        }
    });
    packets
}

fn messages() -> Vec<Vec<u8>> {
    vec![
        b"POST /a/%2e./%u0041?b HTTP/1.1\r\nCookie: a\r\n b\r\nContent-Length: 5\r\n\r\nab\0ab".into(),
        chunked("Content-Encoding: gzip\r\n", &gzip(&b"ab\0".repeat(999)), 9),
        chunked("Content-Encoding: deflate\r\n", b"\x78\x9cabcdef", 4),
        b"Content-Transfer-Encoding: base64\r\n\r\nYWI=\r\n--\r\n".into(),
        b"\x16\x03\x01\x00\x09\x01\x00\x00\x05\x03\x03abc".into(),
        b"\x01\x00\x01a\x00A".into(),
        Vec::new(),
    ]
}

#[test]
fn damaged_rules_load_or_are_skipped() {
    let (mut rng, lines, messages) = (Rng::with_seed(1), RULES.lines().collect::<Vec<_>>(), messages());
    for _ in 0..1500 {
        let mut text = format!("{}\n{}", lines[0], lines[rng.usize(1..lines.len())]).into_bytes();
        damage(&mut text, &mut rng);
        let mut net = Net::with(parse(&String::from_utf8_lossy(&text)).into(), Settings::default());
        for _ in 0..4 {
            traffic(&mut net, &mut rng, &messages).iter().for_each(|packet| _ = net.inspect(packet));
        }
    }
}

#[test]
fn damaged_packets_stay_within_the_limits_and_detection_drops_none() {
    let (mut rng, sets, messages) = (Rng::with_seed(2), [rules(RULES), rules(RULES)], messages());
    let limits = Limits { connections: 8, connection_bytes: 8000, total_bytes: 300_000 };
    let mut settings = Settings { limits, tls: Some(TlsPolicy::default()), ..Settings::default() };
    let mut net = Net::with(sets[0].clone(), settings);
    for round in 0..40_000 {
        if round % 50 == 0 {
            settings.mode = MODES[rng.usize(..2)];
            net.inspector.swap(sets[rng.usize(..2)].clone(), settings);
            (net.v6, net.ports) = (rng.bool(), [rng.u16(2000..2004), [25, 80, 80][rng.usize(..3)]]);
            net.now.0 += rng.u64(..100_000_000_000);
        }
        for packet in traffic(&mut net, &mut rng, &messages) {
            assert!(net.inspect(&packet) == Verdict::Pass || settings.mode == Mode::Prevent);
        }
        let usage = net.inspector.usage();
        assert!(usage.connections <= 8 && usage.connection_bytes < 600_000, "{usage:?}");
        net.alerts.clear();
    }
}
