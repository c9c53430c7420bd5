use weir_agent::managed::News;
use weir_attest::Hex;
use weir_hub::protocol::Standing;

use super::office::{Office, STOCK, chain};

const OPEN: [bool; 2] = [true; 2];
const SHUT: [bool; 2] = [false; 2];

#[test]
fn nothing_passes_before_the_hubs_own_chain_is_confirmed() {
    for is_integrity_only in [false, true] {
        let mut office = Office::new(is_integrity_only);
        let client = office.add_capsule();
        office.enrol(client, 7).unwrap();
        assert_eq!(office.reaches(client), SHUT);
        // A host can name another signer in its file, and so run what it likes under the right serial.
        office.swap(client, chain(1, "its own"));
        assert_eq!((office.reaches(client), office.dropped("stale_chain")), (SHUT, 3));
        assert_eq!(office.reaches(0), OPEN);
    }
}

#[test]
fn an_old_chain_passes_until_the_shortest_grace_since_has_ended() {
    let mut office = Office::new(false);
    office.publish(100);
    assert!(matches!(office.capsules[1].take_news().last(), Some(News::Fetch(_))));
    office.swap(0, office.chain.clone());
    office.publish(10);
    office.publish(500);
    office.wait(10);
    assert_eq!([office.reaches(0), office.reaches(1)], [OPEN; 2]);
    office.swap(0, office.chain.clone());
    office.wait(1);
    assert_eq!([office.reaches(0), office.reaches(1), office.reaches(STOCK)], [OPEN, SHUT, OPEN]);
    assert_eq!(office.capsules[1].view().standing, Some(Standing::Blocked));
    office.swap(1, office.chain.clone());
    assert_eq!(office.reaches(1), OPEN);
}

#[test]
fn a_credential_ends_unless_it_is_renewed_and_the_agent_notices() {
    let mut office = Office::new(true);
    office.wait(300);
    office.enrol(0, 0).unwrap();
    office.wait(300);
    assert_eq!([office.reaches(0), office.reaches(1)], [OPEN, SHUT]);
    (0..4).for_each(|_| office.wait(1));
    assert_eq!(
        [0, 1].map(|client| office.capsules[client].take_news().contains(&News::Silent)),
        [false, true]
    );
    office.enrol(1, 1).unwrap();
    assert_eq!(office.reaches(1), OPEN);
}

#[test]
fn a_tpm_has_one_key_and_a_key_one_tpm() {
    let mut office = Office::new(false);
    assert_eq!(office.enrol(0, 7), Err("another client has this key".into()));
    let restarted = office.add_capsule();
    office.enrol(restarted, 0).unwrap();
    office.swap(restarted, office.chain.clone());
    assert_eq!(office.address(restarted), office.address(0));
    assert_eq!([office.reaches(0), office.reaches(restarted)], [SHUT, OPEN]);
}

#[test]
fn a_full_pool_and_a_revoked_tpm_are_refused() {
    let mut office = Office::new(false);
    let outcomes = [5, 6, 7].map(|tpm| {
        let client = office.add_capsule();
        office.enrol(client, tpm)
    });
    assert_eq!(outcomes, [Ok(()), Ok(()), Err("the pool has no address left".into())]);
    office.switch.revoke(vec![Hex(vec![1; 32])]);
    assert_eq!([office.reaches(0), office.reaches(1)], [OPEN, SHUT]);
    assert_eq!(office.enrol(1, 1), Err("this TPM has been revoked".into()));
}
