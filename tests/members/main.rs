//! Lists, members and tombstones, against the simulator with a paused clock.

mod cluster;
mod deleting;
mod estates;
mod flights;
mod job;
mod lists;
mod margins;
mod promotion;
mod proof;
mod sweeps;
mod tombstones;
mod uncached;
mod verification;
mod working_sets;
