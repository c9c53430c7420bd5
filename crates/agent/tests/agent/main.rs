//! Agents in memory, with the real engine between them.

mod config;
mod course;
mod errors;
mod gate;
mod hostile;
mod managed;
mod path;
mod protocol;
mod seeds;
