//! Control messages between Weir's programs.

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_assay::{Authority, Badge, Public, Scheme, Token, probe};
use weir_attest::Base64;
use weir_attest::tpm::Quote;
use weir_audit::{Allowance, Auditor, Comparison, Cover, Key, Log, Page, Rounds, Side, Sketch};
use weir_contract::messages as contract;
use weir_hub::protocol as hub;
use weir_police::puzzle::{Seed, Solution};
use weir_text::Diagnostic;
use weir_wire::{Decision, Grant, ProgramId, Terms, Time};

use crate::borrowed::policy::{Loaded, Wire};
use crate::borrowed::verifier::{Message, Request};
use crate::input::{head, texts};
use crate::samples::{QUERY, headers, ip_packets};
use crate::{Answer, Failure, FailureKind, Parser, Target, TenantId};

pub const TARGET: Target = Target {
    name: "messages",
    parsers: &[
        Parser { name: "json", check: json, seeds: json_seeds },
        Parser { name: "verifier", check: verifier, seeds: verifier_seeds },
        Parser { name: "policy", check: policy, seeds: policy_seeds },
        Parser { name: "token", check: token, seeds: token_seeds },
        Parser { name: "log", check: log, seeds: log_seeds },
        Parser { name: "dns", check: dns, seeds: || vec![QUERY.into()] },
    ],
};

const JSON: &[&str] = &[
    r#"{"admitted":{"admission":{"hub_key":[0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],
    "lifetime_seconds":600,"tenancy":9,"addresses":["198.19.0.2"],"pool":["198.19.0.0/24"],"routes":["::/0"],
    "mtu":1392},"bundle_bytes":512}}"#,
    r#"{"edition":{"serial":7,"digest":"01"},"standing":{"grace":60},"spread_ms":500,"secret":"AQID",
    "next_alert":6,"clock_ms":8,"marks":{"badge":"AQID","key":"BAUG","authority":"BwgJ"}}"#,
    r#"{"state":{"edition":null,"dropped":{"firewall":4},"lost_alerts":1}}"#,
    r#"{"version":1,"tenant":"a","asks":{"reports":{"grantor":"2001:db8::2","from_index":3,"with_logs":true}}}"#,
    r#"{"Ok":{"standing":{"rules_version":7,"digest":"01","since_ms":5,"ended":null},"contract":null,
    "reports":[{"report":{"text":"{}","signature":"AQID"},"log":"AQID"}],"siblings":["[2001:db8::1]:7445"],
    "placed":{"site":"a","cells":["198.18.1.0/24"]}}}"#,
];

/// What is read is written so that it reads the same.
fn json(input: &[u8]) -> bool {
    fn again<T: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
        let Ok(message) = serde_json::from_slice::<T>(input) else { return false };
        let written = serde_json::to_string(&message).unwrap();
        assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(&written).unwrap()).unwrap(), written);
        true
    }
    again::<hub::Hello>(input)
        | again::<hub::Answer>(input)
        | again::<hub::Notice>(input)
        | again::<hub::Report>(input)
        | again::<contract::Request>(input)
        | again::<contract::Reply>(input)
        | again::<weir_contract::Finding>(input)
}

fn json_seeds() -> Vec<Vec<u8>> {
    let findings = weir_samples::text("v1/stored/findings.jsonl");
    texts(&Vec::from_iter(JSON.iter().copied().chain(findings.lines().take(1))))
}

fn verifier(input: &[u8]) -> bool {
    let Some((ticket, message)) = Message::decode(input, |_| true) else { return false };
    let (_, again) = Message::decode(&message.encode(ticket), |_| true).unwrap();
    // A refusal's reason is cut.
    let shown = |message: &dyn Debug| format!("{message:?}");
    assert!(matches!(again, Message::Refused { .. }) || shown(&again) == shown(&message), "{message:?}");
    true
}

fn verifier_seeds() -> Vec<Vec<u8>> {
    let (tenant, part) = (TenantId([1; 32]), || Base64(vec![2; 4]));
    let pcrs = [0, 7].map(|pcr| (pcr, vec![pcr; 32].as_slice().into())).into();
    let quote =
        Quote { message: part(), signature: part(), attestation_key: part(), pcrs, event_logs: vec![] };
    let (proof, kind) = (weir_module::Proof { key: [3; 32], quote }, weir_module::Kind::ALL[0]);
    let messages = [
        Message::Hello { tenant, clock_ms: 4 },
        Message::Challenge([5; 20]),
        Message::Request(Request { tenant, cookie: [5; 20], kind, certificate: part(), proof }.into()),
        Message::Granted(vec![6; 8]),
        Message::Refused { reason: "no".into(), clock_ms: 4 },
    ];
    messages.map(|message| message.encode([7; 8])).into()
}

/// What the daemon reads from a policy's process, which runs a tenant's code.
fn policy(input: &[u8]) -> bool {
    fn again<T: for<'a> Wire<'a>>(mut input: &[u8]) -> bool {
        let Some(message) = T::take(&mut input) else { return false };
        let bytes = written(&message);
        assert_eq!(T::take(&mut &bytes[..]).map(|again| written(&again)), Some(bytes));
        true
    }
    again::<Answer>(input) | again::<Loaded>(input) | again::<Diagnostic>(input)
}

fn written<'a>(message: &impl Wire<'a>) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.put(&mut bytes);
    bytes
}

fn policy_seeds() -> Vec<Vec<u8>> {
    let terms = Terms { program: ProgramId(1), secondary_bps: 2, params: [3; Terms::PARAMS_LEN] };
    let grant = Decision::Grant(Grant { terms: Some(terms), ..Grant::new(4, 5, 6) });
    let failure = Failure::new(FailureKind::TimedOut, Diagnostic::at("a.lua", 7, "slow"));
    let loaded = Loaded { lines: [Some(1), None], feeds: vec!["a".into()] };
    vec![written(&Answer::Decided(grant)), written(&Answer::Failed(failure)), written(&loaded)]
}

/// Badges and their tokens, authorities' keys, a probe's answer, and a puzzle's solution.
fn token(input: &[u8]) -> bool {
    let token = Token::decode(&head(input).0);
    assert_eq!(Token::decode(&token.encode()), token);
    token.limit.window_at(token.expires);
    if let Some(solution) = Solution::decode(&head(input).0) {
        assert_eq!(Solution::decode(&solution.encode()), Some(solution));
    }
    let badge = Badge::from_bytes(input).inspect(|badge| {
        assert_eq!((badge.bytes(), badge.token()), (input, token));
        probe::question(badge, token.expires, [0; 8]);
    });
    let public = Public::from_bytes(input).inspect(|public| assert_eq!(public.bytes(), input));
    badge.is_some() | public.is_some() | probe::Answer::decode(input).is_some()
}

fn token_seeds() -> Vec<Vec<u8>> {
    let of = |scheme| {
        let authority = Authority::new(scheme, [1; 32]);
        let badge = authority.issue(&Token::decode(&[1; Token::LEN]), || [2; 32]).0;
        [badge.bytes().into(), authority.public().bytes().into()]
    };
    [Scheme::Symmetric, Scheme::Asymmetric].into_iter().flat_map(of).collect()
}

/// A gate's packet log, which a party then holds against its own.
fn log(input: &[u8]) -> bool {
    let Some(sketch) = Sketch::decode(input) else { return false };
    assert!(Sketch::decode(&sketch.encode()).is_some_and(|again| again.encode() == sketch.encode()));
    for side in [Side::Neighbour, Side::Tenant] {
        let mut auditor = Auditor::new(side, Allowance { loss: 0.01, injection: 0.01 });
        for round in 0..2 {
            let rounds = Rounds::new(Duration::from_secs(1));
            let mut seen = Page::new(key(), (round, rounds), Time(0), Some(4)).finish();
            seen.is_whole = true;
            auditor.take(Some(Comparison::new(sketch.clone(), seen)));
        }
        auditor.take(None);
    }
    true
}

fn key() -> Key {
    Key::new(&[1; Key::LEN], Cover::Payload)
}

fn sketch_of(packets: usize) -> Sketch {
    let mut log = Log::new(key());
    ip_packets().iter().take(packets).for_each(|packet| log.add(&headers(packet).unwrap(), packet));
    log.finish()
}

fn log_seeds() -> Vec<Vec<u8>> {
    [1, 6].map(|packets| sketch_of(packets).encode()).into()
}

fn dns(query: &[u8]) -> bool {
    let zone = crate::answers::zone();
    let Some(reply) = zone.answer(Seed::of(&zone.key, 1), query) else { return false };
    assert!(reply.len() <= 512 && reply[..2] == query[..2]);
    assert_eq!(zone.answer(Seed::of(&zone.key, 1), &reply), None, "two servers would answer each other");
    true
}
