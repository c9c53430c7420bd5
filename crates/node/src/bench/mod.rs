//! Times the production code in memory, on one core. `docs/performance.md` gives the method.

mod assay;
mod classify;
mod enclave;
mod gate;
mod police;
mod policy;

pub use assay::{AssayOptions, AssayReport, assay};
pub use classify::{ClassifyReport, classify};
pub use enclave::{EnclaveReport, enclave};
pub use gate::{GateReport, gate};
pub use police::{PoliceReport, police};
pub use policy::{PolicyReport, policy};
pub use weir_assay::Scheme;
pub use weir_bench::{GateOptions, MAX_TENANTS, MAX_WORKERS, Traffic};
pub use weir_engine::{Proof, Receipts};
