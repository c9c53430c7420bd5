mod access;
mod daemon;
mod description;
mod feeds;
mod rig;
mod state;
