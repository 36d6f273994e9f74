//! What a write may change.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::Method;

use super::{
    path::ArmPath,
    stamp::Stamp,
    types::{Class, FAR_REACHING_SEGMENTS, READING_ACTIONS, TypeId},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// A POST that only reads.
    Nothing,
    /// A top-level resource of the table, its type's lists and the related types.
    Resource {
        id: Box<str>,
        subscription: Box<str>,
        kind: TypeId,
    },
    Subscription(Box<str>),
    Everything,
}

const TAGS_SUFFIX: &str = "/providers/microsoft.resources/tags/default";

impl Effect {
    pub(crate) fn of_write(method: &Method, path: &ArmPath) -> Self {
        if !path.is_clean() {
            return Self::Everything;
        }
        if method == Method::POST && only_reads(path) {
            return Self::Nothing;
        }
        if let Some(tagged) = path.as_str().strip_suffix(TAGS_SUFFIX) {
            return Self::on(&ArmPath::parse(tagged));
        }
        if path.types().any(|kind| kind.is_far_reaching)
            || path.segments().step_by(2).any(|segment| is_among(segment, FAR_REACHING_SEGMENTS))
        {
            return Self::Everything;
        }
        Self::on(path)
    }

    /// The narrowest effect that covers `path`.
    pub(crate) fn on(path: &ArmPath) -> Self {
        let Some(subscription) = path.subscription().filter(|_| path.is_clean()) else {
            return Self::Everything;
        };
        // How ARM folds the case of other letters is not documented.
        let provided = path.provided().filter(|_| path.group().is_some() && path.as_str().is_ascii());
        let resource = provided.filter(|provided| provided.segments.len() >= 2).and_then(|provided| {
            let kind = provided.type_at(1).filter(|kind| !kind.is_read_only)?;
            let id = path.prefix(provided.offset + 2).into();
            Some(Self::Resource { id, subscription: subscription.into(), kind })
        });
        resource.unwrap_or_else(|| Self::Subscription(subscription.into()))
    }

    /// Widens a Network write whose body links to another subscription, as a vnet with
    /// embedded peerings or a cross-region load balancer does.
    pub(crate) fn widen_by_body(&mut self, body: &[u8]) {
        if let Self::Resource { subscription, kind, .. } = self
            && kind.class == Class::Network
        {
            // JSON may spell a slash as `\/`.
            let words = body.split(|byte| b"/\\\"".contains(byte)).filter(|word| !word.is_empty());
            let mut pairs = words.clone().zip(words.skip(1));
            if pairs.any(|(word, name)| {
                word.eq_ignore_ascii_case(b"subscriptions") && !name.eq_ignore_ascii_case(subscription.as_bytes())
            }) {
                *self = Self::Everything;
            }
        }
    }

    pub(crate) fn stamps(&self) -> Vec<Stamp> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Resource { id, subscription, kind } => {
                let related = kind.also_changes.iter().map(|name| Stamp::resource_type(subscription, name));
                [Stamp::resource(id), Stamp::lists(subscription, kind.name)].into_iter().chain(related).collect()
            }
            Self::Subscription(subscription) => vec![Stamp::subscription(subscription)],
            Self::Everything => vec![Stamp::EVERYTHING],
        }
    }

    /// What is affected, in words that [`Self::from_tag`] reads back.
    pub(crate) fn target(&self) -> String {
        match self {
            Self::Nothing => "none".to_owned(),
            Self::Resource { id, .. } => id.to_string(),
            Self::Subscription(subscription) => format!("/subscriptions/{subscription}"),
            Self::Everything => "all".to_owned(),
        }
    }

    /// The effect as a query value that no client re-encodes.
    pub(crate) fn to_tag(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.target())
    }

    /// What a damaged tag stood for is unknown, so its effect is everything.
    pub(crate) fn from_tag(tag: &str) -> Self {
        match str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(tag).unwrap_or_default()) {
            Ok("none") => Self::Nothing,
            Ok(target) => Self::on(&ArmPath::parse(target)),
            Err(_) => Self::Everything,
        }
    }
}

/// The stamps that cover every entry at or under `path`, and the lists that hold it.
pub(crate) fn stamps_under(path: &ArmPath) -> Vec<Stamp> {
    match (Effect::on(path), path.group()) {
        (Effect::Resource { id, subscription, kind }, _) => {
            vec![Stamp::resource(&id), Stamp::lists(&subscription, kind.name)]
        }
        (Effect::Subscription(subscription), Some(group)) if group.is_ascii() => {
            vec![Stamp::group(&subscription, Some(group)), Stamp::group(&subscription, None)]
        }
        (effect, _) => effect.stamps(),
    }
}

fn only_reads(path: &ArmPath) -> bool {
    let names_an_action = path.segments().count() % 2 == 1;
    let action = path.segments().next_back().unwrap_or_default();
    let is_reading = action.starts_with("list")
        || is_among(action, READING_ACTIONS)
        || path.types().any(|kind| is_among(action, kind.reading_actions));
    path.as_str().starts_with("/providers/microsoft.resourcegraph/") || names_an_action && is_reading
}

fn is_among(segment: &str, names: &[&str]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(segment))
}

#[cfg(test)]
mod tests;
