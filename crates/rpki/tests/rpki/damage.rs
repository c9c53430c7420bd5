//! No damage panics, and none passes.

use weir_rpki::{Proof, TrustAnchor};

use crate::{NOW, rpki};

/// Each cut, a flipped bit in each byte, and runs of the bytes that make extreme lengths.
pub(crate) fn damaged(file: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(7);
    let at_each_place = (0..file.len()).flat_map(move |at| {
        let (mut flipped, mut overwritten) = (file.to_vec(), file.to_vec());
        flipped[at] ^= 1 << rng.u8(..8);
        overwritten[at..].iter_mut().take(rng.usize(1..10)).for_each(|byte| *byte = 0xff);
        overwritten[at] = [0, 0x80, 0x84, 0x88][rng.usize(..4)];
        [file[..at].to_vec(), flipped, overwritten]
    });
    at_each_place.chain([[file, &[0]].concat()]).filter(move |bytes| bytes != file)
}

#[test]
fn no_damaged_part_of_a_proof_passes() {
    let (proof, anchors) = (rpki().proof(), [rpki().trust_anchor()]);
    let parts: [fn(&mut Proof) -> &mut Vec<u8>; 4] = [
        |proof| &mut proof.checklist,
        |proof| &mut proof.certificates[0],
        |proof| &mut proof.certificates[1],
        |proof| &mut proof.crls[0],
    ];
    assert!(proof.verify(&anchors, NOW).is_ok());
    for part in parts {
        let mut proof = proof.clone();
        let file = part(&mut proof).clone();
        for bytes in damaged(&file) {
            *part(&mut proof) = bytes;
            assert!(proof.verify(&anchors, NOW).is_err(), "{proof:02x?}");
        }
    }
}

#[test]
fn a_damaged_anchor_is_refused_or_proves_nothing_new() {
    let proof = rpki().proof();
    assert!(damaged(&proof.certificates[1]).all(|bytes| TrustAnchor::parse(&bytes).is_err()));
    let sound = rpki().trust_anchor();
    for anchor in damaged(rpki().tal().as_bytes()).flat_map(|bytes| TrustAnchor::parse(&bytes)) {
        assert_eq!(proof.verify(std::slice::from_ref(&anchor), NOW).is_ok(), anchor == sound);
    }
}
