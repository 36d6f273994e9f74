//! The steps of a request, each a tower `Layer` and `Service`. `proxy` puts them in order.

pub(crate) mod account;
pub(crate) mod admit;
pub(crate) mod batch;
pub(crate) mod charge;
pub(crate) mod check;
pub(crate) mod classify;
pub(crate) mod client_rules;
pub(crate) mod coalesce;
pub(crate) mod collect;
pub(crate) mod deletions;
pub(crate) mod deliver;
pub(crate) mod fill;
pub(crate) mod hold;
pub(crate) mod identify;
pub(crate) mod invalidate;
pub(crate) mod lease;
pub(crate) mod lifetimes;
pub(crate) mod links;
pub(crate) mod lookup;
pub(crate) mod miss;
pub(crate) mod observe;
pub(crate) mod pace;
pub(crate) mod paginate;
pub(crate) mod prefetch;
pub(crate) mod prove;
pub(crate) mod record;
pub(crate) mod retry;
pub(crate) mod shadow;
pub(crate) mod share;
#[cfg(test)]
#[path = "../tests/unit/layers.rs"]
mod tests;
pub(crate) mod trust;
pub(crate) mod verify;
