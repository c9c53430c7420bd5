use std::net::IpAddr;
use std::time::Duration;

use weir_assay::Scheme;
use weir_attest::{Key, Level, random};
use weir_contract::Written;
use weir_module::Kind;
use weir_wire::Time;

use super::counter::Outcome;
use crate::TenantId;
use crate::bench::Rig;
use crate::messages::{Message, Request};
use crate::tenant::client_of;

const HOME: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(198, 18, 0, 1));

fn request(rig: &Rig, signer: &Key) -> Request {
    rig.request(signer, rig.tenant, rig.cookie(HOME).unwrap(), random()).unwrap()
}

fn ask(rig: &Rig, request: Request) -> Outcome {
    rig.counter.answer((rig.date, Time(0)), HOME, &Message::Request(request.into()).encode([1; 8])).0
}

#[test]
fn only_the_accepted_code_under_this_tenants_identity_gets_a_token() {
    let (mut rig, signer) = (Rig::new(Scheme::Symmetric).unwrap(), Key::generate());
    assert_eq!(ask(&rig, request(&rig, &signer)), Outcome::Granted(client_of(&signer.public())));

    let foreign = rig.request(&signer, TenantId([9; 32]), rig.cookie(HOME).unwrap(), random()).unwrap();
    assert_eq!(ask(&rig, foreign), Outcome::Refused("wrong_collateral"));
    assert_eq!(
        ask(&rig, Request { kind: Kind::Proxy, ..request(&rig, &signer) }),
        Outcome::Refused("altered_claim")
    );
    let mut other_key = request(&rig, &signer);
    other_key.proof.key = random();
    assert_eq!(ask(&rig, other_key), Outcome::Refused("altered_claim"));
    let borrowed =
        Request { certificate: request(&rig, &Key::generate()).certificate, ..request(&rig, &signer) };
    assert_eq!(ask(&rig, borrowed), Outcome::Refused("unknown_root"));

    // The same key with one more element in its algorithm, which would have another id.
    let (mut padded, key) = (request(&rig, &signer), signer.public());
    padded.proof.quote.attestation_key.0 =
        [&[0x30, key[1] + 2, 0x30, key[3] + 2], &key[4..23], &[5, 0], &key[23..]].concat();
    assert_eq!(ask(&rig, padded), Outcome::Refused("malformed"));

    rig.pcrs.get_mut(&14).unwrap().0[0] ^= 1;
    assert_eq!(ask(&rig, request(&rig, &signer)), Outcome::Refused("unknown_measurement"));
}

#[test]
fn a_new_mandate_revokes_clients_and_raises_the_level() {
    let (mut rig, signer) = (Rig::new(Scheme::Asymmetric).unwrap(), Key::generate());
    let mut mandate = rig.mandate().unwrap();
    mandate.revoked.push(Written(client_of(&signer.public())));
    rig.counter.accept(&rig.key.public(), mandate).unwrap();
    assert_eq!(ask(&rig, request(&rig, &signer)), Outcome::Refused("revoked"));

    assert!(rig.counter.accept(&Key::generate().public(), rig.mandate().unwrap()).is_err());
    rig.terms.offers[0].lowest_level = Level::TpmAppliance;
    rig.counter.accept(&rig.key.public(), rig.mandate().unwrap()).unwrap();
    assert_eq!(ask(&rig, request(&rig, &signer)), Outcome::Refused("module_not_accepted"));
}

#[test]
fn an_unproven_address_gets_no_more_than_it_sent_and_no_appraisal() {
    let rig = Rig::new(Scheme::Symmetric).unwrap();
    let answer = |later: u64, from: &str, datagram: &[u8]| {
        let time = (rig.date + Duration::from_secs(later), Time(0));
        let (outcome, answer) = rig.counter.answer(time, from.parse().unwrap(), datagram);
        assert!(answer.is_none_or(|answer| answer.len() <= datagram.len()));
        outcome
    };
    let request = Message::Request(request(&rig, &Key::generate()).into()).encode([1; 8]);
    assert!(request.len() <= 1452, "it fits one packet");
    assert_eq!(
        [answer(0, "198.18.0.2", &request), answer(181, "198.18.0.1", &request)],
        [Outcome::Ignored; 2]
    );
    assert_eq!(answer(0, "198.18.0.2", &rig.hello(1400)), Outcome::Challenged);
    assert_eq!(answer(0, "198.18.0.2", &rig.hello(1600)), Outcome::Refused("clock"));
    assert_eq!(answer(7200, "198.18.0.2", &rig.hello(7_200_000)), Outcome::Refused("no_mandate"));
    assert_eq!(answer(0, "198.18.0.2", &rig.hello(0)[..63]), Outcome::Ignored);
    let granted = (0..150).filter(|_| matches!(answer(0, "198.18.0.1", &request), Outcome::Granted(_)));
    assert_eq!(granted.count(), 100, "a real address has a rate");
}

#[test]
fn no_damaged_request_panics() {
    let (rig, mut random) = (Rig::new(Scheme::Symmetric).unwrap(), fastrand::Rng::with_seed(1));
    let whole = Message::Request(request(&rig, &Key::generate()).into()).encode([1; 8]);
    let mut granted = 0;
    for round in 0..3000 {
        let mut damaged =
            whole[..if round % 3 == 0 { random.usize(1..whole.len()) } else { whole.len() }].to_vec();
        let at = random.usize(..damaged.len());
        damaged[at] ^= random.u8(1..);
        let outcome = rig.counter.answer((rig.date, Time(0) + Duration::from_secs(round)), HOME, &damaged).0;
        granted += u32::from(matches!(outcome, Outcome::Granted(_)));
    }
    // The ticket and the letter case of the module's name are not signed.
    assert!(granted < 40, "{granted}");
}
