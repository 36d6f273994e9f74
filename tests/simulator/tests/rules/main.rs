//! The simulator keeps the rules that other tests rely on.

mod client;
mod reads;
mod refusals;
mod writes;
