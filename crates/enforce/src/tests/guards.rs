//! What happens when the verifier is wrong, or is not asked.

use rbpf::ebpf::{self, Insn};

use super::machines::{machines, set};
use super::*;
use crate::code::insn;
use crate::context::{Context, GrantContext, PacketContext};
use crate::elf::Object;
use crate::guard::{Hints, Region, STACK_BYTES};
use crate::machine::{Machine, Mode};
use crate::shipped::OBJECTS;
use crate::verify::{Verified, trust, trusted, verify};

const FAULT: u32 = u32::MAX;
const EXIT: Insn = Insn { opc: ebpf::EXIT, dst: 0, src: 0, off: 0, imm: 0 };

/// r4 and r5 are equal, but the verifier miscomputes the unaligned load and never looks at what follows.
#[test]
fn code_that_the_verifier_takes_for_dead_faults() {
    let deception = [
        set(3, i32::MIN),
        insn(ebpf::ST_DW_REG, 10, 3, -8, 0),
        insn(ebpf::ST_DW_REG, 10, 3, -16, 0),
        insn(ebpf::LD_DW_REG, 4, 10, -12, 0),
        insn(ebpf::LD_DW_IMM, 5, 0, 0, -1),
        insn(0, 0, 0, 0, i32::MIN),
        set(0, 0),
        insn(ebpf::JNE_REG, 4, 5, 1, 0),
    ];
    for wild in [
        insn(ebpf::LD_DW_REG, 0, 3, 0, 0),
        insn(ebpf::LD_B_REG, 0, 1, size_of::<PacketContext>() as i16, 0),
        insn(ebpf::ST_B_IMM, 1, 0, 24, 0),
        insn(ebpf::ST_H_IMM, 2, 0, 63, 0),
        insn(ebpf::ST_B_IMM, 10, 0, 0, 0),
        insn(ebpf::ST_B_IMM, 10, 0, -STACK_BYTES - 1, 0),
        insn(ebpf::JEQ_IMM, 0, 0, -1, 0),
    ] {
        let code = [&deception[..], &[wild.clone(), EXIT]].concat();
        for machine in machines(&code).expect("the verifier is deceived") {
            assert_eq!(machine.run_pkt(Time(0), &Headers::default(), &[], &mut [0; 8]), FAULT, "{wild:?}");
        }
    }
}

#[test]
fn guards_pass_the_first_and_last_bytes_of_each_region_and_no_more() {
    let regions = [
        (Region::Context, insn(ebpf::MOV64_REG, 0, 1, 0, 0), 0, size_of::<PacketContext>() as i64),
        (Region::State, insn(ebpf::MOV64_REG, 0, 2, 0, 0), 0, 64),
        (Region::Stack, insn(ebpf::MOV64_REG, 0, 10, 0, 0), -i64::from(STACK_BYTES), 0),
        (Region::Packet, insn(ebpf::LD_DW_REG, 0, 1, 0, 0), 0, 20),
    ];
    let headers = Headers { length: 20, ..Headers::default() };
    for (region, base, start, end) in regions {
        for access in [insn(ebpf::LD_W_REG, 3, 0, 100, 0), insn(ebpf::ST_W_IMM, 0, 0, -100, 0)] {
            let allowed = access.opc == ebpf::LD_W_REG || matches!(region, Region::State | Region::Stack);
            let (index, add) = (insn(ebpf::LD_DW_REG, 3, 2, 0, 0), insn(ebpf::ADD64_REG, 0, 3, 0, 0));
            let code = vec![base.clone(), index, add, access.clone(), set(0, 0), EXIT];
            let hints = Hints { regions: vec![Some(region); code.len()], loop_heads: Vec::new(), rounds: 0 };
            let verified = Verified::new(code, &hints);
            for mode in [Mode::best(), Mode::Interpreted] {
                let machine = Machine::new(&verified, mode).unwrap();
                let found = [start, end - 4, start - 1, end - 3, i64::MAX, i64::MIN, 1 << 32].map(|at| {
                    let mut state = [at.wrapping_sub(access.off.into()) as u64; 8];
                    machine.run_pkt(Time(0), &headers, &[0; 40], &mut state) != FAULT
                });
                assert_eq!(
                    found,
                    [allowed, allowed, false, false, false, false, false],
                    "{region:?} {access:?}"
                );
            }
        }
    }
}

fn assert_trust_changes_no_guard<C: Context>(name: &str, object: &[u8]) {
    let code = Object::parse(object).unwrap().function(C::ENTRY).unwrap().code;
    let [verified, trusted] = [verify::<C>, trust::<C>].map(|admit| admit(code).expect(name));
    assert_eq!(verified.guards(), trusted.guards(), "{name}");
    assert!(trusted::hints(trusted.code(), C::LAYOUT).is_some(), "{name} would slow every start");
}

#[test]
fn shipped_programs_pass_the_verifier_and_get_the_same_guards_without_it() {
    for (name, object) in SHIPPED.iter().zip(OBJECTS) {
        assert_trust_changes_no_guard::<GrantContext>(name, object);
        assert_trust_changes_no_guard::<PacketContext>(name, object);
    }
}

#[test]
fn a_trusted_function_keeps_its_guards_and_is_verified_if_it_hides_a_pointer() {
    let run = |code: &[Insn]| {
        let trusted =
            trust::<PacketContext>(&code.iter().flat_map(Insn::to_array).collect::<Vec<_>>()).ok()?;
        Some(Machine::new(&trusted, Mode::best()).unwrap().run_pkt(
            Time(0),
            &Headers::default(),
            &[],
            &mut [0; 8],
        ))
    };
    let beyond_the_state = insn(ebpf::LD_DW_REG, 0, 2, 64, 0);
    assert_eq!(run(&[beyond_the_state.clone(), EXIT]), Some(FAULT));
    assert_eq!(run(&[set(0, 0), insn(ebpf::JEQ_IMM, 0, 0, -1, 0), EXIT]), Some(FAULT));
    assert_eq!(run(&[insn(ebpf::SUB64_IMM, 2, 0, 0, 0), beyond_the_state, EXIT]), None);
}
