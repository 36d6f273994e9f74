//! Each layer by itself, over a fake inner service. `src/layer.rs` mounts this, since the layers are private.

#[path = "layers/accounts.rs"]
mod accounts;
#[path = "layers/batch.rs"]
mod batch;
#[path = "layers/calls.rs"]
mod calls;
#[path = "layers/fakes.rs"]
mod fakes;
#[path = "layers/hold.rs"]
mod hold;
#[path = "layers/misses.rs"]
mod misses;
#[path = "layers/sending.rs"]
mod sending;
