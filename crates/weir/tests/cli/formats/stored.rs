//! What a release stored opens whole. The daemon's own start from it needs root, and is in the `control` tests.

use serde_json::{Value, json};
use weir_attest::files;
use weir_contract::Finding;
use weir_control::store::Store;
use weir_hub::Editions;
use weir_hub::protocol::Standing;
use weir_samples::{holds, messages};

use super::{THEN, released};

#[test]
fn databases_give_back_each_record_and_change() {
    let desk = released();
    let (store, records) = Store::open(&desk.path("weir.toml.state")).unwrap();
    assert_eq!(store.problem(), None);
    let record = |it: &weir_control::store::Record| {
        let sum = weir_attest::Hex(weir_attest::sha256(&[it.value.as_bytes()])[..8].into());
        format!("{} {} {sum} {}", it.kind, it.key, it.expires_ms.unwrap_or(0))
    };
    holds(
        "v1/read/records.json",
        &json!({ "records": Vec::from_iter(records.iter().map(record)), "history": store.history(None, 100) }),
    );
}

#[test]
fn audit_reports_still_verify_and_say_the_same() {
    let line = "audit verify bundle.jsonl --appraisal appraisal.toml --tenant-key tenant.key.pub --json";
    let verified = released().weir(line).json();
    assert_eq!([&verified["accepted"], &verified["tenant_proven"]], [true; 2]);
    holds("v1/read/bundle.json", &verified);

    let last = messages::<Finding>("v1/stored/findings.jsonl").remove(2);
    assert_eq!((&*last.tenant, last.outcome), ("bank", weir_contract::Outcome::Clean));
}

#[test]
fn evidence_is_still_accepted_for_its_nonce_and_key() {
    let claim = "--nonce 000102030405060708090a0b0c0d0e0f --key tenant.key.pub";
    let line = format!(
        "attest verify --evidence evidence.json --appraisal appraisal.toml {claim} --at {THEN} --json"
    );
    let mut verdict = released().weir(&line).json();
    assert_eq!(verdict["accepted"], true);
    verdict.as_object_mut().unwrap().retain(|field, _| field != "detail" && !field.ends_with("_ms"));
    holds("v1/read/evidence.json", &verdict);
}

#[test]
fn a_tpm_keeps_its_identity_and_unseals_its_file() {
    let desk = released();
    let _tpm = desk.start_tpm();
    let attest = |line: &str| desk.weir(&format!("attest {line} --tpm tpm/tpm.sock"));
    holds("v1/stored/identity.json", &attest("identity").json());
    assert_eq!(attest("activate enrolment.json").succeeded().stdout, desk.read("ak.pem"));
    attest("unseal sealed.json unsealed").succeeded();
    assert_eq!(desk.read("unsealed"), desk.read("shared.key"));
}

#[test]
fn chains_and_a_hubs_memory_of_them_stay() {
    let desk = released();
    let show = |file| {
        desk.weir(&format!("chain show {file} --signer tenant.key.pub --secret shared.key --json")).json()
    };
    holds("v1/read/chains.json", &Value::from_iter(["earlier.bundle", "chain.bundle"].map(show)));

    let editions: Editions = files::read_as(&desk.path("hub.state"), files::document).unwrap();
    let signer = weir_attest::read_public_key(desk.read("tenant.key.pub").as_bytes()).unwrap();
    let [earlier, newest] = ["earlier.bundle", "chain.bundle"].map(|file| {
        weir_chain::Bundle::verify(std::fs::read(desk.path(file)).unwrap(), &signer).unwrap().edition
    });
    assert_eq!(editions.newest, newest);
    assert!(matches!(editions.standing(&earlier, THEN - 3300), Standing::Grace(300..)));
    assert_eq!(editions.standing(&earlier, THEN), Standing::Blocked);
}
