//! Spreads rules and their bandwidth over gates, and writes the steering for it. No I/O and no clock.
#![forbid(unsafe_code)]

mod cell;
mod cell_map;
mod loads;
mod overlap;
mod placement;
mod plan;
pub mod solve;
mod steer;

pub use cell::{Cell, CellError, covers};
pub use cell_map::CellMap;
pub use loads::{Loads, MAX_GBPS};
pub use overlap::within;
pub use placement::{Declined, Gate, MAX_WEIGHT, Placed, Placement, VERSION};
pub use plan::{Input, MAX_CELLS, Planner, THRESHOLD, TenantInput};
pub use steer::{Format, Options, SteerError, render, shortfalls};
