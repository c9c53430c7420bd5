use std::sync::Arc;

use weir_enforce::Program;
use weir_wire::ProgramId;

/// The loaded enforcement programs. A flow holds its program's number, which never changes.
#[derive(Clone, Default)]
pub struct Programs {
    ids: Vec<ProgramId>,
    programs: Vec<Arc<Program>>,
}

impl Programs {
    pub const MAX: usize = 256;

    /// These with `newer` ones replacing or following them. One that `newer` lacks stays, for the flows that
    /// have it. `None` if that makes more than [`Self::MAX`].
    pub fn extended(&self, newer: &Self) -> Option<Self> {
        let pairs = [self, newer]
            .into_iter()
            .flat_map(|set| set.ids.iter().copied().zip(set.programs.iter().cloned()));
        Some(pairs.collect::<Self>()).filter(|all| all.ids.len() <= Self::MAX)
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn number(&self, id: ProgramId) -> Option<u32> {
        self.ids.iter().position(|&known| known == id).map(|number| number as u32)
    }

    pub fn id(&self, number: u32) -> ProgramId {
        self.ids[number as usize]
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> &Program {
        &self.programs[number as usize]
    }
}

/// A later program with the same identifier takes the earlier one's number.
impl FromIterator<(ProgramId, Arc<Program>)> for Programs {
    fn from_iter<I: IntoIterator<Item = (ProgramId, Arc<Program>)>>(pairs: I) -> Self {
        let mut all = Self::default();
        for (id, program) in pairs {
            if let Some(number) = all.number(id) {
                all.programs[number as usize] = program;
            } else {
                all.ids.push(id);
                all.programs.push(program);
            }
        }
        all
    }
}
