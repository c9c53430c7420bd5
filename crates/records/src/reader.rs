//! Big-endian fields from the front of a slice. Each read is `None` if the slice is too short.

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// XDR's opaque data: a length, the bytes, and padding to a multiple of four.
    pub(crate) fn opaque(&mut self) -> Option<Self> {
        let length = self.u32()? as usize;
        let bytes = self.bytes(length)?;
        // Some agents leave out the last padding.
        self.bytes((length.wrapping_neg() % 4).min(self.0.len()))?;
        Some(Self(bytes))
    }
}
