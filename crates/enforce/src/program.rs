//! A loaded program.

use std::fmt;

use weir_wire::{Grant, Headers, Time};

use crate::code;
use crate::context::{Context, GrantContext, PacketContext};
use crate::elf::Object;
use crate::error::{LoadError, Refusal};
use crate::machine::{Machine, Mode};
use crate::verify::{Verified, trust, verify};

/// A flow's memory: `struct weir_state`.
pub type State = [u64; 8];

pub struct Program {
    init: Machine<GrantContext>,
    pkt: Machine<PacketContext>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Forward,
    OverBudget,
    OverSecondaryBudget,
    Unwanted,
    /// The program returned something else.
    Fault,
}

/// `WEIR_ACCEPT`.
const ACCEPT: u32 = 1;

impl Program {
    /// Verifies and compiles an ELF object that defines `init` and `pkt`.
    pub fn load(object: &[u8]) -> Result<Self, LoadError> {
        Self::load_for(object, Mode::best())
    }

    /// Starts or renews a grant, on the state that the flow's last program left. Returns false, and leaves the
    /// state as it was, if the program refuses the terms or there are none.
    pub fn init(&self, now: Time, grant: &Grant, state: &mut State) -> bool {
        let Some(terms) = &grant.terms else { return false };
        let mut next = *state;
        let accepted = self.init.run_init(GrantContext::new(now, grant, terms), &mut next) == ACCEPT;
        if accepted {
            *state = next;
        }
        accepted
    }

    /// Judges a packet. `ip_packet` starts at the IP header, and may be shorter than `headers.length`.
    #[inline]
    pub fn run(&self, now: Time, headers: &Headers, ip_packet: &[u8], state: &mut State) -> Verdict {
        match self.pkt.run_pkt(now, headers, ip_packet, state) {
            0 => Verdict::Forward,
            1 => Verdict::OverBudget,
            2 => Verdict::OverSecondaryBudget,
            3 => Verdict::Unwanted,
            _ => Verdict::Fault,
        }
    }

    /// False where programs are interpreted: on other processors than x86-64, and where the system forbids
    /// executable memory.
    pub fn is_compiled(&self) -> bool {
        self.pkt.mode() == Mode::Compiled
    }

    pub(crate) fn load_for(object: &[u8], mode: Mode) -> Result<Self, LoadError> {
        let object = Object::parse(object)?;
        Ok(Self { init: load_entry(&object, mode, verify)?, pkt: load_entry(&object, mode, verify)? })
    }

    pub(crate) fn load_trusted(object: &[u8]) -> Result<Self, LoadError> {
        let (object, mode) = (Object::parse(object)?, Mode::best());
        Ok(Self { init: load_entry(&object, mode, trust)?, pkt: load_entry(&object, mode, trust)? })
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("mode", &self.pkt.mode()).finish_non_exhaustive()
    }
}

fn load_entry<C: Context>(
    object: &Object,
    mode: Mode,
    admit: fn(&[u8]) -> Result<Verified<C>, Refusal>,
) -> Result<Machine<C>, LoadError> {
    let entry = C::ENTRY;
    let function = object.function(entry)?;
    let loaded = match function.relocation {
        Some(index) => Err(Refusal::at(index, code::NO_SYMBOLS)),
        None => admit(function.code).and_then(|verified| Machine::new(&verified, mode)),
    };
    loaded.map_err(|Refusal { index, cause }| match index {
        None => LoadError::Entry { entry, cause },
        Some(index) => LoadError::Instruction {
            entry,
            index,
            text: code::describe(function.code, index),
            line: object.line(&function, index),
            cause,
        },
    })
}
