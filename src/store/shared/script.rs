//! The Lua scripts that the store runs. Each is atomic, and costs one round trip.

use std::{sync::LazyLock, time::Duration};

use redis::{Script, ScriptInvocation};

use crate::message::Version;

macro_rules! scripts {
    ($($name:ident = $file:literal,)*) => {
        $(pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("scripts/prelude.lua"), include_str!(concat!("scripts/", $file))))
        });)*
        pub(super) static ALL: &[&LazyLock<Script>] = &[$(&$name),*];
    };
}

scripts! {
    BEGIN = "begin.lua",
    BUMP = "bump.lua",
    FINISH = "finish.lua",
    FLAGS = "flags.lua",
    HEARTBEAT = "heartbeat.lua",
    HISTORY = "history.lua",
    HOLD = "hold.lua",
    LEASE = "lease.lua",
    LOOK = "look.lua",
    RECORD = "record.lua",
    VALUE = "value.lua",
}

/// Longer spans are cut to this, which Lua's numbers hold exactly.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Starts a call of a script that reads stamps. Its first argument is the value for any stamp that it sets.
pub(super) fn call(script: &'static Script) -> ScriptInvocation<'static> {
    script.arg(random())
}

/// From the system, so that replicas started alike do not draw alike.
pub(super) fn random() -> String {
    let mut bytes = [0; 16];
    let value = aws_lc_rs::rand::fill(&mut bytes).map_or_else(|_| fastrand::u128(..), |()| u128::from_le_bytes(bytes));
    format!("{value:032x}")
}

pub(super) fn micros(span: Duration) -> u64 {
    span.min(LONGEST).as_micros() as u64
}

/// Rounded up.
pub(super) fn millis(span: Duration) -> u64 {
    micros(span).div_ceil(1000)
}

pub(super) fn version_text(version: Version) -> String {
    format!("{:016x}", version.0)
}

pub(super) fn parse_version(text: &str) -> Version {
    u64::from_str_radix(text, 16).map_or_else(|_| unknown_version(), Version)
}

/// Equal to no other, so that nothing is served or joined under it.
pub(super) fn unknown_version() -> Version {
    Version(fastrand::u64(..))
}
