//! The API over the attested channel, on swtpm.

use std::net::TcpListener;

use tempfile::TempDir;
use weir_attest::tpm::Simulator;
use weir_attest::{Attester, Error, Key, Level, Policy, Reason, Role, Roots, Source, files};
use weir_control::api::{self, LogLevel};
use weir_control::{Client, Demanded, MAX_REMOTE_BODY_BYTES, Shown};

use crate::rig::{NOTHING, Rig, add, refusal};

#[test]
fn only_an_accepted_daemon_is_called_and_only_by_its_operator_or_with_a_token() {
    let (folder, operator) = (TempDir::new().unwrap(), Key::generate());
    let tpm = Simulator::start(folder.path(), &folder.path().join("maker")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let attester = Attester::new(Source::tpm(&tpm.socket()));
    let rig = Rig::with(Some((
        listener,
        Shown { attester, role: Role::Gate, key: Key::generate().into(), operator: Some(operator.public()) },
    )));
    let client = |key, lowest_level| {
        let tpm_simulators = files::read_as(&tpm.roots(), Roots::parse).unwrap();
        let policy = Policy { lowest_level, tpm_simulators, any_measurement: true, ..Policy::default() };
        Client::attested(Demanded { address, policy, role: Role::Gate, key })
    };
    let level = LogLevel { level: "debug".into() };
    let set_level = |client: &Client| client.call(&api::SET_LOG_LEVEL, "", NOTHING, &level);

    let operator = client(operator, Level::Simulated);
    assert_eq!(set_level(&operator).unwrap().level, "debug");
    assert_eq!(add(&operator, None, 50_000).unwrap().warnings[0], "the operator's key at 127.0.0.1");
    assert_eq!(refusal(operator.send("PUT", "/v1/log-level", &vec![b' '; MAX_REMOTE_BODY_BYTES + 1])).0, 413);

    let (stranger, token) =
        (client(Key::generate(), Level::Simulated), rig.token("shop", Some("shop"), false));
    assert_eq!(refusal(add(&stranger, None, 1)).0, 401);
    let tenant = stranger.with_token(&token).unwrap();
    assert_eq!(add(&tenant, None, 1).unwrap().warnings[..2], ["token shop from 127.0.0.1", "shop"]);
    assert_eq!(refusal(set_level(&tenant)).0, 403);

    let error =
        add(&client(Key::generate(), Level::TpmHost).with_token(&token).unwrap(), None, 1).unwrap_err();
    assert!(matches!(error.downcast(), Ok(Error::Refused(refusal)) if refusal.reason == Reason::Simulated));
}
