//! A cursor over DER fields. The `der` crate decodes them; signatures need their bytes as they came.

use der::asn1::{AnyRef, BitStringRef, GeneralizedTime, UintRef, UtcTime};
use der::{Decode, Reader, SliceReader};

use crate::Reason::Malformed;
use crate::Refusal;

pub(crate) const BOOLEAN: u8 = 0x01;
pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BITS: u8 = 0x03;
pub(crate) const OCTETS: u8 = 0x04;
pub(crate) const NULL: u8 = 0x05;
pub(crate) const OID: u8 = 0x06;
pub(crate) const IA5_STRING: u8 = 0x16;
pub(crate) const UTC_TIME: u8 = 0x17;
pub(crate) const GENERALIZED_TIME: u8 = 0x18;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;
/// `[0]` on a primitive value, as key identifiers have it.
pub(crate) const KEY_ID: u8 = 0x80;
/// The URI among the kinds of GeneralName.
pub(crate) const URI: u8 = 0x86;

/// `[number]` around other fields.
pub(crate) const fn tagged(number: u8) -> u8 {
    0xa0 | number
}

/// The fields that are still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(self, tag: u8) -> bool {
        self.0.first() == Some(&tag)
    }

    pub(crate) fn end(self) -> Result<(), Refusal> {
        Malformed.unless(self.is_empty(), "it has a field or bytes too many")
    }

    /// The next field, with its tag and length.
    pub(crate) fn whole(&mut self, tag: u8) -> Result<&'a [u8], Refusal> {
        if !self.has(tag) {
            return Err(Malformed.because(format_args!("a DER field with the tag {tag:#04x} is missing")));
        }
        let field = SliceReader::new(self.0).and_then(|mut reader| reader.tlv_bytes()).map_err(not_der)?;
        self.0 = &self.0[field.len()..];
        Ok(field)
    }

    pub(crate) fn value(&mut self, tag: u8) -> Result<&'a [u8], Refusal> {
        self.decode::<AnyRef>(tag).map(|field| field.value())
    }

    pub(crate) fn enter(&mut self, tag: u8) -> Result<Self, Refusal> {
        self.value(tag).map(Self)
    }

    pub(crate) fn optional(&mut self, tag: u8) -> Result<Option<Self>, Refusal> {
        self.has(tag).then(|| self.enter(tag)).transpose()
    }

    /// Enters the next field, after which there must be no other.
    pub(crate) fn last(mut self, tag: u8) -> Result<Self, Refusal> {
        let inner = self.enter(tag)?;
        self.end().map(|()| inner)
    }

    pub(crate) fn decode<T: Decode<'a, Error = der::Error>>(&mut self, tag: u8) -> Result<T, Refusal> {
        T::from_der(self.whole(tag)?).map_err(not_der)
    }

    pub(crate) fn version(&mut self, wanted: u8) -> Result<(), Refusal> {
        Malformed.unless(self.decode::<u8>(INTEGER)? == wanted, "its version is not the RPKI's")
    }

    /// Big-endian, without leading zeros.
    pub(crate) fn unsigned(&mut self) -> Result<&'a [u8], Refusal> {
        self.decode::<UintRef>(INTEGER).map(|number| number.as_bytes())
    }

    /// The bytes, and how many of their bits count.
    pub(crate) fn bits(&mut self) -> Result<(&'a [u8], usize), Refusal> {
        self.decode::<BitStringRef>(BITS).map(|bits| (bits.raw_bytes(), bits.bit_len()))
    }

    pub(crate) fn unix_time(&mut self) -> Result<u64, Refusal> {
        Ok(if self.has(UTC_TIME) {
            self.decode::<UtcTime>(UTC_TIME)?.to_unix_duration().as_secs()
        } else {
            self.decode::<GeneralizedTime>(GENERALIZED_TIME)?.to_unix_duration().as_secs()
        })
    }

    /// An AlgorithmIdentifier, whose parameters are null or absent.
    pub(crate) fn algorithm(&mut self, allowed: &[&[u8]]) -> Result<(), Refusal> {
        let mut algorithm = self.enter(SEQUENCE)?;
        let known = allowed.contains(&algorithm.value(OID)?) && matches!(algorithm.0, [] | [NULL, 0]);
        Malformed.unless(known, "it uses an algorithm other than RSA with SHA-256")
    }
}

fn not_der(error: der::Error) -> Refusal {
    Malformed.because(format_args!("it is not DER: {}", error.kind()))
}
