//! A real checklist, whose issuers are not at hand.

use weir_rpki::Reason::{Expired, Incomplete};
use weir_rpki::{Checklist, Proof};

use crate::damage::damaged;
use crate::{NOW, assert_refused, sha256};

const JANUARY_2023: u64 = 1_672_531_200;

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/rpki/rsc/{name}", std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA")))
        .unwrap()
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn a_real_checklist_lists_its_files_and_is_refused_as_expired() {
    let proof = Proof { checklist: read("checklist.sig"), ..Proof::default() };
    let checklist = Checklist::parse(&proof.checklist).unwrap();
    assert_eq!(checklist.resources.to_string(), "2001:67c:208c::/48");
    let files = ["b42_ipv6_loa.png", "b42_service_definition.json"].map(|name| sha256(&read(name)));
    assert_eq!(checklist.files.iter().map(|file| file.sha256).collect::<Vec<_>>(), files);
    assert_eq!(checklist.files[0].name.as_deref(), Some("b42_ipv6_loa.png"));
    assert_refused(proof.verify(&[], NOW), Expired, "2023-05-27T19:45:02Z");
    // Its signature and profile passed, since the path comes after them.
    assert_refused(proof.verify(&[], JANUARY_2023), Incomplete, "its issuer is missing");
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn no_damage_to_a_real_checklist_changes_what_its_signature_covers() {
    let file = read("checklist.sig");
    let sound = Checklist::parse(&file).unwrap();
    for checklist in damaged(&file) {
        let proof = Proof { checklist, ..Proof::default() };
        if proof.verify(&[], JANUARY_2023).unwrap_err().reason == Incomplete {
            let read = Checklist::parse(&proof.checklist).unwrap();
            assert_eq!((&read.resources, &read.files), (&sound.resources, &sound.files));
        }
    }
}
