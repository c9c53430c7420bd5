//! Plays runs side by side.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use weir_table::OutOfMemory;

use crate::{Outcome, Run, play};

/// Returns the outcomes in the order of the runs, and tells `progress` the number and the last of those done.
pub fn play_all(
    runs: &[Run],
    seed: u64,
    threads: usize,
    mut progress: impl FnMut(usize, &Run),
) -> Result<Vec<Outcome>, OutOfMemory> {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let (done, results) = mpsc::channel();
        for _ in 0..threads.max(1).min(runs.len()) {
            let (done, next) = (done.clone(), &next);
            scope.spawn(move || {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                let mut taken = indices.take_while(|&index| index < runs.len());
                taken.try_for_each(|index| done.send((index, play(runs[index], seed)))).is_ok()
            });
        }
        drop(done);
        let mut outcomes = Vec::new();
        for (index, outcome) in results {
            outcomes.push((index, outcome?));
            progress(outcomes.len(), &runs[index]);
        }
        outcomes.sort_by_key(|&(index, _)| index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    })
}
