//! Seeds in DNS. Queries are written by hand, so that the library is not only checked against itself.

use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use weir_agent::seeds::{self, Zone};
use weir_police::puzzle::Seed;

use crate::gate::KEY;

const PATIENCE: Duration = Duration::from_secs(30);
const TXT: u8 = 16;

fn zone() -> Zone {
    Zone { key: KEY, name: "Seeds.example.com.".parse().unwrap(), server: "ns.example.com".parse().unwrap() }
}

fn query(name: &str, kind: u8) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    [7, 7, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, kind, 0, 1]).collect()
}

#[test]
fn the_server_answers_for_its_name_alone() {
    let seed = Seed::of(&KEY, 6_000_000);
    // The flags, and the numbers of answers and of authority records.
    let cases = [
        ("sEEds.example.COM", TXT, [0x84, 0, 1, 0]),
        ("seeds.example.com", 255, [0x84, 0, 1, 0]),
        ("seeds.example.com", 2, [0x84, 0, 1, 0]),
        ("seeds.example.com", 6, [0x84, 0, 1, 0]),
        ("seeds.example.com", 1, [0x84, 0, 0, 1]),
        ("a.seeds.example.com", TXT, [0x84, 3, 0, 1]),
        ("example.com", TXT, [0x80, 5, 0, 0]),
        ("seeds.example.com", 252, [0x80, 5, 0, 0]),
    ];
    for (name, kind, expected) in cases {
        let query = query(name, kind);
        let answer = zone().answer(seed, &query).unwrap();
        assert_eq!([answer[2], answer[3], answer[7], answer[9]], expected, "{name} {kind}");
        assert!(answer.starts_with(&[7, 7]) && answer[12..].starts_with(&query[12..]));
        assert!(answer.len() <= query.len() + 64);
    }
    assert!(
        zone().answer(seed, &query("seeds.example.com", TXT)).unwrap().ends_with(seed.to_string().as_bytes())
    );
}

#[test]
fn answers_and_rubbish_get_no_answer_and_panic_nothing() {
    let (zone, seed, mut random) = (zone(), Seed::of(&KEY, 1), fastrand::Rng::with_seed(1));
    let query = query("seeds.example.com", TXT);
    let mut answer = zone.answer(seed, &query).unwrap();
    assert_eq!(zone.answer(seed, &answer), None);
    assert!((0..query.len()).all(|len| zone.answer(seed, &query[..len]).is_none()));
    answer[2] = 0;
    for _ in 0..50_000 {
        let mut damaged = random.choice([&query, &answer]).unwrap().clone();
        for _ in 0..3 {
            let at = random.usize(..damaged.len());
            damaged[at] = if random.bool() { random.u8(..66) } else { random.u8(..) };
        }
        assert!(zone.answer(seed, &damaged).is_none_or(|answer| answer.len() <= 512));
    }
}

#[test]
fn a_look_up_gets_the_current_seed_and_names_a_failure() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (server, before) = (socket.local_addr().unwrap(), seeds::current(&KEY));
    thread::spawn(move || zone().serve(&socket));
    let look_up = |name: &str| seeds::look_up(&name.parse().unwrap(), server, PATIENCE);
    let seed = look_up("seeds.example.com").unwrap();
    assert!([before, seeds::current(&KEY)].contains(&seed));
    assert_eq!(look_up("a.seeds.example.com").unwrap_err().to_string(), "the answer is NameError");

    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let outcome = seeds::look_up(&zone().name, silent.local_addr().unwrap(), Duration::from_millis(20));
    assert_eq!(outcome.unwrap_err().to_string(), "no answer");
}

#[test]
fn a_look_up_passes_over_answers_to_other_queries() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let server = socket.local_addr().unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 512];
        let (len, client) = socket.recv_from(&mut buffer).unwrap();
        let [mut stray, answer] =
            [9, 5].map(|number| zone().answer(Seed::of(&KEY, number), &buffer[..len]).unwrap());
        stray[0] ^= 1;
        [stray, vec![1, 2, 3], answer].map(|reply| socket.send_to(&reply, client).unwrap())
    });
    assert_eq!(seeds::look_up(&zone().name, server, PATIENCE).unwrap(), Seed::of(&KEY, 5));
}

#[test]
fn the_hosts_resolvers_are_read_from_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(seeds::host_resolvers(file.path()).unwrap_err().to_string().contains("names no server"));
    std::fs::write(
        &file,
        "# nameserver 192.0.2.9\nsearch x\nnameserver\t192.0.2.1 # a\r\nnameserver 2001:db8::1\n",
    )
    .unwrap();
    let servers = seeds::host_resolvers(file.path()).unwrap();
    assert_eq!(servers, ["192.0.2.1:53", "[2001:db8::1]:53"].map(|server| server.parse().unwrap()));
}
