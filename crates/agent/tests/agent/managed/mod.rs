//! Real capsules and a real switch, joined in memory.

mod access;
mod office;
mod traffic;
