/// Decodes piece by piece, and skips what is not in the alphabet, as mail programs do (RFC 2045, section 6.8).
#[derive(Default)]
pub(crate) struct Base64 {
    bits: u16,
    count: u8,
}

impl Base64 {
    pub(crate) fn push(&mut self, symbol: u8) -> Option<u8> {
        let value = match symbol {
            b'A'..=b'Z' => symbol - b'A',
            b'a'..=b'z' => symbol - b'a' + 26,
            b'0'..=b'9' => symbol - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            b'=' => {
                self.count = 0;
                return None;
            }
            _ => return None,
        };
        (self.bits, self.count) = (self.bits << 6 | u16::from(value), self.count + 6);
        self.count = self.count.checked_sub(8)?;
        Some((self.bits >> self.count) as u8)
    }
}
