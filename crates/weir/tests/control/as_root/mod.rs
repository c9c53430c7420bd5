mod access;
mod daemon;
mod description;
mod feeds;
mod gate;
mod rig;
mod state;
