//! The keys in the store. None shows a principal or a URL.

use crate::{
    arm::{claims::Principal, digest::Digest, stamp::Stamp},
    store::{Key, peers::Flag},
};

pub(super) const HEARTBEAT: &str = "armcache:heartbeat";

pub(super) fn stamps(stamps: &[Stamp]) -> Vec<String> {
    stamps.iter().map(|stamp| format!("armcache:stamp:{:016x}", stamp.0)).collect()
}

/// When each of a principal's URLs was last answered.
pub(super) fn answers(principal: Principal) -> String {
    format!("armcache:ledger:{}", principal.0)
}

/// Includes the upstream, so that proxies of two clouds never serve each other's answers.
pub(super) fn entry(upstream: Digest, key: Key) -> String {
    format!("armcache:entry:{}", digest(&[upstream, key.0.0, key.1]))
}

pub(super) fn lease(key: Key) -> String {
    format!("armcache:lease:{}", digest(&[key.0.0, key.1]))
}

pub(super) fn guard_record(resource: Key) -> String {
    format!("armcache:etag:{}", digest(&[resource.0.0, resource.1]))
}

pub(super) fn flag(flag: Flag) -> String {
    match flag {
        Flag::Gate(gate) => format!("armcache:gate:{gate}"),
        Flag::Deleting(scale_set) => format!("armcache:deleting:{}", digest(&[scale_set.0.0, scale_set.1])),
    }
}

pub(super) fn bucket(bucket: Digest) -> String {
    format!("armcache:bucket:{bucket}")
}

fn digest<const N: usize>(parts: &[Digest; N]) -> Digest {
    Digest::of(&parts.map(|part| part.0.to_be_bytes()))
}
