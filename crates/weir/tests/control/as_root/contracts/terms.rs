//! What a gate accepts, and what its host can no longer change.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::Duration;

use weir_attest::Key;
use weir_contract::Party;
use weir_lab::Family;
use weir_rpki::testing::Rpki;

use super::super::rig::{SERVERS, eventually};
use super::{Market, PINNED};

const STATELESS: (&str, &str) = ("", "stateless = true");

#[test]
#[ignore = "needs root"]
fn only_the_tenants_signature_changes_its_rules() {
    let market = Market::new();
    let (rig, _daemon) = (&market.rig, market.rig.start());
    rig.json("rule add --tenant four allow proto udp");
    market.write("bad.txt", "\u{feff}198.18.0.0/15 ; all\r\n");
    market.draft(1, "drop src @bad.txt proto udp", STATELESS);
    assert_eq!(market.ask("submit"), "version 1");
    assert_eq!(rig.reaches(), [false, true]);
    assert_eq!(rig.json("rule list")["rules"][0]["left_out"], true);

    for change in ["rule add allow", "exempt 198.18.0.0/15", "monitor on", "feed add vouched 198.18.1.0/24"] {
        rig.ctl(&format!("{change} --tenant four")).refused("is under contract");
        assert!(rig.ctl(change).stderr.contains("not apply to tenants under contract: four"), "{change}");
    }
    market.configure(&format!("{PINNED}\nmonitor = true"), "");
    rig.json("reload");
    assert_eq!(rig.reaches(), [false, true]);
    for (offer, cause) in [("", "not_offered"), ("contract_signer_file = 'HERE/peer.key.pub'", "wrong_key")] {
        market.configure(offer, "");
        rig.ctl("reload").refused(&format!("the contract of `four` must end first: {cause}"));
    }

    market.draft(2, "drop proto udp", ("", "stateless = true\nexempt = ['198.18.1.0/24']"));
    assert_eq!(market.ask("submit"), "version 2");
    assert_eq!(rig.reaches(), [true, true]);
    market.draft(3, "drop proto udp", STATELESS);
    assert_eq!(market.ask("submit"), "version 3");
    assert!(rig.ctl("contract list --tenant four").text().ends_with("\ndrop proto udp\n"));
    assert!(rig.ctl("metrics").text().contains("weir_contract_version{tenant=\"Four\"} 3\n"));
    assert_eq!(rig.json("contract end Four")["state"], "ended_by_host");
    assert_eq!(rig.reaches(), [true, true]);
    assert_eq!(rig.json("rule list")["rules"][0]["left_out"], false);
    assert_eq!([market.ask("status"), market.ask("submit")], ["ended_by_host", "ended"]);
}

#[test]
#[ignore = "needs root"]
fn terms_that_do_not_fit_are_refused_by_name_also_after_a_restart() {
    let market = Market::new();
    let daemon = market.rig.start();
    market.draft(5, "drop dport 1", STATELESS);
    assert_eq!(market.ask("status"), "no_contract");
    let sound = market.read("four.toml");
    for (from, to, reason) in [
        ("'FOUR'", "'six'", "not_offered"),
        ("four.key", "peer.key", "wrong_key"),
        (".0/24", ".0/25", "other_prefixes"),
        ("stateless = true", "", "host_policy"),
        ("stateless = true", "grantors = ['198.18.9.9']", "other_path"),
        ("appraisal.toml", "vendors.toml", "unattested"),
    ] {
        market.write("four.toml", &sound.replace(from, to));
        assert_eq!(market.ask("submit"), reason);
    }
    for (rules, cause) in
        [("\ndrop dst 198.18.0.0/15", ":2: beyond_prefixes"), ("limit 1mbit", ":1: not_stateless")]
    {
        market.draft(5, rules, STATELESS);
        market.weir("contract submit HERE/four.toml").refused(&format!("four.rules{cause}"));
    }
    let submit = |version, rules, terms| {
        market.draft(version, rules, ("", terms));
        market.ask("submit")
    };
    assert_eq!([(); 2].map(|()| submit(5, "drop dport 1", "feeds = true")), ["version 5"; 2]);
    assert_eq!(submit(6, "", "feeds = true\ncover = 'headers'"), "other_scope");

    drop(daemon);
    let _daemon = market.rig.start();
    assert_eq!([4, 5].map(|version| submit(version, "", "feeds = true")), ["old_version"; 2]);
    assert_eq!(submit(5, "drop dport 1", "feeds = true"), "version 5");
    assert_eq!([market.ask("abort"), market.ask("submit")], ["aborted_by_tenant", "ended"]);
    assert_eq!(submit(6, "", "feeds = true\ncover = 'headers'"), "version 6");
}

#[test]
#[ignore = "needs root"]
fn a_checklist_proves_the_prefixes_until_it_is_revoked() {
    let (market, now) = (Market::new(), weir_contract::now().as_secs());
    let (folder, own) = (market.folder.path(), market.read("four.key.pub"));
    let sound = || Rpki::new(&SERVERS.prefix(Family::V4), own.as_bytes(), now);
    sound().write(folder).unwrap();
    market.configure(
        "contract = 'rpki'",
        "[contracts]\ntrust_anchors = ['HERE/ta.tal']\nrpki_cache = 'HERE/cache'",
    );
    let _daemon = market.rig.start();
    market.draft(1, "drop", STATELESS);
    assert_eq!(market.ask("submit"), "no_checklist");

    market.draft(
        1,
        "drop proto udp",
        ("", "stateless = true\nchecklist = 'checklist.sig'\nrpki_cache = 'cache'"),
    );
    let (mut expired, mut revoked) = (sound(), sound());
    expired.signer.valid = now - 200..=now - 100;
    (revoked.signer.revoked, revoked.crl_number) = (true, revoked.crl_number + 1);
    for (rpki, answer) in [
        (&Rpki::new("198.18.2.0/25", own.as_bytes(), now), "beyond_prefixes"),
        (&Rpki::new(&SERVERS.prefix(Family::V4), b"another key", now), "wrong_key"),
        (&expired, "expired_checklist"),
        (&revoked, "revoked_checklist"),
        (&sound(), "version 1"),
    ] {
        rpki.write(folder).unwrap();
        assert_eq!(market.ask("submit"), answer);
    }
    assert_eq!(market.rig.reaches(), [false, true]);
    revoked.write(folder).unwrap();
    eventually("the gate has seen the revocation", || market.ask("status") == "proof_lapsed");
    assert_eq!(market.rig.reaches(), [true, true]);
}

#[test]
#[ignore = "needs root"]
fn the_tenant_can_recompute_a_fractional_verdict_and_the_host_cannot_learn_it() {
    let market = Market::new();
    let (rig, daemon) = (&market.rig, market.rig.start());
    market.draft(1, "allow dport 4001\ndrop 50% proto udp", STATELESS);
    assert_eq!(market.ask("submit"), "version 1");
    assert!(rig.reaches()[1]);
    assert_eq!(rig.explain("").json()["verdict"], "secret");

    let (server, client) = (rig.back.far.address, &rig.front.near.host);
    let [receiver, last] =
        [4000, 4001].map(|port| market.tenant().enter(|| Ok(UdpSocket::bind(("0.0.0.0", port))?)).unwrap());
    let senders: Vec<_> = (0..64).map(|_| market.socket(client)).collect();
    last.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let settle = || {
        senders[0].send_to(b"", server.socket(Family::V4, 4001)).and_then(|_| last.recv(&mut [0])).unwrap()
    };
    settle();
    market.capturing(client, "HERE/sent.pcap", || {
        (0..).zip(&senders).for_each(|(n, it)| drop(it.send_to(&[n], server.socket(Family::V4, 4000))));
        settle()
    });
    receiver.set_nonblocking(true).unwrap();
    let mut byte = [0];
    let arrived: BTreeSet<_> =
        std::iter::from_fn(|| receiver.recv(&mut byte).ok().map(|_| byte[0])).collect();

    market.weir("replay HERE/sent.pcap --contract HERE/four.toml --verdicts HERE/verdicts.csv").text();
    let verdicts = market.read("verdicts.csv");
    let judged = verdicts.lines().filter(|line| line.ends_with(",2")).zip(0..);
    let passed: BTreeSet<u8> = judged.filter(|(line, _)| line.contains("forward")).map(|(_, n)| n).collect();
    assert!(arrived == passed && (10..54).contains(&passed.len()), "{arrived:?} {passed:?}");

    let log = daemon.stop().unwrap().into_bytes();
    let key = Party::rules_key(&Key::parse(market.read("four.key").as_bytes()).unwrap(), "four");
    let written = rig.gate().enter(|| {
        let files = std::fs::read_dir("/run")?.filter_map(|entry| std::fs::read(entry.ok()?.path()).ok());
        Ok(files.flatten().chain(log).collect::<Vec<_>>())
    });
    let (written, hex) = (written.unwrap(), weir_attest::Hex(key.into()).to_string());
    let holds = |part: &[u8]| written.windows(part.len()).any(|window| window == part);
    assert!(holds(b"rules_version") && !holds(&key) && !holds(hex.as_bytes()));
    assert!(!holds(format!("{},{},{},{}", key[0], key[1], key[2], key[3]).as_bytes()));
}
