//! A module on a thread, with swtpm. The tests stand in for its agent and its verifier.

use std::os::unix::net::UnixStream;

use etherparse::PacketBuilder;
use tempfile::TempDir;
use weir_assay::{Authority, ClientId, Limit, Scheme, Token};
use weir_attest::tpm::{Pcrs, Simulator, Tpm};
use weir_attest::{Base64, Hex};
use weir_module::{Grant, Home, Kind, Line, Origin, Platform, Rules, Saved, Spent, Start, serve};

const START: u32 = 1_800_000_000;

struct Host {
    tpm: Simulator,
    _folder: TempDir,
}

impl Host {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            tpm: Simulator::start(&folder.path().join("tpm"), &folder.path().join("maker")).unwrap(),
            _folder: folder,
        }
    }

    fn start(
        &self,
        (tenant, kind): (u8, Kind),
        saved: Option<Saved>,
        spent: Option<Spent>,
    ) -> (Line, Option<String>) {
        let (own, theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(|| serve(theirs, Home::Process(|| Ok(()))));
        let platform = Platform {
            tpm: self.tpm.socket(),
            pcrs: Pcrs::USUAL,
            tenant: Hex(vec![tenant; 32]),
            identity: 0,
            kind,
        };
        Line::open(own, Start { platform, second: START, saved, spent }, false).unwrap()
    }

    fn granted(&self, rules: Rules, (packets, seconds): (u32, u16), spent: Option<Spent>) -> Line {
        let mut line = self.start((1, rules.kind), None, spent).0;
        grant(&mut line, rules, Limit { packets, seconds }).unwrap();
        line
    }
}

fn rules(kind: Kind) -> Rules {
    Rules { kind, programs: Vec::new(), cgroups: Vec::new(), host_packets_per_second: None }
}

fn grant(line: &mut Line, rules: Rules, limit: Limit) -> std::io::Result<()> {
    let token =
        Token { verifier: 1, serial: 0, priority: 0, client: ClientId(1), expires: START + 10_000, limit };
    let (badge, key) = Authority::new(Scheme::Symmetric, [1; 32]).issue(&token, || [0; 32]);
    let grant = Grant { badge: Base64(badge.bytes().into()), key: Base64(key.into()), rules };
    let proof = line.prove(b"cookie")?()?;
    line.install(&grant.seal(&proof.key).unwrap())
}

fn packet(host: u8) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv4([198, 18, 0, host], [198, 18, 1, 1], 64)
        .udp(1, 2)
        .write(&mut packet, b"data")
        .unwrap();
    packet
}

/// The numbers that so many packets from one host get.
fn numbers(line: &mut Line, (later, host): (u32, u8), origin: Option<&Origin>, count: usize) -> Vec<u32> {
    let packet = packet(host);
    let seals = line.mark(START + later, std::iter::repeat_n((origin, &packet[..]), count)).unwrap();
    assert_eq!(seals.len(), count);
    seals.into_iter().flatten().map(|seal| seal.number).collect()
}

#[test]
fn a_limiter_uses_no_number_twice_whatever_its_host_says_of_the_time() {
    let host = Host::new();
    let mut rate = host.granted(rules(Kind::Limiter), (3, 1), None);
    let marked = [0, 5, 5, 6, 5, 10_000].map(|later| numbers(&mut rate, (later, 1), None, 2));
    assert_eq!(marked, [&[][..], &[0, 1], &[2], &[0, 1], &[], &[]]);
    grant(&mut rate, rules(Kind::Limiter), Limit { packets: 3, seconds: 1 }).unwrap();
    assert_eq!(numbers(&mut rate, (6, 1), None, 5), [2], "a new token goes on counting");

    let mut count = host.granted(
        rules(Kind::Limiter),
        (5, 3600),
        Some(Spent { seconds: 3600, window: START, numbers: 2 }),
    );
    assert_eq!(
        [1, 3599, 3600].map(|later| numbers(&mut count, (later, 1), None, 2)),
        [&[2, 3][..], &[4], &[0, 1]]
    );
}

#[test]
fn a_clock_that_was_ahead_at_the_start_costs_nothing_once_it_is_right() {
    let host = Host::new();
    let mut line = host.granted(rules(Kind::Limiter), (3, 1), None);
    let seals = line.mark(START - 30_000, [(None, &packet(1)[..])].into_iter()).unwrap();
    assert!(seals[0].is_some());
}

#[test]
fn an_attributor_marks_only_what_is_approved_and_a_proxy_limits_each_host() {
    let host = Host::new();
    let approved = Rules {
        programs: vec![Hex(vec![1; 32])],
        cgroups: vec!["/apps/shop".into()],
        ..rules(Kind::Attributor)
    };
    let mut attributor = host.granted(approved, (100, 1), None);
    let origins = [(1, "/"), (2, "/apps/shop/tab"), (2, "/apps/shopping"), (2, "")];
    let origins = origins.map(|(program, cgroup)| Origin { program: [program; 32], cgroup: cgroup.into() });
    assert_eq!(
        origins.each_ref().map(|it| numbers(&mut attributor, (1, 1), Some(it), 1).len()),
        [1, 1, 0, 0]
    );
    assert_eq!(numbers(&mut attributor, (1, 1), None, 1).len(), 0);
    let refusal = grant(&mut attributor, rules(Kind::Limiter), Limit { packets: 1, seconds: 1 }).unwrap_err();
    assert!(refusal.to_string().contains("wrong_kind"), "{refusal}");

    let mut proxy =
        host.granted(Rules { host_packets_per_second: Some(4), ..rules(Kind::Proxy) }, (10, 1), None);
    assert_eq!(
        [(1, 1), (1, 2), (1, 3), (2, 1)].map(|from| numbers(&mut proxy, from, None, 9).len()),
        [4, 4, 2, 4]
    );
}

#[test]
fn a_token_outlasts_a_restart_but_no_change_of_the_code() {
    let host = Host::new();
    let saved = host.granted(rules(Kind::Limiter), (3, 1), None).saved().cloned();
    let (mut line, lost) = host.start((1, Kind::Limiter), saved, None);
    assert_eq!((lost, numbers(&mut line, (1, 1), None, 1)), (None, vec![0]));

    Tpm::open(&host.tpm.socket()).unwrap().extend(14, &[1; 32]).unwrap();
    let (mut line, lost) = host.start((1, Kind::Limiter), line.saved().cloned(), None);
    assert!(lost.unwrap().starts_with("state_changed") && line.badge().is_none());
    assert_eq!(numbers(&mut line, (1, 1), None, 1).len(), 0);
}

#[test]
fn each_tenant_sees_another_attestation_key() {
    let host = Host::new();
    let key = |tenant| {
        host.start((tenant, Kind::Limiter), None, None).0.prove(b"").unwrap()().unwrap().quote.attestation_key
    };
    assert!(key(1) == key(1) && key(1) != key(2));
}
