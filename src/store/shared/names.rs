//! The keys in the store. None shows a principal or a URL.

use crate::{
    arm::{claims::Principal, digest::Digest, stamp::Stamp},
    store::{Key, peers::Flag},
};

/// Starts every key. The hash tag puts them all in one slot, since a clustered server runs no script across slots.
const PREFIX: &str = "armcache:{all}:";

pub(super) fn heartbeat() -> String {
    format!("{PREFIX}heartbeat")
}

pub(super) fn stamps(stamps: &[Stamp]) -> Vec<String> {
    stamps.iter().map(|stamp| format!("{PREFIX}stamp:{:016x}", stamp.0)).collect()
}

/// When each of a principal's URLs was last answered.
pub(super) fn answers(principal: Principal) -> String {
    format!("{PREFIX}ledger:{}", principal.0)
}

/// Includes the upstream, so that proxies of two clouds never serve each other's answers.
pub(super) fn entry(upstream: Digest, key: Key) -> String {
    format!("{PREFIX}entry:{}", digest(&[upstream, key.0.0, key.1]))
}

pub(super) fn lease(key: Key) -> String {
    format!("{PREFIX}lease:{}", digest(&[key.0.0, key.1]))
}

pub(super) fn records(path: Key) -> String {
    format!("{PREFIX}records:{}", digest(&[path.0.0, path.1]))
}

pub(super) fn flag(flag: Flag) -> String {
    match flag {
        Flag::Gate(gate) => format!("{PREFIX}gate:{gate}"),
        Flag::Deleting(scale_set) => format!("{PREFIX}deleting:{}", digest(&[scale_set.0.0, scale_set.1])),
    }
}

fn digest<const N: usize>(parts: &[Digest; N]) -> Digest {
    Digest::of(&parts.map(|part| part.0.to_be_bytes()))
}
