//! Turns the verifier's proof that loops end into a bound on the instructions that one call executes.

use std::collections::BTreeSet;

use rbpf::ebpf::Insn;

use crate::code::successors;
use crate::error::Refusal;

const MAX_LOOPS: usize = 4;
const MAX_STEPS: u64 = 4096;

/// The verifier cannot bound nested loops, and takes a time exponential in their depth to find that out.
pub(super) fn check_shape(code: &[Insn], heads: &[usize]) -> Result<(), Refusal> {
    if let Some(&head) = heads.get(MAX_LOOPS) {
        return Err(Refusal::at(head, format!("more than {MAX_LOOPS} loops")));
    }
    let nests = |a: usize, b: usize| a < b && reaches(code, a, b) && reaches(code, b, a);
    match heads.iter().find(|&&inner| heads.iter().any(|&outer| nests(outer, inner))) {
        Some(&inner) => Err(Refusal::at(inner, "nested loops are not supported")),
        None => Ok(()),
    }
}

/// Every cycle passes a head, and each head is passed at most `rounds` times. So an instruction on a cycle runs at
/// most once more than all heads together, and any other at most once.
///
/// Returns how many passes of all heads together stay within the limit.
pub(super) fn check_steps(code: &[Insn], heads: &[usize], rounds: i32) -> Result<i32, Refusal> {
    let Some(&first) = heads.first() else { return Ok(0) };
    let looping = (0..code.len()).filter(|&index| reaches(code, index, index)).count();
    let steps = code.len() as u64 + (looping * heads.len()) as u64 * u64::from(rounds.unsigned_abs());
    if steps > MAX_STEPS {
        let cause = format!("loops may execute {steps} instructions in a call, and the limit is {MAX_STEPS}");
        return Err(Refusal::at(first, cause));
    }
    Ok(((MAX_STEPS as usize - code.len()) / looping.max(1)) as i32)
}

/// The instructions that a walk in depth comes back to, in order. Every cycle passes one.
pub(super) fn heads(code: &[Insn]) -> Vec<usize> {
    let (mut heads, mut seen) = (BTreeSet::new(), vec![false; code.len()]);
    let mut path = vec![(0, successors(&code[0], 0))];
    while let Some((index, onward)) = path.last_mut() {
        seen[*index] = true;
        match onward.next() {
            None => _ = path.pop(),
            Some(next) if !seen[next] => path.push((next, successors(&code[next], next))),
            Some(next) => heads.extend(path.iter().any(|&(index, _)| index == next).then_some(next)),
        }
    }
    heads.into_iter().collect()
}

fn reaches(code: &[Insn], start: usize, end: usize) -> bool {
    let mut reached = vec![false; code.len()];
    let mut open = vec![start];
    while let Some(index) = open.pop() {
        open.extend(
            successors(&code[index], index).filter(|&next| !std::mem::replace(&mut reached[next], true)),
        );
    }
    reached[end]
}
