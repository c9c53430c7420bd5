//! Signed chains.

use weir_attest::Key;
use weir_chain::Bundle;

use crate::host::gather;

fn sign(text: &str, key: &Key, secret: Option<&[u8]>) -> Bundle {
    let (sources, plan) = gather(&format!("version = 1\n{text}"), &[]).unwrap();
    Bundle::sign((&sources, &plan), key, secret.map(|secret| (secret, weir_attest::random()))).unwrap()
}

#[test]
fn only_an_encrypted_bundle_hides_its_files() {
    let key = Key::generate();
    for secret in [None, Some(&b"secret"[..])] {
        let bundle = sign("serial = 7\ngrace = '90s' # private", &key, secret);
        assert_eq!((bundle.edition.serial, bundle.grace.as_secs()), (7, 90));
        assert_eq!(String::from_utf8_lossy(bundle.bytes()).contains("private"), secret.is_none());
        assert!(bundle.sources(secret).unwrap().files["chain.toml"].contains("private"));
        assert_eq!(
            [bundle.sources(None).is_ok(), bundle.sources(Some(b"other")).is_ok()],
            [secret.is_none(); 2]
        );
    }
}

#[test]
fn any_change_cut_or_other_signer_is_refused() {
    let key = Key::generate();
    let bytes = sign("serial = 7", &key, None).bytes().to_vec();
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x40;
        assert!(
            Bundle::verify(changed, &key.public()).is_err()
                && Bundle::verify(bytes[..at].into(), &key.public()).is_err()
        );
    }
    assert!(Bundle::verify(bytes.clone(), &Key::generate().public()).is_err());
    assert!(Bundle::verify(bytes, &key.public()).is_ok());
}

#[test]
fn only_a_higher_serial_or_the_same_bundle_follows() {
    let key = Key::generate();
    let current = sign("serial = 7", &key, None).edition;
    let follows = |text| sign(text, &key, None).edition.follows(&current).is_ok();
    assert_eq!(
        ["serial = 8", "serial = 7", "serial = 7 # another", "serial = 6"].map(follows),
        [true, true, false, false]
    );
}
