//! Datagrams that softflowd 1.1.0 and pmacct 1.7.7 made of one synthetic capture, each after its length in two bytes.
//!
//! The capture lasts four seconds. It holds 4,000 NTP replies of 468 bytes for 198.19.0.7, 2,000 SYNs for
//! 2001:db8:2::7, a connection of 400 packets with SYN, FIN and RST among them, 20 ICMP errors and 20 fragments.

use crate::rig::{Rig, exporter};

/// Each with its sampling rate, if it states one.
pub(crate) const FILES: [(&str, Option<u32>); 8] = [
    ("softflowd-v9", Some(1)),
    ("softflowd-v9-sampled", Some(7)),
    ("softflowd-ipfix", Some(1)),
    ("softflowd-ipfix-sampled", Some(7)),
    ("softflowd-ipfix-biflow", Some(1)),
    ("pmacct-v9", None),
    ("pmacct-ipfix-sampled", Some(7)),
    ("pmacct-sflow", Some(100)),
];

pub(crate) fn datagrams(name: &str) -> Vec<Vec<u8>> {
    let file = std::fs::read(format!("tests/data/{name}.bin")).unwrap();
    let mut rest = &file[..];
    let next = || {
        let length = u16::from_be_bytes(rest.split_off(..2)?.try_into().unwrap());
        rest.split_off(..usize::from(length)).map(Vec::from)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn real_exporters_show_the_floods_and_nothing_else() {
    for (name, rate) in FILES {
        let mut rig = Rig::with(exporter(), 1_000_000);
        let mut settings = weir_detect::Settings::new(vec!["198.19.0.0/20".parse().unwrap()], 1_000_000);
        // The floods together fill the link, which must not hide whom each is for.
        for level in [&mut settings.host, &mut settings.prefix, &mut settings.tenant] {
            (level.bps, level.pps) = (u64::MAX, u64::MAX);
        }
        rig.judge.configure(vec![Some(settings)]);
        rig.wait(100);
        datagrams(name).iter().for_each(|datagram| rig.send(datagram));
        rig.wait(10_000);
        assert_eq!(
            (rig.counts().sampling, rig.counts().restarts, rig.ignored()),
            (rate, 0, vec![]),
            "{name}"
        );
        // pmacct leaves out fragments whose first piece it has not seen.
        let error = (rig.packets / 6_440.0 - 1.0).abs();
        assert!(error < if rate > Some(1) { 0.15 } else { 0.004 }, "{name} {}", rig.packets);
        // At one in 100, the SYNs are too few samples to be sure of.
        let floods = &["198.19.0.7 ntp", "2001:db8:2::7 syn"][..if rate < Some(100) { 2 } else { 1 }];
        assert_eq!(rig.incidents(), floods, "{name}");
    }
}
