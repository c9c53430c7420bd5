//! AES-256-GCM for what is too long for a TPM. Each key is used once, so the nonce can be fixed.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::error::Unspecified;

use crate::{Base64, Reason, Refusal};

pub fn hide(key: &[u8; 32], plain: &[u8]) -> Base64 {
    let mut bytes = plain.to_vec();
    let sealed =
        cipher(key).and_then(|(key, nonce)| key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes));
    sealed.expect("the key has the right length, and the text is short");
    Base64(bytes)
}

pub fn reveal(key: &[u8], hidden: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut bytes = hidden.to_vec();
    let plain = cipher(key).and_then(|(key, nonce)| key.open_in_place(nonce, Aad::empty(), &mut bytes));
    plain
        .map(|plain| plain.to_vec())
        .map_err(|_| Reason::BadSignature.because("the encrypted part was changed"))
}

fn cipher(key: &[u8]) -> Result<(LessSafeKey, Nonce), Unspecified> {
    Ok((LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key)?), Nonce::assume_unique_for_key([0; 12])))
}
