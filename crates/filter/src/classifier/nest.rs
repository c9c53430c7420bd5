//! Stores any number of boxes as a hierarchy of bounding boxes, without copying one.
//!
//! Boxes are grouped as the points of a k-d tree are, with each end of each span as a coordinate. That needs
//! no gap between them, so it still prunes where they all overlap.

use bytemuck::Zeroable;

use super::block::{Block, LANES};
use super::cell::Cell;
use super::table::Table;

/// Both ends of six spans, and the value and the mask of the bits.
const COORDINATES: usize = 14;

/// The top block of each leaf, in their order, and then the blocks below those.
pub(super) fn blocks(cells: &[Cell], leaves: &[Vec<u32>]) -> Table<Block> {
    let (mut blocks, mut own) = (vec![Block::zeroed(); leaves.len()], Vec::new());
    for (at, members) in leaves.iter().enumerate() {
        own.clear();
        own.extend(members.iter().map(|&member| cells[member as usize]));
        blocks[at] = top_block(&mut blocks, &mut own, 0);
    }
    blocks.into()
}

/// Stores the blocks below the one that it returns.
fn top_block(blocks: &mut Vec<Block>, cells: &mut [Cell], turn: usize) -> Block {
    if cells.len() <= LANES {
        cells.sort_unstable_by_key(|cell| cell.tag);
        return Block::new(cells.iter().map(|&cell| (cell, 0)));
    }
    let mut lanes = Vec::with_capacity(LANES);
    divide(blocks, cells, LANES.pow((cells.len() - 1).ilog(LANES)), turn, &mut lanes);
    lanes.sort_unstable_by_key(|(cell, _)| cell.tag);
    Block::new(lanes.into_iter())
}

/// Halves the boxes until each part fits below one lane.
fn divide(
    blocks: &mut Vec<Block>,
    cells: &mut [Cell],
    per_lane: usize,
    turn: usize,
    lanes: &mut Vec<(Cell, u32)>,
) {
    if let [only] = cells {
        return lanes.push((*only, 0));
    }
    if cells.len() <= per_lane {
        let bounds = cells.iter().copied().fold(cells[0], Cell::hull);
        let child = top_block(blocks, cells, turn);
        blocks.push(child);
        return lanes.push((bounds, blocks.len() as u32 - 1));
    }
    let varies =
        |&turn: &usize| cells.iter().any(|cell| coordinate(cell, turn) != coordinate(&cells[0], turn));
    let turn = (turn..turn + COORDINATES).find(varies).unwrap_or(turn);
    let middle = cells.len().div_ceil(per_lane) / 2 * per_lane;
    cells.select_nth_unstable_by_key(middle, |cell| (coordinate(cell, turn), cell.tag));
    let (lower, upper) = cells.split_at_mut(middle);
    divide(blocks, lower, per_lane, turn + 1, lanes);
    divide(blocks, upper, per_lane, turn + 1, lanes);
}

fn coordinate(cell: &Cell, turn: usize) -> u32 {
    match turn % COORDINATES {
        at @ 0..6 => cell.spans[at].low,
        6 => cell.bits.value,
        at @ 7..13 => cell.spans[at - 7].high,
        _ => cell.bits.mask,
    }
}
