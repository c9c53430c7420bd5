//! The hints for a function that is known to pass the verifier, found without the wait for it.

use prevail::spec::ebpf_base::EbpfCtxDescriptor;
use rbpf::ebpf::{self, Insn};

use super::loops;
use crate::code::{self, FRAME_POINTER, REGISTERS};
use crate::guard::{Access, Hints, Region, STACK_BYTES};

/// The registers, and then the stack's slots of eight bytes.
type Pointers = [Option<Pointer>; REGISTERS + STACK_BYTES as usize / 8];

#[derive(Clone, Copy, PartialEq)]
enum Pointer {
    /// The first argument as it came, so that an offset names a field.
    Context,
    Within(Region),
}

/// `None` if only the verifier can tell, as when a register points to different regions on two paths.
pub(crate) fn hints(code: &[Insn], layout: &EbpfCtxDescriptor) -> Option<Hints> {
    let loop_heads = loops::heads(code);
    let rounds = loops::check_steps(code, &loop_heads, 0).ok()?;
    let mut first = [None; _];
    (first[1], first[2]) = (Some(Pointer::Context), Some(Pointer::Within(Region::State)));
    first[usize::from(FRAME_POINTER)] = Some(Pointer::Within(Region::Stack));
    let pointers = code::follow(code, first, |insn, pointers| step(insn, pointers, layout));
    let region = |(insn, pointers): (&Insn, Option<Pointers>)| match Access::of(insn).zip(pointers) {
        Some((access, pointers)) => pointers[usize::from(access.base)].map(|base| Some(base.region())),
        None => Some(None),
    };
    let regions = code.iter().zip(pointers).map(region).collect::<Option<_>>()?;
    Some(Hints { regions, loop_heads, rounds })
}

fn step(insn: &Insn, pointers: &mut Pointers, layout: &EbpfCtxDescriptor) {
    let [dst, src] = [insn.dst, insn.src].map(|register| pointers[usize::from(register)]);
    let slot = |base| {
        let on_stack = base == FRAME_POINTER && (-STACK_BYTES..0).contains(&insn.off);
        on_stack.then(|| REGISTERS + (insn.off + STACK_BYTES) as usize / 8)
    };
    if code::writes_register(insn) {
        pointers[usize::from(insn.dst)] = match insn.opc {
            ebpf::MOV64_REG => src,
            ebpf::LD_DW_REG if src == Some(Pointer::Context) && i32::from(insn.off) == layout.data => {
                Some(Pointer::Within(Region::Packet))
            }
            ebpf::LD_DW_REG => slot(insn.src).and_then(|slot| pointers[slot]),
            ebpf::ADD64_IMM => dst.map(Pointer::region).map(Pointer::Within),
            ebpf::ADD64_REG => dst.xor(src).map(Pointer::region).map(Pointer::Within),
            _ => None,
        };
    } else if let Some(slot) = Access::of(insn).and_then(|store| slot(store.base)) {
        pointers[slot] = src.filter(|_| insn.opc == ebpf::ST_DW_REG);
    }
}

impl Pointer {
    fn region(self) -> Region {
        match self {
            Self::Context => Region::Context,
            Self::Within(region) => region,
        }
    }
}
