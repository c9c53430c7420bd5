//! Frames on their way through workers.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{iter, thread};

use weir_io::ports::{Mode, Options, Ports, WorkerIo};
use weir_wire::Frame;

use crate::namespace::{Tap, ip, isolated, run};
use crate::packets::{IP_AT, udp, udp_from};
use crate::rig::{self, BACK, FRONT, PATIENCE, TENANT, TENANT_V6, TUNNEL_PORT};

crate::in_both_modes!(
    frames_cross_between_workers_and_ports_many_times_over,
    moved_spare_and_heap_frames_are_sent_as_they_are,
    one_flush_sends_everything_and_nothing_comes_back_in,
    every_queue_is_served_and_every_worker_can_send,
    a_busy_port_does_not_starve_another,
    an_overflow_is_counted,
    a_link_that_goes_down_and_up_neither_spins_nor_stops_the_worker,
    large_packets_cross_whole,
    a_worker_that_polls_busily_forwards_and_never_sleeps,
);

fn numbered(number: u32) -> Vec<u8> {
    udp_from(4000, TENANT, 80, &number.to_be_bytes()).0
}

fn open_workers(mode: Mode, workers: Option<usize>) -> (Ports, Vec<WorkerIo>) {
    Ports::open(&rig::specs(), &rig::options(mode, workers), &rig::steering()).unwrap()
}

/// More frames than the pool has, so a leak or a double use shows.
fn frames_cross_between_workers_and_ports_many_times_over(mode: Mode) {
    rig::wire("numrxqueues 2 numtxqueues 2");
    let (ports, mut workers) = open_workers(mode, Some(2));
    let (outside, inside) = (Tap::new("outside"), Tap::new("inside"));
    let mut frames = Vec::new();
    for round in 0..1000 {
        let sent: BTreeSet<_> = (round * 100..).take(100).map(numbered).collect();
        sent.iter().for_each(|packet| outside.send(packet));
        let start = Instant::now();
        let mut count = 0;
        while count < sent.len() {
            assert!(start.elapsed() < PATIENCE, "round {round}");
            for receiver in 0..2 {
                workers[receiver].receive(&mut frames, 64);
                count += frames.len();
                frames.drain(..).for_each(|frame| workers[1 - receiver].send(BACK, frame).unwrap());
                workers.iter_mut().for_each(WorkerIo::flush);
            }
        }
        assert_eq!(sent.iter().map(|_| inside.next(PATIENCE).unwrap()).collect::<BTreeSet<_>>(), sent);
    }
    assert_eq!(ports.kernel_drops(), 0);
}

fn a_worker_that_polls_busily_forwards_and_never_sleeps(mode: Mode) {
    rig::wire("");
    let options = Options { busy_poll: true, home_cpu: Some(0), ..rig::options(mode, Some(1)) };
    let (_ports, mut workers) = Ports::open(&rig::specs(), &options, &rig::steering()).unwrap();
    let (outside, inside, worker) = (Tap::new("outside"), Tap::new("inside"), &mut workers[0]);
    // Each of these would otherwise last until the next heartbeat.
    let start = Instant::now();
    (0..1000).for_each(|_| worker.wait(None));
    assert!(start.elapsed() < PATIENCE);
    outside.send(&numbered(1));
    rig::receive(worker, 1).into_iter().for_each(|frame| worker.send(BACK, frame).unwrap());
    worker.wait(None);
    assert_eq!(inside.next(PATIENCE), Some(numbered(1)));
}

fn moved_spare_and_heap_frames_are_sent_as_they_are(mode: Mode) {
    rig::wire("");
    let (_ports, mut worker) = rig::open(mode);
    let (outside, inside) = (Tap::new("outside"), Tap::new("inside"));
    (0..2).for_each(|_| outside.send(&udp(TENANT_V6, 80).0));
    let mut frames = rig::receive(&mut worker, 2);
    frames[0].prepend(Frame::HEADROOM).unwrap().fill(6);
    frames[1].reframe(21, 60, 0).unwrap();
    frames.extend([worker.spare().unwrap(), Frame::copy_of(&numbered(1))]);
    frames[2].reset(1514).unwrap().fill(8);
    let expected: Vec<_> = frames.iter().map(|frame| frame.bytes().to_vec()).collect();
    frames.into_iter().for_each(|frame| worker.send(BACK, frame).unwrap());
    assert!(worker.send(2, Frame::copy_of(&numbered(2))).is_err());
    assert!(worker.send(BACK, Frame::copy_of(&[])).is_err());
    worker.wait(Some(Duration::ZERO));
    assert_eq!(inside.drain(), expected);
}

fn one_flush_sends_everything_and_nothing_comes_back_in(mode: Mode) {
    rig::wire("");
    let (_ports, mut worker) = rig::open(mode);
    let outside = Tap::new("outside");
    (0..150).for_each(|number| worker.send(FRONT, Frame::copy_of(&numbered(number))).unwrap());
    worker.flush();
    assert_eq!(outside.drain(), (0..150).map(numbered).collect::<Vec<_>>());
    assert!(rig::drain(&mut worker).is_empty());
}

fn every_queue_is_served_and_every_worker_can_send(mode: Mode) {
    rig::wire("numrxqueues 3 numtxqueues 3");
    let (outside, inside) = (Tap::new("outside"), Tap::new("inside"));
    let (default, receivers) = if mode == Mode::Xdp { (3, 3) } else { (1, 5) };
    for (asked, made, busy) in [(None, default, default), (Some(2), 2, 2), (Some(5), 5, receivers)] {
        let (_ports, mut workers) = open_workers(mode, asked);
        assert_eq!(workers.len(), made);
        (1..=200).for_each(|source_port| outside.send(&udp_from(source_port, TENANT, 80, &[]).0));
        let shares: Vec<_> = workers.iter_mut().map(|worker| rig::drain(worker).len()).collect();
        assert_eq!(shares.iter().sum::<usize>(), 200);
        assert_eq!(shares.iter().filter(|&&share| share > 0).count(), busy, "{shares:?}");
        for worker in &mut workers {
            worker.send(BACK, Frame::copy_of(&numbered(0))).unwrap();
            worker.flush();
        }
        assert_eq!(inside.drain().len(), made);
    }
}

fn a_busy_port_does_not_starve_another(mode: Mode) {
    rig::wire("");
    let (_ports, mut worker) = rig::open(mode);
    let (outside, inside) = (Tap::new("outside"), Tap::new("inside"));
    (0..200).for_each(|number| outside.send(&numbered(number)));
    (0..5).for_each(|_| inside.send(&udp("198.18.0.1", TUNNEL_PORT).0));
    thread::sleep(Duration::from_millis(100));
    let mut frames = Vec::new();
    worker.receive(&mut frames, 32);
    assert_eq!(frames.len(), 32);
    assert_eq!(frames.iter().filter(|frame| frame.origin == BACK as u32).count(), 5);
}

fn an_overflow_is_counted(mode: Mode) {
    rig::wire("");
    let (ports, mut worker) = rig::open(mode);
    let outside = Tap::new("outside");
    (0..10_000).for_each(|number| outside.send(&numbered(number)));
    let (mut frames, mut received) = (Vec::new(), 0);
    let start = Instant::now();
    while received + ports.kernel_drops() != 10_000 {
        assert!(start.elapsed() < PATIENCE, "{received} received, {} dropped", ports.kernel_drops());
        worker.receive(&mut frames, 256);
        received += frames.len() as u64;
        frames.drain(..).for_each(|frame| worker.recycle(frame));
    }
    assert!((4096..10_000).contains(&received));
}

fn a_link_that_goes_down_and_up_neither_spins_nor_stops_the_worker(mode: Mode) {
    rig::wire("");
    let (_ports, mut worker) = rig::open(mode);
    for link in ["front", "outside"] {
        ip(&format!("link set {link} down"));
        (0..100).for_each(|number| worker.send(FRONT, Frame::copy_of(&numbered(number))).unwrap());
        let start = Instant::now();
        let waits = iter::repeat_with(|| worker.wait(Some(Duration::from_millis(100))));
        let waits = waits.take_while(|()| start.elapsed() < Duration::from_millis(300)).count();
        assert!(waits < 10, "{waits} waits with {link} down");

        ip(&format!("link set {link} up"));
        rig::await_links();
        worker.flush();
        let outside = Tap::new("outside");
        outside.send(&numbered(777));
        let frame = rig::receive(&mut worker, 1).remove(0);
        worker.send(FRONT, frame).unwrap();
        worker.flush();
        assert_eq!(outside.drain().last(), Some(&numbered(777)));
    }
}

fn large_packets_cross_whole(mode: Mode) {
    // Older kernels' sockets take only a page.
    let has_pieces = weir_io::ports::kernel_version() >= Some((6, 6));
    let mtu = if mode == Mode::Xdp && !has_pieces { 3400 } else { 9000 };
    rig::wire(&format!("mtu {mtu} numrxqueues 2 numtxqueues 2"));
    let (_ports, mut worker) = rig::open(mode);
    let (outside, inside) = (Tap::new("outside"), Tap::new("inside"));
    let mut random = fastrand::Rng::with_seed(1);
    let mut payload = vec![0; mtu];
    random.fill(&mut payload);
    // Enough to go round the rings, with every length that ends near the end of a page.
    let near_ends = [3800, 7896].into_iter().flat_map(|end| end - 8..end + 8).filter(|&len| len < mtu - 28);
    for len in near_ends.chain([mtu - 28, 18]).cycle().take(3000) {
        let packet = udp_from(random.u16(1..), TENANT, 80, &payload[random.usize(..28)..][..len]).0;
        outside.send(&packet);
        let frame = rig::receive(&mut worker, 1).remove(0);
        worker.send(BACK, frame).unwrap();
        worker.flush();
        assert_eq!(inside.next(PATIENCE), Some(packet));
    }
}

#[test]
fn no_wake_is_lost() {
    isolated(|| {
        rig::wire("");
        let (_ports, mut worker) = rig::open(Mode::Packet);
        let (waker, turn) = (worker.waker(), AtomicU32::new(0));
        let start = Instant::now();
        waker.wake();
        worker.wait(Some(PATIENCE));
        assert!(start.elapsed() < PATIENCE);
        thread::scope(|scope| {
            scope.spawn(|| {
                for round in 0..2000 {
                    turn.store(2 * round + 1, Ordering::Relaxed);
                    waker.wake();
                    while turn.load(Ordering::Relaxed) % 2 == 1 && start.elapsed() < 10 * PATIENCE {
                        thread::yield_now();
                    }
                }
            });
            for _ in 0..2000 {
                let start = Instant::now();
                while turn.load(Ordering::Relaxed) % 2 == 0 {
                    worker.wait(Some(PATIENCE));
                }
                assert!(start.elapsed() < PATIENCE);
                turn.fetch_add(1, Ordering::Relaxed);
            }
        });
    });
}

fn virtio_header(segmentation: u8, segment_len: u16) -> Vec<u8> {
    let fields = [0, segment_len, IP_AT as u16 + 20, 6].map(u16::to_ne_bytes);
    [&[1, segmentation], fields.as_flattened()].concat()
}

#[test]
fn af_packet_finishes_checksums_and_counts_merged_packets() {
    const UDP_SEGMENTS: u8 = 5;
    isolated(|| {
        rig::wire("");
        run("ethtool -K outside tx on tso on");
        let (ports, mut worker) = rig::open(Mode::Packet);
        let outside = Tap::new("outside").with_offloads();
        let whole = udp_from(4000, TENANT, 80, b"odd");
        let flow = weir_wire::parse(weir_wire::Link::Ethernet, &whole.0).unwrap().unwrap().flow();
        let seed = !weir_wire::checksum::finish(weir_wire::checksum::pseudo_header(&flow, 17, 11));
        outside.send(&[virtio_header(UDP_SEGMENTS, 1000), udp_from(4000, TENANT, 80, &[0; 5000]).0].concat());
        outside.send(&[virtio_header(0, 0), whole.clone().set(IP_AT + 26, &seed.to_be_bytes()).0].concat());
        assert_eq!(rig::receive(&mut worker, 1)[0].bytes(), whole.0);
        assert_eq!(ports.kernel_drops(), 1);
    });
}

#[test]
fn a_congested_port_hands_frames_back_and_sends_the_rest_while_waiting() {
    isolated(|| {
        rig::wire("");
        run("tc qdisc add dev back root tbf rate 8kbit burst 2k limit 100m");
        let (ports, mut worker) = rig::open(Mode::Packet);
        let packet = udp_from(4000, TENANT, 80, &[0; 1400]).0;
        let taken = (0..50_000).take_while(|_| worker.send(BACK, Frame::copy_of(&packet)).is_ok()).count();
        assert!(taken < 50_000);
        run("tc qdisc del dev back root");
        let inside = Tap::new("inside");
        worker.send(BACK, Frame::copy_of(&packet)).unwrap();
        worker.wait(Some(Duration::ZERO));
        assert!(inside.next(PATIENCE).is_some());
        assert_eq!(ports.kernel_drops(), 0);
    });
}
