//! Lists, members, tombstones and write guards, against the simulator with a paused clock.

mod cluster;
mod flights;
mod guards;
mod lists;
mod promotion;
mod proof;
mod sweeps;
mod tombstones;
mod working_sets;
