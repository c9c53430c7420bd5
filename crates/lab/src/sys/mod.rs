//! The system calls that have no safe wrapper.

mod namespaces;
mod packet_socket;

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::socket::{setsockopt, sockopt};

pub(crate) use namespaces::{Namespaces, PRIVATE_DIR};
pub(crate) use packet_socket::PacketSocket;

const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
/// Real hosts do not wait for somebody's compiler.
const NICE: i32 = -10;

/// So that a reader who is kept from running loses nothing. Only the machine's root may exceed the machine's limit.
pub(crate) fn grow_receive_buffer(socket: &impl AsFd) -> nix::Result<()> {
    setsockopt(socket, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &RECEIVE_BUFFER_BYTES))
}

/// Asks the scheduler to favour the calling thread, and whatever it starts from now on, by a nice value.
/// Only root may. Without it the lab works as well, unless the machine is busy.
pub(crate) fn request_priority() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICE) };
}

/// Starts `command` in a session of its own, and asks the same for that session. Where the scheduler groups
/// processes by session, as on most desktops, a nice value counts only within one.
pub(crate) fn spawn_with_priority(command: &mut Command) -> io::Result<Child> {
    // SAFETY: between fork and exec the closure only makes a system call.
    let child = unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) }.spawn()?;
    fs::write(format!("/proc/{}/autogroup", child.id()), NICE.to_string()).ok();
    Ok(child)
}

/// Asks the scheduler to run the calling thread the moment it wakes, and says whether it agreed. Only root may, as above.
pub(crate) fn request_real_time() -> bool {
    // SAFETY: a `sched_param` holds only integers, for which zero is valid.
    let mut parameters: libc::sched_param = unsafe { std::mem::zeroed() };
    parameters.sched_priority = 1;
    // SAFETY: the pointer is to `parameters`, which outlives the call.
    unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &raw const parameters) == 0 }
}
