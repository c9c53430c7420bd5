use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use weir_rpki::Reason::{Incomplete, Malformed, Oversized, Revoked, StaleCrl};
use weir_rpki::testing::Rpki;
use weir_rpki::{MAX_CRLS, MAX_FILE_BYTES, Proof};

use crate::{NOW, assert_refused, changed, rpki};

const AUTHORITY: &str = "rpki.invalid/repository/anchor/authority.cer";
const CRL: &str = "rpki.invalid/repository/authority/list.crl";

fn cache_of(rpki: &Rpki) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    rpki.write(folder.path()).unwrap();
    let cache = folder.path().join("cache");
    (folder, cache)
}

#[test]
fn the_anchor_is_found_in_its_own_folder_or_at_its_uri() {
    let (_folder, cache) = cache_of(&rpki());
    fs::create_dir(cache.join("ta/other")).unwrap();
    let stranger = changed(|rpki| rpki.other_keys = true).proof().certificates.remove(1);
    fs::write(cache.join("ta/other/anchor.cer"), stranger).unwrap();
    assert_eq!(Proof::gather(rpki().checklist(), &cache), Ok(rpki().proof()));
    fs::rename(cache.join("ta/ta/anchor.cer"), cache.join("rpki.invalid/repository/anchor.cer")).unwrap();
    assert_eq!(Proof::gather(rpki().checklist(), &cache), Ok(rpki().proof()));
}

#[test]
fn a_missing_damaged_or_oversized_file_is_named() {
    for file in [AUTHORITY, CRL] {
        let (_folder, cache) = cache_of(&rpki());
        let gather = || Proof::gather(rpki().checklist(), &cache);
        fs::write(cache.join(file), "text").unwrap();
        assert_refused(gather(), Malformed, file);
        fs::File::create(cache.join(file)).unwrap().set_len(64 * MAX_FILE_BYTES as u64).unwrap();
        assert_refused(gather(), Oversized, file);
        fs::remove_file(cache.join(file)).unwrap();
        assert_refused(gather(), Incomplete, file);
        assert_refused(Proof::gather(rpki().checklist(), &cache.join("absent")), Incomplete, "absent");
    }
}

#[test]
fn an_issuer_that_changed_its_key_is_not_taken() {
    let (_folder, cache) = cache_of(&changed(|rpki| rpki.other_keys = true));
    assert_refused(Proof::gather(rpki().checklist(), &cache), Incomplete, "another key");
}

#[test]
fn no_uri_leads_out_of_the_cache() {
    let (folder, cache) = cache_of(&rpki());
    let inner = folder.path().join("inner");
    fs::create_dir_all(inner.join("host")).unwrap();
    for start in ["../cache".into(), "host/../../cache".into(), cache.display().to_string(), "a\0\x1b".into()]
    {
        let rpki = changed(|rpki| rpki.repository = format!("rsync://{start}/rpki.invalid/repository"));
        assert_refused(Proof::gather(rpki.checklist(), &inner), Malformed, "not the plain URI");
        let bare = Proof { crls: Vec::new(), ..rpki.proof() };
        assert_refused(
            bare.verify_beside(&inner, &[rpki.trust_anchor()], NOW),
            Incomplete,
            "list is missing",
        );
    }
    std::os::unix::fs::symlink(cache.join("rpki.invalid"), inner.join("rpki.invalid")).unwrap();
    assert_refused(Proof::gather(rpki().checklist(), &inner), Incomplete, "not a file within the cache");
}

#[test]
fn a_verifiers_cache_shows_a_revocation_that_the_prover_hides() {
    let revocations: [fn(&mut Rpki); 2] =
        [|rpki| rpki.signer.revoked = true, |rpki| rpki.authority.revoked = true];
    for revoke in revocations {
        let mut later = changed(|rpki| rpki.crl_number += 1);
        revoke(&mut later);
        let (_folder, cache) = cache_of(&later);
        assert_refused(rpki().proof().verify_beside(&cache, &[later.trust_anchor()], NOW), Revoked, "");
    }
}

#[test]
fn a_verifiers_cache_renews_stale_lists_and_does_no_harm_when_older_or_absent() {
    let (old, anchors) = (changed(|rpki| rpki.crls_valid = 0..=NOW - 1), [rpki().trust_anchor()]);
    let ((_new, new_cache), (_old, old_cache)) = (cache_of(&rpki()), cache_of(&old));
    assert_refused(old.proof().verify(&anchors, NOW), StaleCrl, "");
    assert!(old.proof().verify_beside(&new_cache, &anchors, NOW).is_ok());
    assert!(rpki().proof().verify_beside(&old_cache, &anchors, NOW).is_ok());
    assert!(rpki().proof().verify_beside(&new_cache.join("absent"), &anchors, NOW).is_ok());
}

#[test]
fn a_damaged_list_in_the_verifiers_cache_is_not_passed_over() {
    let (_folder, cache) = cache_of(&rpki());
    fs::write(cache.join(CRL), "text").unwrap();
    let verify = || rpki().proof().verify_beside(&cache, &[rpki().trust_anchor()], NOW);
    assert_refused(verify(), Malformed, "list in the cache");
    fs::write(cache.join(CRL), vec![0; MAX_FILE_BYTES + 1]).unwrap();
    assert_refused(verify(), Oversized, "list in the cache");
}

#[test]
fn no_padding_and_no_other_lists_fault_hides_a_revocation() {
    let (_folder, cache) = cache_of(&changed(|rpki| (rpki.crl_number, rpki.signer.revoked) = (99, true)));
    let verify = |proof: Proof| proof.verify_beside(&cache, &[rpki().trust_anchor()], NOW);
    let mut padded = rpki().proof();
    padded.crls.resize(MAX_CRLS, padded.crls[0].clone());
    assert_refused(verify(padded), Revoked, "");
    let above = cache.join("rpki.invalid/repository/anchor/list.crl");
    fs::remove_file(&above).unwrap();
    assert_refused(verify(changed(|rpki| rpki.crls_valid = 0..=NOW - 1).proof()), Revoked, "");
    fs::write(above, "text").unwrap();
    assert_refused(verify(rpki().proof()), Revoked, "");
}

#[test]
fn a_circle_of_issuers_ends() {
    // The anchor takes the signer's pointers to its issuer, which is the authority below the anchor.
    let checklist = rpki().checklist();
    let pointers = [&b"\x55\x1d\x23"[..], b"\x55\x1d\x1f", b"\x2b\x06\x01\x05\x05\x07\x01\x01"].map(|id| {
        let header = [&[0x06, id.len() as u8], id, &[0x04]].concat();
        let at = checklist.windows(header.len()).position(|bytes| bytes == header).unwrap() + header.len();
        (id.to_vec(), Some(checklist[at + 1..][..checklist[at].into()].to_vec()))
    });
    let circular = changed(|rpki| rpki.anchor.extensions = pointers.into());
    let (_folder, cache) = cache_of(&circular);
    assert_refused(Proof::gather(checklist, &cache), Oversized, "12 certificates");
    assert_refused(circular.proof().verify(&[], NOW), Malformed, "its issuer has another name");
    assert_refused(circular.proof().verify(&[rpki().trust_anchor()], NOW), Malformed, "its own issuer");
}
