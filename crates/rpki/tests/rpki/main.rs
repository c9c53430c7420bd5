mod anchors;
mod cache;
mod damage;
mod peer;
mod public_data;
mod verify;

use ring::digest::{SHA256, digest};
use weir_rpki::testing::Rpki;
use weir_rpki::{Holding, Reason, Refusal};

const NOW: u64 = 1_800_000_000;
const KEY_FILE: &[u8] = b"a tenant's public key\n";
const HELD: &str = "198.19.0.0/24 2001:db8::/48 AS64496";

fn rpki() -> Rpki {
    Rpki::new(HELD, KEY_FILE, NOW)
}

fn changed(change: impl FnOnce(&mut Rpki)) -> Rpki {
    let mut rpki = rpki();
    change(&mut rpki);
    rpki
}

fn verify(rpki: &Rpki) -> Result<Holding, Refusal> {
    rpki.proof().verify(&[rpki.trust_anchor()], NOW)
}

fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes).as_ref().try_into().unwrap()
}

/// Flips a bit in the first place that has these bytes.
fn alter(file: &mut [u8], part: &[u8]) {
    let at = file.windows(part.len()).position(|window| window == part).unwrap();
    file[at] ^= 1;
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Refusal>, reason: Reason, words: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.reason == reason && refusal.detail.contains(words), "{refusal}");
}
