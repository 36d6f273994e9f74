//! The inventory API and its commands.

mod callers;
mod cluster;
mod commands;
mod groups;
mod instances;
mod lists;
mod nodes;
mod recorded;
mod replicas;
