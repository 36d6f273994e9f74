//! The real binary, as an operator and its callers meet it.

mod admin;
mod certificates;
mod connections;
mod same_name;
mod scene;
mod settings;
mod unread;
mod wire;
