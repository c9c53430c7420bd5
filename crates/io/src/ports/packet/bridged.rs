//! `AF_PACKET` on a bridge. Programs in the kernel choose the copies and drop their originals, so there is no shield
//! and no guardian.

use std::os::fd::AsFd;

use super::{Reception, Shares};
use crate::ports::bridge::crossing;
use crate::ports::steering::Selector;
use crate::ports::xdp::Program;
use crate::ports::{Backend, Error, Opened, Plan};

pub(in crate::ports) struct Bridged {
    pub(in crate::ports) program: Program,
    pub(in crate::ports) reception: Reception,
}

pub(super) fn open(plan: &Plan<'_>, why_not_xdp: Option<&Error>) -> Result<Opened, Error> {
    let shares = Shares::open(plan)?;
    let mut program = Program::load(plan.interfaces, plan.steering, false)?;
    let board = program.board()?;
    board.set_up(&plan.options.failsafe, shares.workers(), plan.interfaces);
    let descriptions = shares.describe(plan, why_not_xdp);
    let (workers, reception) = shares.receive(plan, &board, Selector::of_everything)?;
    // Until the workers' first beat, which comes after the takeover, the sockets get nothing.
    program.filter_copies(reception.receivers.iter().map(|fd| fd.as_fd()))?;
    crossing::attach(&mut program, plan, true)?;
    Ok(Opened { backend: Backend::Bridged(Bridged { program, reception }), board, workers, descriptions })
}
