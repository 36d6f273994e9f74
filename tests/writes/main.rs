//! Nobody loses an update or a node that going direct would have kept.

mod checks;
mod clients;
mod fallbacks;
mod lost_updates;
mod property;
mod rig;
mod tokens;
