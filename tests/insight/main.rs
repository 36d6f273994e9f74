//! What the proxy tells of its traffic: usage, the trial, and the commands that show them.

mod commands;
mod rig;
mod survey;
mod trial;
mod usage;
