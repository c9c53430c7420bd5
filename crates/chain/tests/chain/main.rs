//! Chains as they are written, signed and run.

mod balance;
mod bundle;
mod file;
mod functions;
mod host;
