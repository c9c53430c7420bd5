//! The attested channel, over loopback.

use std::io::{ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use weir_attest::channel::{Channel, Endpoint};
use weir_attest::files::MAX_BYTES;
use weir_attest::{Collateral, Error, Key, Level, Policy, Reason, Role};

use crate::mock::plain;
use crate::rig::{DAY, Machine, now, reason};

type Opened = Result<Channel, Error>;

fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn patient(key: &Key) -> Endpoint<'_> {
    Endpoint { patience: Duration::from_secs(300), ..Endpoint::new(key) }
}

fn meet(client: Endpoint, server: Endpoint) -> (Opened, Opened) {
    let (near, far) = sockets();
    std::thread::scope(|scope| {
        let server = scope.spawn(move || server.accept(far));
        (client.connect(near), server.join().unwrap())
    })
}

#[test]
fn both_ends_attest_and_then_talk() {
    let (gate, agent) = (Machine::new(), Machine::new());
    let (mut policy, collateral) = (gate.policy(), Collateral::default());
    let (uncertified, certified) = (gate.attester(), agent.enrolled(&mut policy));
    let keys = [Key::generate(), Key::generate()];
    let end = |key, shows, demanded| Endpoint {
        shows: Some(shows),
        demands: Some((&policy, demanded, &collateral)),
        ..patient(key)
    };
    let (client, server) = meet(
        end(&keys[0], (&certified, Role::Agent), Role::Gate),
        end(&keys[1], (&uncertified, Role::Gate), Role::Agent),
    );
    let (mut client, mut server) = (client.unwrap(), server.unwrap());
    for (channel, key) in [(&server, &keys[0]), (&client, &keys[1])] {
        let (appraisal, evidence) = channel.peer().attested.as_ref().unwrap();
        assert_eq!((appraisal.level, &evidence.claim.key), (Level::Simulated, &key.public()));
        assert_eq!(channel.peer().key, key.public());
    }
    client.send(&"rules").unwrap();
    assert_eq!(server.receive::<String>(7).unwrap(), "rules");
    server.write_all(b"done").unwrap();
    server.close().unwrap();
    assert_eq!(std::io::read_to_string(client).unwrap(), "done");
}

#[test]
fn a_refused_end_learns_the_reason_but_not_the_policy() {
    let (machine, key, collateral) = (Machine::new(), Key::generate(), Collateral::default());
    let (attester, trial) = (machine.attester(), machine.policy());
    for (policy, role, refused) in [
        (Policy { lowest_level: Level::TpmHost, ..trial.clone() }, Role::Gate, Reason::Simulated),
        (Policy { any_measurement: false, ..trial.clone() }, Role::Gate, Reason::UnknownMeasurement),
        (Policy::default(), Role::Gate, Reason::UnknownRoot),
        (trial, Role::Verifier, Reason::WrongRole),
    ] {
        let client = Endpoint { demands: Some((&policy, role, &collateral)), ..patient(&key) };
        let (client, server) =
            meet(client, Endpoint { shows: Some((&attester, Role::Gate)), ..patient(&key) });
        assert_eq!(reason(client.map(drop)), refused);
        let Err(Error::RefusedByPeer(told)) = server else { panic!("the server was not told") };
        assert_eq!(told, refused.because("see the peer's log"));
    }
}

#[test]
fn a_peer_without_evidence_is_refused() {
    let (key, policy, collateral) = (Key::generate(), Policy::default(), Collateral::default());
    let (client, server) =
        meet(patient(&key), Endpoint { demands: Some((&policy, Role::Agent, &collateral)), ..patient(&key) });
    assert_eq!([client, server].map(|end| reason(end.map(drop))), [Reason::NoEvidence; 2]);
}

#[test]
fn a_relay_gets_nowhere_with_its_own_key_or_with_the_holders() {
    let (machine, collateral) = (Machine::new(), Collateral::default());
    let (attester, policy) = (machine.attester(), machine.policy());
    let [tenant, gate, stranger] = [(); 3].map(|()| Key::generate());
    for (relays_key, refused) in [(&stranger, Reason::WrongKey), (&gate, Reason::StaleNonce)] {
        let ((near, relay_in), (relay_out, far)) = (sockets(), sockets());
        let server = Endpoint { shows: Some((&attester, Role::Gate)), ..patient(&gate) };
        let client = Endpoint { demands: Some((&policy, Role::Gate, &collateral)), ..patient(&tenant) };
        std::thread::scope(|scope| {
            scope.spawn(|| server.accept(far).map(drop));
            scope.spawn(|| {
                let (mut to_tenant, mut to_gate) =
                    (plain::open(relay_in, relays_key, true), plain::open(relay_out, relays_key, false));
                // The hello and the challenge go one way; the hello, the offer and the evidence the other.
                for is_from_tenant in [true, false, false, true, false] {
                    let (from, to) = if is_from_tenant {
                        (&mut to_tenant, &mut to_gate)
                    } else {
                        (&mut to_gate, &mut to_tenant)
                    };
                    plain::send(to, &plain::receive(from));
                }
                plain::receive(&mut to_tenant);
            });
            assert_eq!(reason(client.connect(near).map(drop)), refused);
        });
    }
}

#[test]
fn a_genuine_identity_does_not_cover_another_tpms_quote() {
    let (genuine, other, key) = (Machine::new(), Machine::new(), Key::generate());
    let (policy, collateral, (near, far)) = (genuine.policy(), Collateral::default(), sockets());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut peer = plain::open(far, &key, true);
            plain::send(&mut peer, &json!({ "version": 1, "demands": false, "shows": true }));
            plain::send(&mut peer, &json!({ "identity": genuine.tpm().identity("").unwrap() }));
            plain::send(&mut peer, &json!(other.attester().attest(crate::rig::claim()).unwrap()));
            let [_hello, challenge, _verdict] = [(); 3].map(|()| plain::receive(&mut peer));
            assert!(challenge["credential"].is_object());
        });
        let client = Endpoint { demands: Some((&policy, Role::Gate, &collateral)), ..patient(&key) };
        assert_eq!(reason(client.connect(near).map(drop)), Reason::UnknownRoot);
    });
}

#[test]
fn a_message_that_is_too_long_or_no_json_is_refused() {
    let key = Key::generate();
    let (client, server) = meet(patient(&key), patient(&key));
    let (mut client, mut server) = (client.unwrap(), server.unwrap());
    assert!(client.peer().attested.is_none());
    assert_eq!(reason(client.send(&"x".repeat(MAX_BYTES))), Reason::Oversized);
    client.write_all(b"\0\0\0\x01}\xff\xff\xff\xff").unwrap();
    assert_eq!(reason(server.receive::<Value>(MAX_BYTES)), Reason::Malformed);
    assert_eq!(reason(server.receive::<Value>(MAX_BYTES)), Reason::Oversized);
}

#[test]
fn a_peer_that_dribbles_or_speaks_no_tls_is_given_up() {
    let (key, (mut near, far)) = (Key::generate(), sockets());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            near.write_all(b"\x16\x03\x01\x3f\x00").unwrap();
            while near.write_all(&[0]).is_ok() {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let hasty = Endpoint { patience: Duration::from_millis(100), ..Endpoint::new(&key) };
        assert!(
            matches!(hasty.accept(far), Err(Error::Channel(error)) if error.kind() == ErrorKind::TimedOut)
        );
    });
    let (mut near, far) = sockets();
    near.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert!(matches!(patient(&key).accept(far), Err(Error::Channel(_))));
}

#[test]
fn a_peer_must_have_the_key_that_it_shows() {
    let [own, shown, signer] = [(); 3].map(|()| Key::generate());
    for is_server in [true, false] {
        let (near, far) = sockets();
        std::thread::scope(|scope| {
            scope.spawn(|| plain::impersonate(far, &shown, &signer, is_server).flush());
            let opened = if is_server { patient(&own).connect(near) } else { patient(&own).accept(near) };
            assert!(opened.err().unwrap().to_string().contains("BadSignature"));
        });
    }
}

#[test]
fn expiry_is_judged_by_the_clock_unless_a_time_is_given() {
    let (machine, key, collateral) = (Machine::new(), Key::generate(), Collateral::default());
    let mut policy = machine.policy();
    let attester = machine.enrolled(&mut policy);
    let server = Endpoint { shows: Some((&attester, Role::Gate)), ..patient(&key) };
    let client = Endpoint { demands: Some((&policy, Role::Gate, &collateral)), ..patient(&key) };
    assert!(meet(client, server).0.is_ok());
    assert_eq!(
        reason(meet(Endpoint { at: Some(now() + 2 * DAY), ..client }, server).0.map(drop)),
        Reason::Expired
    );
}

#[test]
fn the_verifier_can_supply_a_vendors_intermediate_and_learns_which_tpm_answered() {
    let (machine, key, mut collateral) = (Machine::new(), Key::generate(), Collateral::default());
    let (attester, policy) =
        (machine.attester(), Policy { tpm_simulators: machine.makers_root(), ..machine.policy() });
    let open = |collateral: &Collateral| {
        let client = Endpoint { demands: Some((&policy, Role::Gate, collateral)), ..patient(&key) };
        meet(client, Endpoint { shows: Some((&attester, Role::Gate)), ..patient(&key) })
            .0
            .map(|open| open.peer().clone())
    };
    assert_eq!(reason(open(&collateral)), Reason::UnknownRoot);
    collateral.add(&machine.read("roots.pem")).unwrap();
    assert!(machine.tool("tpm2_readpublic -c 0x81010001 -f der -o ek.der"));
    let id = open(&collateral).unwrap().attested.unwrap().0.tpm_id.unwrap();
    assert_eq!(*id, crate::rig::sha256(&machine.read("ek.der")));
}
