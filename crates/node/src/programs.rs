//! Enforcement programs by name.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use weir_enforce::{Program, SHIPPED};
use weir_engine::Programs;
use weir_text::quote;
use weir_wire::ProgramId;

pub(crate) const MAX_OBJECT_BYTES: u64 = 1 << 20;
const MAX_NAME_LEN: usize = 63;

/// The shipped programs, and the operator's own. A shipped one is compiled when it is needed, once in a process.
#[derive(Default)]
pub(crate) struct Catalogue {
    own: Vec<(String, Arc<Program>)>,
}

impl Catalogue {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        SHIPPED.into_iter().chain(self.own.iter().map(|(name, _)| name.as_str()))
    }

    pub(crate) fn name(&self, id: ProgramId) -> Option<&str> {
        self.names().find(|name| ProgramId::of(name) == id)
    }

    /// The identifier of a program that a user has named.
    pub(crate) fn find(&self, name: &str) -> Result<ProgramId, String> {
        let id = ProgramId::of(name.trim());
        let unknown =
            || format!("{} is not one of: {}", quote(name), self.names().collect::<Vec<_>>().join(", "));
        self.name(id).map(|_| id).ok_or_else(unknown)
    }

    pub(crate) fn add(
        &mut self,
        name: &str,
        load: impl FnOnce() -> Result<Program, String>,
    ) -> Result<(), String> {
        if !(1..=MAX_NAME_LEN).contains(&name.len())
            || name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
        {
            return Err(format!("{} is not 1 to {MAX_NAME_LEN} letters, digits, `-` and `_`", quote(name)));
        }
        if let Some(known) = self.name(ProgramId::of(name)) {
            return Err(format!("the program `{known}` has this name, or its identifier: choose another"));
        }
        if self.names().count() == Programs::MAX {
            return Err(format!("at most {} programs are possible", Programs::MAX));
        }
        self.own.push((name.into(), take_up(name, load()?)));
        Ok(())
    }

    /// The operator's own, and the shipped ones that are `wanted`.
    pub(crate) fn load(&self, wanted: impl Fn(ProgramId) -> bool) -> Result<Programs, String> {
        static LOADED: [OnceLock<Result<Arc<Program>, String>>; SHIPPED.len()] =
            [const { OnceLock::new() }; _];
        let compile = |name| match weir_enforce::shipped(name) {
            Some(Ok(program)) => Ok(take_up(name, program)),
            Some(Err(cause)) => Err(format!("this build's program `{name}` does not load: {cause}")),
            None => Err(format!("this build lacks the program `{name}`")),
        };
        let shipped = SHIPPED.into_iter().zip(&LOADED).filter(|(name, _)| wanted(ProgramId::of(name)));
        let shipped = shipped
            .map(|(name, loaded)| Ok((ProgramId::of(name), loaded.get_or_init(|| compile(name)).clone()?)));
        shipped
            .chain(self.own.iter().map(|(name, program)| Ok((ProgramId::of(name), program.clone()))))
            .collect()
    }
}

fn take_up(name: &str, program: Program) -> Arc<Program> {
    if !program.is_compiled() {
        tracing::warn!("the program `{name}` is interpreted, which is slow: see docs/programs.md");
    }
    Arc::new(program)
}

/// Verifies what was read from a file.
pub(crate) fn verify(file: &Path, object: Result<Vec<u8>, String>) -> Result<Program, String> {
    let loaded = object.and_then(|bytes| Program::load(&bytes).map_err(|cause| cause.to_string()));
    loaded.map_err(|cause| format!("{}: {cause}", file.display()))
}
