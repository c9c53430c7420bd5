//! Uploads of text that go as fast as they can.

use std::io::{self, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Host;

const PORT: u16 = 80;
const PATIENCE: Duration = Duration::from_secs(10);
const WORDS: &str = "the of and to in is that for it as with was on be by at this from or have an they which one you \
    <div class=\"row\"> </div> <p> </p> <a href=\"/index.html\"> </a> network packet server client address 2048 17";

/// Uploads from each of the hosts to `to`, which leads to `sink`. After a fifth of `time`, it returns the bytes that
/// arrive in `time`, and what `meters` has added meanwhile.
pub(crate) fn upload_for<const N: usize>(
    time: Duration,
    (hosts, to, sink): (&[&Host], std::net::IpAddr, &Host),
    meters: impl Fn() -> Result<[Duration; N]>,
) -> Result<(f64, [Duration; N], Duration)> {
    let listener = sink.enter(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
    let connect = |host: &&Host| {
        let sender = host.enter(|| Ok(TcpStream::connect_timeout(&SocketAddr::new(to, PORT), PATIENCE)?))?;
        Ok([sender, listener.accept()?.0])
    };
    let (pairs, text) = (hosts.iter().map(connect).collect::<Result<Vec<_>>>()?, text());
    let (is_over, arrived) = (AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        for [sender, receiver] in &pairs {
            scope.spawn(|| send(sender, &text, &is_over));
            scope.spawn(|| receive(receiver, &arrived, &is_over));
        }
        let read = |pause| {
            thread::sleep(pause);
            meters().map(|meters| (arrived.load(Relaxed), meters, Instant::now()))
        };
        let readings = read(time / 5).and_then(|first| Ok((first, read(time)?)));
        is_over.store(true, Relaxed);
        let (first, last) = readings?;
        Ok((
            (last.0 - first.0) as f64,
            std::array::from_fn(|at| last.1[at].saturating_sub(first.1[at])),
            last.2 - first.2,
        ))
    })
}

fn text() -> Vec<u8> {
    let (words, mut random) = (Vec::from_iter(WORDS.split_whitespace()), fastrand::Rng::with_seed(0));
    (0..50_000).flat_map(|_| words[random.usize(..words.len())].bytes().chain(*b" ")).collect()
}

fn send(mut stream: &TcpStream, text: &[u8], is_over: &AtomicBool) -> io::Result<()> {
    stream.set_write_timeout(Some(Duration::from_millis(50)))?;
    stream.write_all(
        b"POST /upload HTTP/1.1\r\nHost: www.example.com\r\nContent-Length: 1000000000000\r\n\r\n",
    )?;
    let mut at = 0;
    while !is_over.load(Relaxed) {
        at = (at + stream.write(&text[at..]).or_else(unless_slow)?) % text.len();
    }
    Ok(())
}

fn receive(mut stream: &TcpStream, arrived: &AtomicU64, is_over: &AtomicBool) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_millis(50)))?;
    let mut buffer = vec![0; 1 << 18];
    while !is_over.load(Relaxed) {
        arrived.fetch_add(stream.read(&mut buffer).or_else(unless_slow)? as u64, Relaxed);
    }
    Ok(())
}

fn unless_slow(error: io::Error) -> io::Result<usize> {
    if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) }
}
