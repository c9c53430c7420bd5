//! When an attested sender marks.

use std::time::Duration;

use etherparse::PacketBuilder;
use weir_agent::attested::{Advice, Course, Paths};
use weir_assay::Fault;
use weir_assay::probe::Answer;
use weir_wire::{Address, Link, Time};

const SERVER: Address = Address::v4(0xc612_0101);

#[derive(Default)]
struct Network {
    cookies: Vec<[u8; 8]>,
    silences: u32,
}

struct Sender(Course, Network);

impl Paths for Network {
    fn probe(&mut self, _: Address, cookie: [u8; 8]) {
        self.cookies.push(cookie);
    }

    fn mtu(&mut self, _: Address) -> u32 {
        1500
    }

    fn is_silent(&mut self, _: Address) {
        self.silences += 1;
    }
}

fn at(millis: u64) -> Time {
    Time(0) + Duration::from_millis(millis)
}

impl Sender {
    /// A segment without data is a SYN.
    fn send(&mut self, millis: u64, sequence: u32, bytes: usize) -> Advice {
        let (builder, mut packet) =
            (PacketBuilder::ipv4([198, 18, 0, 1], [198, 18, 1, 1], 64).tcp(1, 80, sequence, 1), Vec::new());
        if bytes == 0 { builder.syn() } else { builder.ack(1) }.write(&mut packet, &vec![0; bytes]).unwrap();
        let headers = weir_wire::parse(Link::Raw, &packet).unwrap().unwrap();
        self.0.advise(at(millis), (&headers, &packet), 52, &mut self.1)
    }

    fn hear(&mut self, millis: u64, fault: Option<Fault>, wants_marks: bool) -> Option<Fault> {
        self.0.hear(at(millis), SERVER, &Answer { cookie: self.1.cookies[0], fault, wants_marks, second: 0 })
    }
}

#[test]
fn data_is_marked_only_while_a_gate_says_that_it_takes_the_marks_off() {
    let mut sender = Sender(Course::new(true, false), Network::default());
    assert_eq!([sender.send(0, 0, 0), sender.send(1, 1, 100)], [Advice::Mark, Advice::Plain]);
    sender.0.hear(at(2), SERVER, &Answer { cookie: [0; 8], fault: None, wants_marks: true, second: 0 });
    assert_eq!(sender.send(3, 1, 100), Advice::Plain, "that answer was forged");
    sender.hear(4, None, false);
    assert_eq!([sender.send(5, 1, 100), sender.send(3005, 1, 100)], [Advice::Mark, Advice::Plain]);

    let mut due = at(3005);
    while due != Time::NEVER {
        due = sender.0.poll(due, &mut sender.1);
    }
    assert!(
        sender.1.silences == 1 && (15..25).contains(&sender.1.cookies.len()),
        "{}",
        sender.1.cookies.len()
    );
}

#[test]
fn a_refused_token_is_reported_once_and_marks_nothing() {
    let mut sender = Sender(Course::new(true, false), Network::default());
    sender.send(0, 0, 0);
    assert_eq!(
        [1, 2].map(|millis| sender.hear(millis, Some(Fault::Stale), true)),
        [Some(Fault::Stale), None]
    );
    assert_eq!([sender.send(3, 0, 0), sender.send(3, 1, 100)], [Advice::Plain; 2]);
    sender.hear(1000, None, false);
    assert_eq!(sender.send(1001, 1, 100), Advice::Mark);
}

#[test]
fn under_congestion_means_that_the_gate_says_so_or_that_tcp_repeats_itself() {
    let mut sender = Sender(Course::new(false, false), Network::default());
    assert_eq!(sender.send(0, 0, 0), Advice::Plain);
    sender.hear(1, None, true);
    assert_eq!(sender.send(2, 1, 100), Advice::Mark);
    sender.hear(3000, None, false);
    let advice = [101, 201, 101, 301].map(|sequence| sender.send(3002, sequence, 100));
    assert_eq!(advice, [Advice::Plain, Advice::Plain, Advice::Mark, Advice::Mark]);
}

#[test]
fn a_packet_without_room_for_its_mark_lowers_the_applications_mtu() {
    let mut sender = Sender(Course::new(true, false), Network::default());
    sender.send(0, 0, 0);
    sender.hear(1, None, false);
    assert_eq!(
        [1408, 1409].map(|bytes| sender.send(2, 1, bytes)),
        [Advice::Mark, Advice::TooBig { mtu: 1448 }]
    );
    let quoted = (SERVER, &[0, 1, 0, 80, 0, 0, 0, 1][..]);
    sender.0.note_too_big(at(3), (SERVER, &[0, 1, 0, 80, 0, 0, 0, 2]), 600);
    sender.0.note_too_big(at(3), quoted, 1400);
    assert_eq!(sender.send(4, 1, 1408), Advice::TooBig { mtu: 1348 });
    sender.0.note_too_big(at(5), quoted, 68);
    assert_eq!([sender.send(6, 1, 1408), sender.send(6, 1, 400)], [Advice::Plain, Advice::Mark]);
}

#[test]
fn a_proxys_host_can_neither_fill_its_table_nor_get_a_second_mark() {
    let (mut course, mut network) = (Course::new(true, true), Network::default());
    let mut send = |host, to, payload: &[u8]| {
        let mut packet = Vec::new();
        PacketBuilder::ipv4([198, 18, 0, host], [198, 18, 1, to], 64)
            .udp(1, 2)
            .write(&mut packet, payload)
            .unwrap();
        let headers = weir_wire::parse(Link::Raw, &packet).unwrap().unwrap();
        course.advise(at(0), (&headers, &packet), 52, &mut network) == Advice::Mark
    };
    assert_eq!((0..=255).filter(|&to| send(1, to, b"")).count(), 128);
    let probe = weir_assay::probe::question(&weir_assay::Badge::from_bytes(&[0; 26]).unwrap(), 0, [0; 8]);
    assert_eq!([send(2, 200, b""), send(2, 200, &probe)], [true, false]);
}
