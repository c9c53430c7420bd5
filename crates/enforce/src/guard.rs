//! Checks that the code makes as it runs, so that safety does not rest on the verifier's arithmetic.
//!
//! `prevail` can be wrong about a number, as after a byte swap or an unaligned load from the stack, and so about
//! an index or a loop's end. Each access is therefore either at a constant place in the context, the state or the
//! stack, which this file sees for itself, or has its address checked. Loops are counted. A failed check is a fault.

use prevail::spec::ebpf_base::EbpfCtxDescriptor;
use rbpf::ebpf::{self, Insn};

use crate::State;
use crate::code::{self, FRAME_POINTER, REGISTERS, class, insn};

/// The program's part of the stack. The slots below it are the guards'.
pub(crate) const STACK_BYTES: i16 = 480;
const CONTEXT_SLOT: i16 = -STACK_BYTES - 8;
const ROUNDS_SLOT: i16 = -STACK_BYTES - 16;
const SPARE_SLOT: i16 = -STACK_BYTES - 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Region {
    Context,
    Packet,
    State,
    Stack,
}

/// What the verifier found, taken as hints: a wrong one causes a fault and nothing worse.
pub(crate) struct Hints {
    /// For each instruction, the memory that it accesses.
    pub(crate) regions: Vec<Option<Region>>,
    /// Every cycle passes one of these instructions. This follows from the jumps alone, and is trusted.
    pub(crate) loop_heads: Vec<usize>,
    /// How often one call may pass the heads, all together.
    pub(crate) rounds: i32,
}

/// Code to put in front of the function and of each instruction. All its jumps lead to the fault.
#[derive(Debug, PartialEq)]
pub(crate) struct Guards {
    pub(crate) entry: Vec<Insn>,
    pub(crate) before: Vec<Vec<Insn>>,
}

/// The region that each register points into, and how far from its start, where that is the same on all paths.
type Places = [Option<(Region, i64)>; REGISTERS];

/// The state's address follows the context.
pub(crate) fn guards(code: &[Insn], hints: &Hints, layout: &EbpfCtxDescriptor) -> Guards {
    let mut before = vec![Vec::new(); code.len()];
    for (index, places) in places(code).into_iter().enumerate() {
        if let (Some(access), Some(places)) = (Access::of(&code[index]), places)
            && !access.is_plainly_safe(&places, layout)
        {
            before[index] = access.check(hints.regions[index], layout);
        }
    }
    // `rbpf` passes only one argument.
    let mut entry = vec![insn(ebpf::LD_DW_REG, 2, 1, layout.size as i16, 0)];
    if before.iter().any(|check| !check.is_empty()) {
        entry.push(insn(ebpf::ST_DW_REG, FRAME_POINTER, 1, CONTEXT_SLOT, 0));
    }
    if !hints.loop_heads.is_empty() {
        entry.push(insn(ebpf::ST_DW_IMM, FRAME_POINTER, 0, ROUNDS_SLOT, hints.rounds));
    }
    for &head in &hints.loop_heads {
        before[head].extend(count_round());
    }
    Guards { entry, before }
}

pub(crate) struct Access {
    pub(crate) base: u8,
    offset: i32,
    bytes: i32,
    writes: bool,
}

impl Access {
    pub(crate) fn of(insn: &Insn) -> Option<Self> {
        let (base, writes) = match class(insn) {
            ebpf::BPF_LDX => (insn.src, false),
            ebpf::BPF_ST | ebpf::BPF_STX => (insn.dst, true),
            _ => return None,
        };
        let bytes = match insn.opc & ebpf::BPF_DW {
            ebpf::BPF_B => 1,
            ebpf::BPF_H => 2,
            ebpf::BPF_W => 4,
            _ => 8,
        };
        Some(Self { base, offset: insn.off.into(), bytes, writes })
    }

    fn is_plainly_safe(&self, places: &Places, layout: &EbpfCtxDescriptor) -> bool {
        let (size, at) = match places[usize::from(self.base)] {
            Some((Region::Context, at)) if !self.writes => (layout.size.into(), at),
            Some((Region::State, at)) => (size_of::<State>() as i64, at),
            Some((Region::Stack, at)) => (STACK_BYTES.into(), at),
            _ => return false,
        };
        (0..=size - i64::from(self.bytes)).contains(&(at + i64::from(self.offset)))
    }

    /// Compares the base with both ends. The comparisons are signed, so that no offset wraps an end around.
    fn check(&self, region: Option<Region>, layout: &EbpfCtxDescriptor) -> Vec<Insn> {
        let spare = u8::from(self.base == 0);
        let context = || insn(ebpf::LD_DW_REG, spare, FRAME_POINTER, CONTEXT_SLOT, 0);
        let field = |at: i32| vec![context(), insn(ebpf::LD_DW_REG, spare, spare, at as i16, 0)];
        let frame = || vec![insn(ebpf::MOV64_REG, spare, FRAME_POINTER, 0, 0)];
        // Each end is code that loads an address, and a constant to add to it. An access from the frame pointer
        // that is not plainly safe is plainly out of bounds.
        let (start, end) = match region.filter(|_| self.base != FRAME_POINTER) {
            Some(Region::State) => ((field(layout.size), 0), (field(layout.size), size_of::<State>() as i32)),
            Some(Region::Stack) => ((frame(), -i32::from(STACK_BYTES)), (frame(), 0)),
            Some(Region::Context) if !self.writes => ((vec![context()], 0), (vec![context()], layout.size)),
            Some(Region::Packet) if !self.writes && layout.end >= 0 => {
                ((field(layout.data), 0), (field(layout.end), 0))
            }
            _ => return vec![insn(ebpf::JA, 0, 0, 0, 0)],
        };
        let compare = |(mut code, constant): (Vec<Insn>, i32), reach: i32, outside: u8| {
            code.extend((constant != reach).then(|| insn(ebpf::ADD64_IMM, spare, 0, 0, constant - reach)));
            code.push(insn(outside, self.base, spare, 0, 0));
            code
        };
        let below = compare(start, self.offset, ebpf::JSLT_REG);
        let above = compare(end, self.offset + self.bytes, ebpf::JSGT_REG);
        borrowing(spare, [below, above].concat())
    }
}

fn count_round() -> Vec<Insn> {
    let count = vec![
        insn(ebpf::LD_DW_REG, 0, FRAME_POINTER, ROUNDS_SLOT, 0),
        insn(ebpf::JEQ_IMM, 0, 0, 0, 0),
        insn(ebpf::SUB64_IMM, 0, 0, 0, 1),
        insn(ebpf::ST_DW_REG, FRAME_POINTER, 0, ROUNDS_SLOT, 0),
    ];
    borrowing(0, count)
}

fn borrowing(register: u8, mut code: Vec<Insn>) -> Vec<Insn> {
    code.insert(0, insn(ebpf::ST_DW_REG, FRAME_POINTER, register, SPARE_SLOT, 0));
    code.push(insn(ebpf::LD_DW_REG, register, FRAME_POINTER, SPARE_SLOT, 0));
    code
}

/// The places before each instruction, or `None` where no jump leads.
fn places(code: &[Insn]) -> Vec<Option<Places>> {
    let mut first = Places::default();
    (first[1], first[2]) = (Some((Region::Context, 0)), Some((Region::State, 0)));
    first[usize::from(FRAME_POINTER)] = Some((Region::Stack, STACK_BYTES.into()));
    code::follow(code, first, |insn, places| {
        let dst = usize::from(insn.dst);
        places[dst] = match insn.opc {
            ebpf::MOV64_REG => places[usize::from(insn.src)],
            ebpf::ADD64_IMM => places[dst].map(|(region, at)| (region, at + i64::from(insn.imm))),
            _ => places[dst].filter(|_| !code::writes_register(insn)),
        };
    })
}
