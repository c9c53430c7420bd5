//! One rule, compiled.

use super::field::{Comparison, Test};
use super::pcre::Pcre;
use super::variables::Set;

#[derive(Default)]
pub(crate) struct Rule {
    pub action: RuleAction,
    pub protocol: Protocol,
    pub addresses: [Set; 2],
    pub ports: [Set; 2],
    pub both_ways: bool,
    pub to_server: Option<bool>,
    pub established: Option<bool>,
    pub tests: Vec<Test>,
    /// The payload options, in one chain for each buffer.
    pub chains: Vec<Chain>,
    pub conditions: Vec<Condition>,
    pub effects: Vec<(Effect, Bit)>,
    pub detection_filter: Option<Rate>,
    pub threshold: Option<(Threshold, Rate)>,
    /// Whether a match only changes flowbits.
    pub silent: bool,
    pub scope: Scope,
    pub shape: Shape,
    pub gid: u32,
    pub sid: u32,
    pub rev: u32,
    pub msg: String,
    pub classtype: Option<String>,
    pub priority: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RuleAction {
    #[default]
    Alert,
    Log,
    Pass,
    Drop,
    SilentDrop,
    Reject,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    Icmp,
    #[default]
    Ip,
}

/// What a rule is tried on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    /// TCP's reassembled bytes, or another protocol's datagram.
    #[default]
    Stream,
    /// Each segment or datagram.
    Packet,
    /// Each IP packet as it arrived, before defragmentation.
    Fragment,
}

/// Facts about the payload options that say when, and on which bytes, a stream must be searched again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    /// A bit for each [`Buffer`] that is read.
    pub buffers: u16,
    /// Whether any of those is not [`Buffer::Raw`].
    pub decoded: bool,
    /// Whether a position counts from the start of the raw bytes.
    pub anchored: bool,
    pub negated: bool,
    /// Whether bytes that hold none of the contents can complete a match.
    pub open_ended: bool,
    pub extracts: bool,
    /// The length of the content, if the rule is one raw content that may be anywhere.
    pub lone_len: Option<usize>,
    /// The buffer of the content that the prefilter looks for.
    pub fast: Option<Buffer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffer {
    Raw,
    File,
    ClientBody,
    Method,
    Uri,
    RawUri,
    Header,
    RawHeader,
    Cookie,
    StatCode,
    StatMsg,
}

pub(crate) struct Chain {
    pub buffer: Buffer,
    pub ops: Vec<Op>,
}

pub(crate) enum Op {
    Content(Box<Content>),
    Pcre(Box<Pcre>),
    IsDataAt { at: Place, negated: bool },
    Length(Comparison),
    ByteTest { number: Number, operator: Operator, negated: bool, value: Value },
    ByteJump { number: Number, from: JumpFrom, post_offset: i64 },
    ByteExtract { number: Number, variable: usize },
    Base64 { at: Place, len: usize, then: Vec<Op> },
}

pub(crate) struct Content {
    pub finder: memchr::memmem::Finder<'static>,
    pub negated: bool,
    pub nocase: bool,
    /// The index of the byte by which a search that ignores case skips ahead.
    pub rare: usize,
    pub at: Place,
    /// `depth` or `within`.
    pub span: Option<Value>,
    /// The part of the content that `fast_pattern` names.
    pub fast: Option<std::ops::Range<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub offset: Value,
    pub relative: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Value {
    Fixed(i64),
    Variable(usize),
}

/// How to read a number from the payload.
pub(crate) struct Number {
    pub at: Place,
    pub len: usize,
    pub little_endian: bool,
    /// Set if the number is written as text.
    pub radix: Option<u32>,
    pub bitmask: Option<u32>,
    pub multiplier: u16,
    pub align: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Operator {
    Less,
    AtMost,
    Equal,
    AtLeast,
    Greater,
    And,
    Xor,
}

#[derive(Clone, Copy)]
pub(crate) enum JumpFrom {
    Here,
    Beginning,
    End,
}

/// The hash of a flowbit's name, which means the same in every rule set.
pub(crate) type Bit = u64;

pub(crate) struct Condition {
    pub bits: Vec<Bit>,
    pub all: bool,
    pub negated: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Set,
    Unset,
    Toggle,
    Reset,
}

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub by_source: bool,
    pub count: u32,
    pub period: std::time::Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum Threshold {
    Limit,
    Every,
    Both,
}

pub(crate) const MAX_OPS: usize = 64;
pub(crate) const MAX_VARIABLES: usize = 8;

impl Rule {
    /// Means the same in every rule set.
    pub(crate) fn id(&self) -> u64 {
        u64::from(self.gid) << 32 | u64::from(self.sid)
    }

    pub(crate) fn is_ip(&self) -> bool {
        self.protocol == Protocol::Ip
    }

    /// Rules that change flowbits are tried before those that only read them.
    pub(super) fn stage(&self) -> (bool, bool) {
        (self.effects.is_empty(), !self.conditions.is_empty())
    }

    /// The contents that every match holds.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (Buffer, &Content)> {
        self.chains.iter().flat_map(|chain| {
            chain.ops.iter().filter_map(|op| match op {
                Op::Content(content) if !content.negated => Some((chain.buffer, &**content)),
                _ => None,
            })
        })
    }

    /// The bytes that the prefilter looks for.
    pub(super) fn fast_pattern(&self) -> Option<(Buffer, &[u8])> {
        let patterns = self.contents().map(|(buffer, content)| {
            let whole = content.finder.needle();
            let bytes = content.fast.clone().map_or(whole, |part| &whole[part]);
            let common = matches!(buffer, Buffer::Method | Buffer::StatCode | Buffer::StatMsg);
            ((content.fast.is_some(), !common, bytes.len()), buffer, bytes)
        });
        patterns.max_by_key(|&(rank, ..)| rank).map(|(_, buffer, bytes)| (buffer, bytes))
    }

    pub(super) fn find_shape(&self) -> Shape {
        let mut shape = Shape { fast: self.fast_pattern().map(|(buffer, _)| buffer), ..Shape::default() };
        for chain in &self.chains {
            shape.buffers |= chain.buffer.bit();
            shape.decoded |= chain.buffer != Buffer::Raw;
            for (index, op) in chain.ops.iter().enumerate() {
                let (negated, placed) = match op {
                    Op::Content(content) => {
                        (content.negated, content.span.is_some() || content.at.offset != Value::Fixed(0))
                    }
                    Op::Pcre(pcre) => (pcre.negated, pcre.may_anchor),
                    Op::IsDataAt { negated, .. } => (*negated, true),
                    _ => (false, true),
                };
                shape.negated |= negated;
                shape.anchored |= chain.buffer == Buffer::Raw
                    && (placed && (index == 0 || !op.is_relative())
                        || matches!(op, Op::ByteJump { from: JumpFrom::Beginning, .. }));
                shape.open_ended |= !matches!(op, Op::Content(content) if !content.looks_behind());
                shape.extracts |= matches!(op, Op::ByteExtract { .. });
            }
        }
        if let [Chain { buffer: Buffer::Raw, ops }] = &self.chains[..]
            && let [Op::Content(content)] = &ops[..]
        {
            shape.lone_len = (!shape.anchored && !shape.negated).then(|| content.finder.needle().len());
        }
        shape
    }
}

impl Buffer {
    pub(crate) const HEAD: [Self; 8] = [
        Self::Method,
        Self::Uri,
        Self::RawUri,
        Self::Header,
        Self::RawHeader,
        Self::Cookie,
        Self::StatCode,
        Self::StatMsg,
    ];
    pub(crate) const BODY_BITS: u16 = Self::File.bit() | Self::ClientBody.bit();
    pub(crate) const HEAD_BITS: u16 = !(Self::BODY_BITS | Self::Raw.bit());

    pub(crate) const fn bit(self) -> u16 {
        1 << self as u16
    }
}

impl Op {
    pub(crate) fn is_relative(&self) -> bool {
        match self {
            Self::Content(content) => content.at.relative,
            Self::Pcre(pcre) => pcre.relative,
            Self::IsDataAt { at, .. } | Self::Base64 { at, .. } => at.relative,
            Self::Length(_) => false,
            Self::ByteTest { number, .. }
            | Self::ByteJump { number, .. }
            | Self::ByteExtract { number, .. } => number.at.relative,
        }
    }
}

impl Content {
    fn looks_behind(&self) -> bool {
        matches!(self.at.offset, Value::Fixed(..0))
    }
}
