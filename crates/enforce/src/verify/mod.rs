//! Proves, with `prevail`, that a function ends soon and stays within its memory.

mod loops;
mod pointers;
pub(crate) mod trusted;

use std::marker::PhantomData;
use std::panic;

use prevail::cfg::label::Label;
use prevail::crab::ebpf_domain::{DomainContext, VerificationError};
use prevail::crab::var_registry::VariableRegistry;
use prevail::fwd_analyzer;
use prevail::ir::program::Program;
use prevail::ir::syntax::Instruction;
use prevail::ir::unmarshal::{UnmarshalError, unmarshal};
use prevail::linux::linux_platform::LinuxPlatform;
use prevail::spec::config::{EbpfRuntimeConfig, EbpfVerifierOptions};
use prevail::spec::ebpf_base::EbpfCtxDescriptor;
use prevail::spec::type_descriptors::{EbpfMapDescriptor, EbpfProgramType, ProgramInfo};
use prevail::spec::vm_isa::EbpfInst;
use rbpf::ebpf::{self, Insn};

use crate::context::{Context, PACKET_BOUND_BYTES};
use crate::error::Refusal;
use crate::guard::{self, Guards, Hints};
use crate::{State, code};

/// Code that, with its guards, is safe to run on a `C` and a state.
pub(crate) struct Verified<C> {
    code: Vec<Insn>,
    guards: Guards,
    context: PhantomData<fn(C)>,
}

/// The verifier sees the state as the value of a map, whose address these two slots put in the second argument.
const PROLOGUE: [EbpfInst; 2] = [
    EbpfInst { opcode: ebpf::LD_DW_IMM, dst_src: MAP_VALUE << 4 | 2, offset: 0, imm: STATE_MAP },
    EbpfInst { opcode: 0, dst_src: 0, offset: 0, imm: 0 },
];
const MAP_VALUE: u8 = 2;
const STATE_MAP: i32 = 1;
const ARRAY_MAP: u32 = 2;

pub(crate) fn verify<C: Context>(bytes: &[u8]) -> Result<Verified<C>, Refusal> {
    let code = code::decode(bytes)?;
    let hints = panic::catch_unwind(|| analyse(&code, C::LAYOUT))
        .unwrap_or_else(|_| Err(Refusal::whole("the verifier failed on this function")))?;
    Ok(Verified::new(code, &hints))
}

/// For the shipped programs, which the tests verify. The guards are the same, so safety does not rest on this trust.
pub(crate) fn trust<C: Context>(bytes: &[u8]) -> Result<Verified<C>, Refusal> {
    let code = code::decode(bytes)?;
    match trusted::hints(&code, C::LAYOUT) {
        Some(hints) => Ok(Verified::new(code, &hints)),
        None => verify(bytes),
    }
}

impl<C: Context> Verified<C> {
    /// `code` is as [`code::decode`] admits it.
    pub(crate) fn new(code: Vec<Insn>, hints: &Hints) -> Self {
        Self { guards: guard::guards(&code, hints, C::LAYOUT), code, context: PhantomData }
    }

    pub(crate) fn code(&self) -> &[Insn] {
        &self.code
    }

    pub(crate) fn guards(&self) -> &Guards {
        &self.guards
    }
}

fn analyse(code: &[Insn], layout: &'static EbpfCtxDescriptor) -> Result<Hints, Refusal> {
    let options = options();
    let (mut info, platform) = environment(layout);
    let program = graph(code, &mut info, &platform, &options)?;
    let heads: Vec<_> = (program.instructions().iter())
        .filter(|(_, instruction)| matches!(instruction, Instruction::IncrementLoopCounter(_)))
        .filter_map(|(label, _)| index_of(label))
        .collect();
    loops::check_shape(code, &heads)?;

    let context = DomainContext {
        program_info: &info,
        program: &program,
        runtime: &options.runtime,
        options: &options,
        platform: &platform,
    };
    let mut registry = VariableRegistry::new();
    let result = fwd_analyzer::analyze(&program, &context, &mut registry);
    if result.failed {
        return Err(result.find_first_error().map_or_else(|| Refusal::whole("not provably safe"), explain));
    }
    let mut types = pointers::Types::new(&context, registry);
    let mut regions = vec![None; code.len()];
    for (index, insn) in code.iter().enumerate() {
        let label = Label::new((index + PROLOGUE.len()) as i32);
        if let Some(facts) = result.invariants.get(&label) {
            types.check(insn, facts).map_err(|cause| Refusal::at(index, cause))?;
            regions[index] = types.region(insn, facts).map_err(|cause| Refusal::at(index, cause))?;
        }
    }
    let rounds = loops::check_steps(code, &heads, result.max_loop_count)?;
    Ok(Hints { regions, loop_heads: heads, rounds })
}

fn options() -> EbpfVerifierOptions {
    let runtime = EbpfRuntimeConfig {
        check_for_termination: true,
        subprogram_stack_size: guard::STACK_BYTES.into(),
        max_call_stack_frames: 1,
        max_packet_size: PACKET_BOUND_BYTES as i32,
        ..EbpfRuntimeConfig::default()
    };
    EbpfVerifierOptions { runtime, must_have_exit: false, ..EbpfVerifierOptions::default() }
}

fn environment(layout: &'static EbpfCtxDescriptor) -> (ProgramInfo, LinuxPlatform) {
    let state = EbpfMapDescriptor {
        original_fd: STATE_MAP,
        map_type: ARRAY_MAP,
        key_size: 4,
        value_size: size_of::<State>() as u32,
        max_entries: 1,
        ..EbpfMapDescriptor::default()
    };
    let program_type = EbpfProgramType { ctx_descriptor: Some(layout), ..EbpfProgramType::default() };
    let mut platform = LinuxPlatform::new();
    platform.map_descriptors = vec![state.clone()];
    platform.set_program_type(&program_type);
    (ProgramInfo { map_descriptors: vec![state], program_type, ..ProgramInfo::default() }, platform)
}

fn graph(
    code: &[Insn],
    info: &mut ProgramInfo,
    platform: &LinuxPlatform,
    options: &EbpfVerifierOptions,
) -> Result<Program, Refusal> {
    let encode = |insn: &Insn| EbpfInst {
        opcode: insn.opc,
        dst_src: insn.src << 4 | insn.dst,
        offset: insn.off,
        imm: insn.imm,
    };
    let slots: Vec<_> = PROLOGUE.into_iter().chain(code.iter().map(encode)).collect();
    let sequence =
        unmarshal(&slots, &mut Vec::new(), info, platform, options).map_err(|error| match error {
            UnmarshalError::InvalidInstruction { pc, message } => {
                Refusal { index: pc.checked_sub(PROLOGUE.len()), cause: message }
            }
            other => Refusal::whole(other.to_string()),
        })?;
    Program::from_sequence(&sequence, info, platform, options)
        .map_err(|error| Refusal::whole(error.to_string()))
}

fn index_of(label: &Label) -> Option<usize> {
    usize::try_from(label.from).ok()?.checked_sub(PROLOGUE.len())
}

/// Puts plain words before the verifier's own.
fn explain(error: VerificationError) -> Refusal {
    const PLAIN: [(&str, &str); 7] = [
        ("Loop counter", "the loop may never end"),
        ("packet_size", "it may reach past the packet's end"),
        (" bound must be", "it may reach out of bounds"),
        ("Only numbers can be stored", "only numbers can be kept in the state"),
        ("Cannot write to context", pointers::READ_ONLY),
        ("not numeric", pointers::UNWRITTEN),
        ("Invalid type", "it uses a value that was never set, or mixes pointers and numbers"),
    ];
    let plain = PLAIN.iter().find(|(words, _)| error.message.contains(words));
    let plain = plain.map_or("not provably safe", |(_, plain)| plain);
    Refusal { index: error.label.as_ref().and_then(index_of), cause: format!("{plain} [{}]", error.message) }
}
