//! Lists, members and tombstones, against the simulator with a paused clock.

mod cluster;
mod deleting;
mod flights;
mod lists;
mod promotion;
mod proof;
mod sweeps;
mod tombstones;
mod working_sets;
