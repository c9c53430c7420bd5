//! Decodes a function, and admits only the instructions that mean the same to the verifier and the machine.

use rbpf::ebpf::{self, INSN_SIZE, Insn};

use crate::error::Refusal;

pub(crate) const MAX_INSTRUCTIONS: usize = 512;
/// The verifier's time grows with the cube of the values on the stack.
const MAX_STORES: usize = 96;
pub(crate) const FRAME_POINTER: u8 = 10;
pub(crate) const REGISTERS: usize = FRAME_POINTER as usize + 1;
pub(crate) const NO_SYMBOLS: &str =
    "a program has no global variables, constant tables, maps or calls: use the state, and WEIR_INLINE";

/// One entry for each slot. The second half of a 64-bit constant has the opcode 0.
pub(crate) fn decode(bytes: &[u8]) -> Result<Vec<Insn>, Refusal> {
    let count = bytes.len() / INSN_SIZE;
    if count == 0 || !bytes.len().is_multiple_of(INSN_SIZE) {
        return Err(Refusal::whole("the function is empty or ends within an instruction"));
    }
    if count > MAX_INSTRUCTIONS {
        return Err(Refusal::whole(format!("{count} instructions, and the limit is {MAX_INSTRUCTIONS}")));
    }
    let code: Vec<_> = (0..count).map(|index| ebpf::get_insn(bytes, index)).collect();
    let mut index = 0;
    while index < count {
        check(&code[index])
            .and_then(|()| check_neighbours(&code, index))
            .map_err(|cause| Refusal::at(index, cause))?;
        index += slots(&code[index]);
    }
    let mut stores = (0..count).filter(|&index| matches!(class(&code[index]), ebpf::BPF_ST | ebpf::BPF_STX));
    match stores.nth(MAX_STORES) {
        Some(index) => Err(Refusal::at(index, format!("more than {MAX_STORES} stores"))),
        None => Ok(code),
    }
}

/// The instruction in assembly, or in hexadecimal if it is none that Weir knows.
pub(crate) fn describe(bytes: &[u8], index: usize) -> String {
    let Some(slot) = bytes.as_chunks::<INSN_SIZE>().0.get(index) else { return "cut off".into() };
    let insn = ebpf::get_insn(slot, 0);
    match insn.opc {
        ebpf::LD_DW_IMM => format!("lddw r{}", insn.dst),
        ebpf::CALL => "call".into(),
        // The disassembler panics on what it does not know, and on the offset that it cannot negate.
        _ if check(&insn).is_ok() && insn.off != i16::MIN => {
            rbpf::disassembler::to_insn_vec(slot).into_iter().map(|insn| insn.desc).collect()
        }
        _ => slot.map(|byte| format!("{byte:02x}")).join(" "),
    }
}

pub(crate) fn insn(opc: u8, dst: u8, src: u8, off: i16, imm: i32) -> Insn {
    Insn { opc, dst, src, off, imm }
}

pub(crate) fn class(insn: &Insn) -> u8 {
    insn.opc & ebpf::BPF_CLS_MASK
}

pub(crate) fn operation(insn: &Insn) -> u8 {
    insn.opc & ebpf::BPF_ALU_OP_MASK
}

/// Whether an arithmetic instruction or a jump takes a second register.
pub(crate) fn has_source(insn: &Insn) -> bool {
    insn.opc & ebpf::BPF_X != 0 && !matches!(insn.opc, ebpf::BE)
}

pub(crate) fn is_jump(insn: &Insn) -> bool {
    matches!(class(insn), ebpf::BPF_JMP | ebpf::BPF_JMP32) && insn.opc != ebpf::EXIT
}

pub(crate) fn target(insn: &Insn, index: usize) -> usize {
    (index + 1).wrapping_add_signed(insn.off.into())
}

/// Where execution can go next.
pub(crate) fn successors(insn: &Insn, index: usize) -> impl Iterator<Item = usize> + use<> {
    let next = (!matches!(insn.opc, ebpf::JA | ebpf::EXIT)).then_some(index + slots(insn));
    next.into_iter().chain(is_jump(insn).then(|| target(insn, index)))
}

/// The facts that hold on all paths to each instruction, or `None` where no jump leads. `step` takes them past one.
pub(crate) fn follow<T: Copy + PartialEq, const N: usize>(
    code: &[Insn],
    first: [Option<T>; N],
    step: impl Fn(&Insn, &mut [Option<T>; N]),
) -> Vec<Option<[Option<T>; N]>> {
    let mut all: Vec<Option<[Option<T>; N]>> = vec![None; code.len()];
    let mut open = vec![(0, first)];
    while let Some((index, mut facts)) = open.pop() {
        if let Some(known) = all[index] {
            facts = std::array::from_fn(|at| known[at].filter(|_| known[at] == facts[at]));
            if facts == known {
                continue;
            }
        }
        all[index] = Some(facts);
        step(&code[index], &mut facts);
        open.extend(successors(&code[index], index).map(|next| (next, facts)));
    }
    all
}

pub(crate) fn writes_register(insn: &Insn) -> bool {
    matches!(class(insn), ebpf::BPF_LD | ebpf::BPF_LDX | ebpf::BPF_ALU | ebpf::BPF_ALU64)
}

fn slots(insn: &Insn) -> usize {
    if insn.opc == ebpf::LD_DW_IMM { 2 } else { 1 }
}

fn check_neighbours(code: &[Insn], index: usize) -> Result<(), &'static str> {
    let is_second_half = |half: &Insn| (half.opc, half.dst, half.src, half.off) == (0, 0, 0, 0);
    if slots(&code[index]) == 2 && !code.get(index + 1).is_some_and(is_second_half) {
        return Err("a 64-bit constant lacks its second half");
    }
    require(
        successors(&code[index], index).all(|next| code.get(next).is_some_and(|insn| insn.opc != 0)),
        "execution would leave the function's instructions",
    )
}

fn check(insn: &Insn) -> Result<(), &'static str> {
    require(insn.dst <= FRAME_POINTER && insn.src <= FRAME_POINTER, "no such register")?;
    require(!writes_register(insn) || insn.dst != FRAME_POINTER, "the frame pointer is read-only")?;
    match class(insn) {
        ebpf::BPF_ALU | ebpf::BPF_ALU64 => check_arithmetic(insn),
        ebpf::BPF_JMP | ebpf::BPF_JMP32 => check_jump(insn),
        ebpf::BPF_LD if insn.opc == ebpf::LD_DW_IMM => require(insn.src == 0 && insn.off == 0, NO_SYMBOLS),
        ebpf::BPF_LD => Err("legacy packet loads are not supported"),
        _ => check_memory(insn),
    }
}

fn check_arithmetic(insn: &Insn) -> Result<(), &'static str> {
    require(
        insn.off == 0,
        "signed division and sign-extending moves are not supported: use -mcpu=v3 or lower",
    )?;
    let bits = if class(insn) == ebpf::BPF_ALU64 { 64 } else { 32 };
    match operation(insn) {
        ebpf::BPF_END if bits == 64 => {
            Err("unconditional byte swaps are not supported: use -mcpu=v3 or lower")
        }
        ebpf::BPF_END => require(matches!(insn.imm, 16 | 32 | 64) && insn.src == 0, UNKNOWN),
        ebpf::BPF_NEG => require(!has_source(insn) && insn.src == 0 && insn.imm == 0, UNKNOWN),
        operation if operation > ebpf::BPF_END => Err(UNKNOWN),
        ebpf::BPF_LSH | ebpf::BPF_RSH | ebpf::BPF_ARSH if !(0..bits).contains(&insn.imm) => {
            Err("a shift by more than the register's width")
        }
        ebpf::BPF_DIV | ebpf::BPF_MOD if !has_source(insn) && insn.imm == 0 => Err("a division by zero"),
        _ => check_operand(insn),
    }
}

fn check_jump(insn: &Insn) -> Result<(), &'static str> {
    match operation(insn) {
        ebpf::BPF_CALL => {
            Err("calls are not supported: there are no helpers, and functions must be WEIR_INLINE")
        }
        ebpf::BPF_EXIT => require(*insn == Insn { opc: ebpf::EXIT, dst: 0, src: 0, off: 0, imm: 0 }, UNKNOWN),
        ebpf::BPF_JA if insn.opc != ebpf::JA => Err("long jumps are not supported: use -mcpu=v3 or lower"),
        ebpf::BPF_JA => require((insn.dst, insn.src, insn.imm) == (0, 0, 0), UNKNOWN),
        operation if operation > ebpf::BPF_JSLE => Err(UNKNOWN),
        _ => check_operand(insn),
    }
}

fn check_memory(insn: &Insn) -> Result<(), &'static str> {
    const MODE: u8 = 0xe0;
    const SIGN_EXTENDING: u8 = 0x80;
    match insn.opc & MODE {
        ebpf::BPF_MEM if class(insn) == ebpf::BPF_ST => require(insn.src == 0, UNKNOWN),
        ebpf::BPF_MEM => require(insn.imm == 0, UNKNOWN),
        ebpf::BPF_XADD => Err("atomic operations are not supported: a flow's state belongs to one core"),
        SIGN_EXTENDING => Err("sign-extending loads are not supported: use -mcpu=v3 or lower"),
        _ => Err(UNKNOWN),
    }
}

fn check_operand(insn: &Insn) -> Result<(), &'static str> {
    require(if has_source(insn) { insn.imm == 0 } else { insn.src == 0 }, UNKNOWN)
}

const UNKNOWN: &str = "not a known instruction";

pub(crate) fn require(holds: bool, cause: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(cause) }
}
