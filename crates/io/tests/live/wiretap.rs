//! A wiretap on `front` sees what crosses the link, and says when that is not what a wire would carry.

use std::time::{Duration, Instant, SystemTime};

use weir_io::ports::{Tapped, Wiretap};

use crate::namespace::{Tap, ip, isolated, run};
use crate::packets::{IP_AT, udp, udp_from};
use crate::rig::{self, PATIENCE, TENANT};

/// Waits for exactly `count` frames, and keeps what `read` makes of each.
fn tapped<T>(tap: &mut Wiretap, count: usize, read: impl Fn(Tapped<'_>) -> T) -> Vec<T> {
    let (start, mut frames) = (Instant::now(), Vec::new());
    while frames.len() < count {
        assert!(start.elapsed() < PATIENCE, "{} of {count} frames came", frames.len());
        tap.watch(PATIENCE, |frame| frames.push(read(frame)));
    }
    tap.watch(Duration::ZERO, |frame| panic!("one more came: {frame:?}"));
    assert_eq!(frames.len(), count);
    frames
}

#[test]
fn whole_frames_show_in_both_directions_with_their_time_and_tag() {
    isolated(|| {
        rig::wire("mtu 9000");
        let mut tap = Wiretap::open("front").unwrap();
        let (outside, own) = (Tap::new("outside"), Tap::new("front"));
        let (longest, small) = (udp_from(1, TENANT, 80, &[7; 8_972]), udp(TENANT, 80));
        let for_another = small.clone().set(0, &[2, 9, 9, 9, 9, 9]);
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let cases = [
            (&outside, longest.clone(), longest, false, None),
            (&outside, for_another.clone(), for_another, false, None),
            (&outside, small.clone().tagged(&[0x8100]), small.clone(), false, Some(11)),
            (&own, small.clone(), small, true, None),
        ];
        for (end, sent, seen, outgoing, vlan) in cases {
            let before = now();
            end.send(&sent.0);
            tapped(&mut tap, 1, |frame| {
                assert_eq!((frame.bytes, frame.wire_len), (&seen.0[..], seen.0.len()));
                assert_eq!((frame.outgoing, frame.vlan, frame.merged), (outgoing, vlan, false));
                assert!((before..=now()).contains(&frame.time));
            });
        }
        assert_eq!(tap.missed(), 0);
    });
}

#[test]
fn a_frame_that_offloads_have_yet_to_finish_is_marked() {
    isolated(|| {
        rig::wire("");
        let mut tap = Wiretap::open("front").unwrap();
        let outside = Tap::new("outside").with_offloads();
        // Each starts a `struct virtio_net_hdr`: nothing left to do; the checksum; that and cutting into datagrams.
        for (flags, kind, piece, payload, merged) in
            [(0, 0, 0, 100, false), (1, 0, 0, 100, true), (1, 5, 1_000, 3_000, true)]
        {
            let packet = udp_from(1, TENANT, 80, &vec![7; payload]);
            let fields = [0, piece, IP_AT as u16 + 20, 6].map(u16::to_ne_bytes);
            outside.send(&[&[flags, kind], fields.as_flattened(), &packet.0].concat());
            assert_eq!(
                tapped(&mut tap, 1, |frame| (frame.merged, frame.wire_len)),
                [(merged, packet.0.len())]
            );
        }
    });
}

#[test]
fn a_burst_waits_in_the_ring_and_what_overflows_is_counted_once() {
    const BURST: usize = 45_000;
    isolated(|| {
        rig::wire("");
        let mut tap = Wiretap::open("front").unwrap();
        let (own, packet) = (Tap::new("front"), udp(TENANT, 80));
        (0..BURST).for_each(|_| own.offer(&packet.0));
        let missed = tap.missed() as usize;
        assert!((1..=BURST - 40_000).contains(&missed), "{missed} were missed");
        let mut at_once = 0;
        tap.watch(PATIENCE, |_| at_once += 1);
        assert_eq!(at_once, 256);
        tapped(&mut tap, BURST - missed - at_once, |_| ());
        own.send(&packet.0);
        tapped(&mut tap, 1, |_| ());
        assert_eq!(tap.missed(), 0);
    });
}

#[test]
fn the_interface_is_promiscuous_only_while_it_is_tapped() {
    isolated(|| {
        rig::wire("");
        let before = ip("link show front");
        let promiscuity =
            |count| run("ip -details link show front").contains(&format!("promiscuity {count} "));
        let tap = Wiretap::open("front").unwrap();
        assert!(promiscuity(1));
        drop(tap);
        // A program that another test is starting holds a copy of the socket for a moment.
        rig::eventually("the interface is as before", || promiscuity(0));
        assert_eq!(ip("link show front"), before);
    });
}

#[test]
fn each_warning_names_the_command_that_ends_it() {
    isolated(|| {
        rig::wire("");
        run("ethtool -K front gro on tso on gso on tx on");
        let warnings = || Wiretap::open("front").unwrap().warnings();
        let fixes: Vec<_> =
            warnings().iter().map(|text| text.split('`').nth(1).unwrap().to_owned()).collect();
        assert_eq!(
            fixes,
            ["gro", "tso", "gso", "tx"].map(|feature| format!("ethtool -K front {feature} off"))
        );
        fixes.iter().for_each(|fix| drop(run(fix)));
        assert_eq!(warnings(), [""; 0]);
    });
}

#[test]
fn an_unusable_interface_is_refused_by_name() {
    isolated(|| {
        let refusal = |name| Wiretap::open(name).err().unwrap().to_string();
        assert!(refusal("absent").contains("there is no interface `absent`"), "{}", refusal("absent"));
        assert!(refusal("lo").contains("is not an Ethernet interface"));
    });
}
