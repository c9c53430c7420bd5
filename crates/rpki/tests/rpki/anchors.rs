use weir_rpki::Reason::{BadSignature, Malformed, Overclaim, Oversized};
use weir_rpki::{MAX_FILE_BYTES, TrustAnchor};

use crate::{NOW, assert_refused, changed, rpki};

fn to_pem(der: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", der))
}

#[test]
fn a_tal_reads_the_same_however_it_was_saved() {
    let tal = rpki().tal();
    for saved in [
        format!("\u{feff}# A comment\n#\nHTTPS://rpki.invalid/ta.cer\n{tal}").replace('\n', "\r\n"),
        format!("\n\n{tal}# -----BEGIN nothing\n").replace('\n', " \n\n\t"),
        tal.replace("\n\n", "\n").trim_end().into(),
    ] {
        assert_eq!(TrustAnchor::parse(saved.as_bytes()), Ok(rpki().trust_anchor()), "{saved}");
    }
}

#[test]
fn a_bad_anchor_is_refused_with_its_cause() {
    let (tal, certificates) = (rpki().tal(), rpki().proof().certificates);
    for (text, words) in [
        (String::new(), "no key"),
        (tal.replace("rsync", "ftp"), "line 1: `ftp://"),
        (tal.replace("MIIB", "MI!B"), "line 3: `MI!B"),
        (tal.repeat(2), "line 10: `rsync://"),
        (tal[..tal.len() - 3].into(), "cut short"),
        (tal[..tal.len() - 5].into(), "the TAL's key: it is not DER"),
        (to_pem(&certificates[1]).repeat(2), "exactly one"),
        (to_pem(&certificates[0]), "its own issuer"),
    ] {
        assert_refused(TrustAnchor::parse(text.as_bytes()), Malformed, words);
    }
    let mut forged = certificates[1].clone();
    *forged.last_mut().unwrap() ^= 1;
    assert_refused(TrustAnchor::parse(&forged), BadSignature, "`anchor`");
    assert_refused(TrustAnchor::parse(&vec![b'#'; MAX_FILE_BYTES + 1]), Oversized, "4 MiB");
}

#[test]
fn a_certificate_in_der_or_pem_is_an_anchor_that_the_proof_need_not_bring() {
    let mut proof = rpki().proof();
    let der = proof.certificates.remove(1);
    let anchor = TrustAnchor::parse(&der).unwrap();
    assert_eq!(TrustAnchor::parse(format!("\u{feff}A note\n{}", to_pem(&der)).as_bytes()).unwrap(), anchor);
    assert!(proof.verify(&[anchor], NOW).is_ok());
}

#[test]
fn the_operators_certificate_counts_over_a_wider_one_in_the_proof() {
    let narrow = changed(|rpki| rpki.anchor.resources = "192.0.2.0/24".into()).proof().certificates.remove(1);
    assert_refused(rpki().proof().verify(&[TrustAnchor::parse(&narrow).unwrap()], NOW), Overclaim, "198.19");
}
