use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_wire::{Address, Flow, Frame, ip, proto};

use super::memory::Lane;
use super::*;

fn ends(copying: Copying) -> (Arc<Memory>, Host, Inside) {
    let memory = Memory::anonymous(0).unwrap();
    (memory.clone(), Host::new(memory.clone()), Inside::new(memory, copying).unwrap())
}

fn datagram(fill: u8) -> Vec<u8> {
    let mut frame = vec![fill; 1000];
    frame[12..14].copy_from_slice(&[8, 0]);
    let flow = Flow { family: weir_wire::Family::V4, src: Address::v4(1).bits, dst: Address::v4(2).bits };
    ip::write_header(&mut frame[14..], &flow, proto::UDP, 0);
    ip::write_udp_header(&mut frame[34..], 1, 2);
    frame
}

fn sent(host: &mut Host) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    host.collect(usize::MAX, |_, len, fill| fill(all.push_mut(vec![0; len])));
    all
}

#[test]
fn what_the_host_changes_after_the_copy_is_neither_judged_nor_sent() {
    for (copying, kept) in [(Copying::Full, 1000), (Copying::Headers, 128)] {
        let ((memory, mut host, mut inside), mut frames) = (ends(copying), Vec::new());
        assert!(host.offer(3, &datagram(7)));
        host.flush();
        inside.receive(&mut frames);
        memory.write(memory.chunk(0), &[9; CHUNK_BYTES]);
        let frame = frames.pop().unwrap();
        assert_eq!((frame.origin, &frame.bytes()[..kept]), (3, &datagram(7)[..kept]));
        inside.send(1, frame).unwrap();
        inside.flush();
        assert_eq!(sent(&mut host), [[&datagram(7)[..kept], &[9; 1000][kept..]].concat()]);
    }
}

#[test]
fn chunks_go_round_and_the_enclaves_own_packets_wait_for_a_slow_host() {
    let ((memory, mut host, mut inside), mut frames) = (ends(Copying::Headers), Vec::new());
    for round in 0..3 {
        assert_eq!((0..5000).filter(|_| host.offer(0, &datagram(round))).count(), memory.chunks);
        host.flush();
        (0..100).for_each(|_| inside.receive(&mut frames));
        frames.drain(10..).for_each(|frame| inside.recycle(frame));
        frames.drain(..).for_each(|frame| inside.send(0, frame).unwrap());
        inside.flush();
        assert_eq!(sent(&mut host), vec![datagram(round); 10]);

        let own = |n: &u16| {
            let mut frame = inside.spare().unwrap();
            frame.reset(2).unwrap().copy_from_slice(&n.to_be_bytes());
            inside.send(0, frame).map_err(|frame| inside.recycle(frame)).is_ok()
        };
        let taken: Vec<_> = (0..2000).filter(own).map(|n| n.to_be_bytes().to_vec()).collect();
        inside.flush();
        assert_eq!((taken.len(), sent(&mut host)), (Memory::OUTBOX, taken));
    }
    let asked = [(5, Address::v4(6)), (7, Address::v6(u128::MAX - 8))];
    asked.iter().for_each(|&(interface, address)| inside.request(interface, address));
    assert_eq!([(); 3].map(|()| host.request()), [Some(asked[0]), Some(asked[1]), None]);
    assert!(!host.offer(0, &[0; MAX_FRAME_BYTES + 1]));
}

#[test]
fn a_host_that_writes_anything_anywhere_costs_the_enclave_no_frame() {
    let ((memory, _, mut inside), mut rng) = (ends(Copying::Headers), fastrand::Rng::with_seed(1));
    let (mut frames, mut taken) = (Vec::new(), 0);
    for _ in 0..2000 {
        for (indices, entries, size) in
            [Lane::Inbound, Lane::Outbound, Lane::Requests].map(|lane| memory.lane(lane))
        {
            indices.iter().for_each(|&at| memory.atomic(at).store(rng.u64(..) >> rng.u32(..64), Relaxed));
            for _ in 0..20 {
                let slip = Slip {
                    chunk: rng.usize(..5000),
                    start: Frame::HEADROOM,
                    len: rng.usize(..2000),
                    port: rng.u8(..),
                };
                let word = if rng.bool() { slip.encode() } else { rng.u64(..) };
                memory.atomic(entries + 8 * rng.usize(..size)).store(word, Relaxed);
            }
        }
        memory.write(memory.chunk(rng.usize(..4096)) + Frame::HEADROOM, &datagram(rng.u8(..)));
        [super::memory::Word::ChartVersion, super::memory::Word::ChartBytes].iter().for_each(|&word| {
            memory.word(word).store(rng.u64(..).max(1) >> rng.u32(..64) & 0xffff_0000_0000_00ff, Relaxed)
        });
        assert!(
            rng.u8(..) > 0
                || memory.read_chart(0).is_none_or(|(_, chart)| chart.len() <= Memory::MAX_CHART_BYTES)
        );
        inside.receive(&mut frames);
        inside.request(1, Address::v4(1));
        taken += frames.len();
        for mut frame in frames.drain(..) {
            inside.complete(&mut frame);
            inside.send(rng.usize(..300), frame).unwrap_or_else(|frame| inside.recycle(frame));
        }
        inside.flush();
    }
    assert!(taken > 10_000 && inside.refused() > 10_000, "{taken} and {}", inside.refused());
    assert_eq!(std::iter::from_fn(|| inside.spare()).count(), memory.chunks + Memory::OUTBOX);
}

#[test]
fn the_released_layout_stays() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut frames) = (folder.path().join("rings"), Vec::new());
    let mut host = Host::new(Memory::create(&path, 0).unwrap());
    let memory = Memory::open(&path, 0).unwrap();
    let mut inside = Inside::new(memory.clone(), Copying::Full).unwrap();
    assert!(memory.write_chart(b"chart") && host.offer(3, b"lent"));
    host.flush();
    inside.receive(&mut frames);
    let mut own = inside.spare().unwrap();
    own.reset(3).unwrap().copy_from_slice(b"own");
    frames.into_iter().chain([own]).for_each(|frame| inside.send(1, frame).unwrap());
    inside.request(5, Address::v6(6 << 64 | 7));
    inside.flush();
    assert_eq!((sent(&mut host).len(), host.request().is_some()), (2, true));

    let file = std::fs::read(path).unwrap();
    let words = file.as_chunks::<8>().0.iter().enumerate().filter(|(_, word)| **word != [0; 8]);
    let parts = words.map(|(index, word)| (format!("byte {}", 8 * index), word.to_vec()));
    let length = ("length".into(), (file.len() as u64).to_be_bytes().into());
    weir_samples::same_bytes("v1/bytes/rings.txt", &Vec::from_iter(parts.chain([length])));
}
