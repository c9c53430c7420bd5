//! Rules for pointers beyond the verifier's own.
//!
//! The verifier lets a program write to its context and packet. It also takes every address to fit in 31 bits, so
//! a program that could look at an address could reach code that was never checked.

use std::collections::{BTreeSet, HashMap};

use prevail::crab::ebpf_domain::{DomainContext, EbpfDomain};
use prevail::crab::var_registry::VariableRegistry;
use prevail::result::InvariantMapPair;
use rbpf::ebpf::{self, Insn};

use crate::code::{class, has_source, is_jump, operation, require};
use crate::guard::{Access, Region};

pub(super) const READ_ONLY: &str = "it may write to the context or the packet, which are read-only";
pub(super) const UNWRITTEN: &str = "it may read stack that was never written, or part of a pointer";

/// Asks what the verifier has proved of the types of registers.
pub(super) struct Types<'a> {
    context: &'a DomainContext<'a>,
    registry: VariableRegistry,
    claims: HashMap<(u8, Type), EbpfDomain>,
}

/// In the verifier's notation.
type Type = &'static str;
const NUMBER: Type = "number";
const CONTEXT: Type = "ctx";
const PACKET: Type = "packet";
const STACK: Type = "stack";
const STATE: Type = "shared";

impl<'a> Types<'a> {
    pub(super) fn new(context: &'a DomainContext<'a>, registry: VariableRegistry) -> Self {
        Self { context, registry, claims: HashMap::new() }
    }

    pub(super) fn check(&mut self, insn: &Insn, facts: &InvariantMapPair) -> Result<(), &'static str> {
        let InvariantMapPair { pre, post, .. } = facts;
        let is_whole = insn.opc & ebpf::BPF_DW == ebpf::BPF_DW;
        match class(insn) {
            ebpf::BPF_LDX => {
                let types: &[_] = if is_whole { &[NUMBER, PACKET, CONTEXT, STATE, STACK] } else { &[NUMBER] };
                require(self.is(post, insn.dst, types), UNWRITTEN)
            }
            ebpf::BPF_ST | ebpf::BPF_STX => {
                require(self.is(pre, insn.dst, &[STATE, STACK]), READ_ONLY)?;
                let is_constant = class(insn) == ebpf::BPF_ST;
                require(
                    is_constant || is_whole || self.is(pre, insn.src, &[NUMBER]),
                    "it stores part of a pointer",
                )
            }
            ebpf::BPF_ALU if operation(insn) != ebpf::BPF_MOV => {
                require(self.share(pre, insn, &[NUMBER]), "32-bit arithmetic on a pointer")
            }
            ebpf::BPF_ALU64 if insn.opc == ebpf::SUB64_REG => require(
                self.is(pre, insn.src, &[NUMBER]) || self.share(pre, insn, &[PACKET, STACK, CONTEXT]),
                "a pointer can be subtracted only from a pointer to the same memory",
            ),
            _ if is_jump(insn) && insn.opc != ebpf::JA => {
                let orders =
                    class(insn) == ebpf::BPF_JMP && has_source(insn) && operation(insn) != ebpf::BPF_JSET;
                let types: &[_] = if orders { &[NUMBER, PACKET, STACK, CONTEXT] } else { &[NUMBER] };
                require(
                    self.share(pre, insn, types),
                    "a pointer can be compared only with a pointer to the same memory",
                )
            }
            _ => Ok(()),
        }
    }

    /// The memory that the instruction accesses, if any.
    pub(super) fn region(
        &mut self,
        insn: &Insn,
        facts: &InvariantMapPair,
    ) -> Result<Option<Region>, &'static str> {
        let Some(Access { base, .. }) = Access::of(insn) else { return Ok(None) };
        [(STATE, Region::State), (CONTEXT, Region::Context), (PACKET, Region::Packet), (STACK, Region::Stack)]
            .into_iter()
            .find(|&(one, _)| self.is(&facts.pre, base, &[one]))
            .map(|(_, region)| Some(region))
            .ok_or("the pointer is to different memory on different paths")
    }

    /// Whether one of the types is that of all the instruction's registers.
    fn share(&mut self, known: &EbpfDomain, insn: &Insn, types: &[Type]) -> bool {
        types.iter().any(|&one| {
            self.is(known, insn.dst, &[one]) && (!has_source(insn) || self.is(known, insn.src, &[one]))
        })
    }

    /// Whether one of the types is the register's on every path.
    fn is(&mut self, known: &EbpfDomain, register: u8, types: &[Type]) -> bool {
        types.iter().any(|&one| {
            let claim = self.claims.entry((register, one)).or_insert_with(|| {
                let text = BTreeSet::from([format!("r{register}.type={one}")]);
                EbpfDomain::from_constraints(&text, false, self.context, &mut self.registry)
            });
            known.is_included_in(claim, &mut self.registry)
        })
    }
}
