//! Writes captures, little-endian and with times in nanoseconds.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use super::pcapng::{BYTE_ORDER, ENHANCED_PACKET, FRAMING_LEN, INTERFACE, SECTION};
use super::{Format, MAX_RECORD_BYTES, Record};

const PCAP_NANOSECONDS: u32 = 0xa1b2_3c4d;
const PCAP_SNAP_LEN: u32 = 262_144;
const ETHERNET: u16 = 1;

/// Makes several small writes a packet, so give it a buffered stream.
pub struct Writer<W: Write> {
    out: W,
    format: Format,
    started: bool,
    /// The pcapng interfaces so far, by link type and digits of time.
    interfaces: BTreeMap<(u16, u32), u32>,
}

impl<W: Write> Writer<W> {
    /// Nothing is written before the first packet or [`finish`](Self::finish).
    pub fn new(out: W, format: Format) -> Self {
        Self { out, format, started: false, interfaces: BTreeMap::new() }
    }

    pub fn write(&mut self, record: &Record<'_>) -> io::Result<()> {
        self.write_commented(record, "")
    }

    /// Only pcapng has room for the comment.
    pub fn write_commented(&mut self, record: &Record<'_>, comment: &str) -> io::Result<()> {
        if record.bytes.len() > MAX_RECORD_BYTES || comment.len() > u16::MAX.into() {
            return Err(unwritable("the packet is too long for a capture"));
        }
        self.start()?;
        let len = record.bytes.len() as u32;
        let wire_len = record.wire_len.max(len);
        match self.format {
            Format::Pcap { link_type } if link_type != record.link_type => {
                Err(unwritable("a pcap file holds only one link type"))
            }
            Format::Pcap { .. } => {
                let too_late = |_| unwritable("a pcap file holds no time after the year 2106");
                let seconds = record.time.as_secs().try_into().map_err(too_late)?;
                self.words(&[seconds, record.time.subsec_nanos(), len, wire_len])?;
                self.out.write_all(record.bytes)
            }
            Format::PcapNg => {
                let (time, digits) = ticks(record.time);
                let id = self.interface(record.link_type, digits)?;
                let fields = [id, (time >> 32) as u32, time as u32, len, wire_len];
                if comment.is_empty() {
                    return self.block(ENHANCED_PACKET, &fields, &[record.bytes]);
                }
                let (option, end_of_options) = (pair(1, comment.len() as u16).to_le_bytes(), [0; 4]);
                self.block(
                    ENHANCED_PACKET,
                    &fields,
                    &[record.bytes, &option, comment.as_bytes(), &end_of_options],
                )
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.start()?;
        // libpcap refuses a file that describes no interface.
        if self.format == Format::PcapNg && self.interfaces.is_empty() {
            self.interface(ETHERNET, 9)?;
        }
        self.out.flush()?;
        Ok(self.out)
    }

    fn start(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.started, true) {
            return Ok(());
        }
        match self.format {
            Format::Pcap { link_type } => {
                self.words(&[PCAP_NANOSECONDS, pair(2, 4), 0, 0, PCAP_SNAP_LEN, link_type.into()])
            }
            Format::PcapNg => self.block(SECTION, &[BYTE_ORDER, pair(1, 0), u32::MAX, u32::MAX], &[]),
        }
    }

    fn interface(&mut self, link_type: u16, digits: u32) -> io::Result<u32> {
        if let Some(&id) = self.interfaces.get(&(link_type, digits)) {
            return Ok(id);
        }
        let (resolution_option, end_of_options) = (pair(9, 1), 0);
        self.block(INTERFACE, &[link_type.into(), 0, resolution_option, digits, end_of_options], &[])?;
        let id = self.interfaces.len() as u32;
        self.interfaces.insert((link_type, digits), id);
        Ok(id)
    }

    /// Each of the parts is padded.
    fn block(&mut self, kind: u32, fields: &[u32], parts: &[&[u8]]) -> io::Result<()> {
        let padded_len: usize = parts.iter().map(|part| part.len().next_multiple_of(4)).sum();
        let len = (FRAMING_LEN + size_of_val(fields) + padded_len) as u32;
        self.words(&[kind, len])?;
        self.words(fields)?;
        for part in parts {
            self.out.write_all(part)?;
            self.out.write_all(&[0; 3][..part.len().next_multiple_of(4) - part.len()])?;
        }
        self.words(&[len])
    }

    fn words(&mut self, words: &[u32]) -> io::Result<()> {
        words.iter().try_for_each(|word| self.out.write_all(&word.to_le_bytes()))
    }
}

/// A time as 64 bits of ticks, and the ticks' decimal digits. Only after the year 2554 are those fewer than
/// 9.
fn ticks(time: Duration) -> (u64, u32) {
    let in_digits = |digits| Some((u64::try_from(time.as_nanos() / 10u128.pow(9 - digits)).ok()?, digits));
    (1..=9).rev().find_map(in_digits).unwrap_or((time.as_secs(), 0))
}

/// Two 16-bit fields in file order.
fn pair(first: u16, second: u16) -> u32 {
    u32::from(first) | u32::from(second) << 16
}

fn unwritable(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}
