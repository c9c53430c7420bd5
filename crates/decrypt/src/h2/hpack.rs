//! Decodes field blocks (RFC 7541).
//!
//! The tables and the Huffman code are `httlib`'s. Its own decoder panics on a truncated block.

use httlib_hpack::table::Table;
use httlib_huffman::DecoderSpeed;

use crate::Why;

/// The largest table that browsers offer.
const MAX_TABLE: u32 = 64 << 10;
/// The limit on a decoded block, in which each field also counts `FIELD_COST`.
const MAX_FIELDS: usize = 256 << 10;
const FIELD_COST: usize = 32;

pub(super) struct Field {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Hpack {
    table: Table<'static>,
}

impl Hpack {
    /// Takes the size of the decoded fields from `credit`.
    pub(super) fn decode(&mut self, mut block: &[u8], credit: &mut usize) -> Result<Vec<Field>, Why> {
        let (mut fields, mut size) = (Vec::new(), 0);
        while let Some(&first) = block.first() {
            if first & 0xe0 == 0x20 {
                let limit = integer(&mut block, 5).ok_or(Why::Malformed)?;
                if limit > MAX_TABLE {
                    return Err(Why::TooMuchHeld);
                }
                self.table.update_max_dynamic_size(limit);
                continue;
            }
            let field = self.field(first, &mut block).ok_or(Why::Malformed)?;
            size += field.name.len() + field.value.len() + FIELD_COST;
            if size > MAX_FIELDS.min(*credit) {
                return Err(Why::TooMuchHeld);
            }
            fields.push(field);
        }
        *credit -= size;
        Ok(fields)
    }

    pub(super) fn held(&self) -> usize {
        self.table.dynamic_size() as usize
    }

    fn field(&mut self, first: u8, block: &mut &[u8]) -> Option<Field> {
        if first & 0x80 != 0 {
            let (name, value) = self.table.get(integer(block, 7)?)?;
            return Some(Field { name: name.to_vec(), value: value.to_vec() });
        }
        let remembered = first & 0x40 != 0;
        let name = match integer(block, if remembered { 6 } else { 4 })? {
            0 => string(block)?,
            index => self.table.get(index)?.0.to_vec(),
        };
        let value = string(block)?;
        if remembered {
            self.table.insert(name.clone(), value.clone());
        }
        Some(Field { name, value })
    }
}

fn integer(block: &mut &[u8], prefix_bits: u32) -> Option<u32> {
    let mask = (1 << prefix_bits) - 1;
    let mut value = u64::from(*block.split_off_first()?) & mask;
    if value < mask {
        return value.try_into().ok();
    }
    for shift in (0..63).step_by(7) {
        let byte = *block.split_off_first()?;
        value += u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return value.try_into().ok();
        }
    }
    None
}

fn string(block: &mut &[u8]) -> Option<Vec<u8>> {
    let coded = block.first()? & 0x80 != 0;
    let len = integer(block, 7)? as usize;
    let bytes = block.split_off(..len)?;
    if !coded {
        return Some(bytes.to_vec());
    }
    let mut decoded = Vec::new();
    httlib_huffman::decode(bytes, &mut decoded, DecoderSpeed::FourBits).ok()?;
    Some(decoded)
}
