//! What a write may change.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::Method;

use super::{
    path::ArmPath,
    stamp::Stamp,
    types::{
        Class, RESOURCE_GROUP, TypeId,
        others::{FAR_REACHING_SEGMENTS, HARMLESS, HARMLESS_UNTIL_DELETED, READING_ACTIONS, is_under},
    },
};

/// From the narrowest to the widest. Subscriptions and ids are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// A POST that only reads.
    Nothing,
    /// Only the types that follow any write in this subscription.
    Harmless(Box<str>),
    /// A top-level resource of the table, its type's lists and the related types.
    Resource {
        id: Box<str>,
        subscription: Box<str>,
        kind: TypeId,
    },
    /// All in a subscription but its SKUs and sizes.
    Subscription(Box<str>),
    /// A provider's registration or a feature flag: all in a subscription.
    Registration(Box<str>),
    /// The writes of a batch.
    Several(Box<[Effect]>),
    /// All but SKUs and sizes.
    AllSubscriptions,
    Everything,
}

const TAGS_SUFFIX: &str = "/providers/microsoft.resources/tags/default";

/// Clients take links of 4 KB, of which ARM's own signature can use 3.6.
const LONGEST_TARGETS: usize = 300;
/// No clean path holds it.
const TARGET_SEPARATOR: &str = ";";

impl Effect {
    pub(crate) fn of_write(method: &Method, path: &ArmPath) -> Self {
        if !path.is_clean() || path.is_batch() {
            return Self::Everything;
        }
        if method == Method::POST && only_reads(path) {
            return Self::Nothing;
        }
        if let Some(tagged) = path.as_str().strip_suffix(TAGS_SUFFIX) {
            return Self::on(&ArmPath::parse(tagged));
        }
        if is_registration(path) {
            return path.subscription().map_or(Self::Everything, |id| Self::Registration(id.into()));
        }
        if path.types().any(|kind| kind.is_far_reaching)
            || path.segments().step_by(2).any(|segment| is_among(segment, FAR_REACHING_SEGMENTS))
        {
            return Self::AllSubscriptions;
        }
        if method == Method::DELETE && (path.is_group() || is_among(&path.type_name(), HARMLESS_UNTIL_DELETED)) {
            return Self::on_subscription(path);
        }
        Self::on(path)
    }

    /// The narrowest effect that covers a change to what `path` names.
    pub(crate) fn on(path: &ArmPath) -> Self {
        if !path.is_clean() {
            return Self::Everything;
        }
        let type_name = path.type_name();
        if HARMLESS.iter().chain(HARMLESS_UNTIL_DELETED).any(|harmless| is_under(&type_name, harmless)) {
            return path.subscription().map_or(Self::Nothing, |id| Self::Harmless(id.into()));
        }
        Self::on_resource(path).unwrap_or_else(|| Self::on_subscription(path))
    }

    fn on_resource(path: &ArmPath) -> Option<Self> {
        // How ARM folds the case of other letters is not documented.
        let subscription = path.subscription().filter(|_| path.group().is_some() && path.as_str().is_ascii())?.into();
        let (id, kind) = match path.provided() {
            Some(provided) if provided.segments.len() >= 2 => (path.prefix(provided.offset + 2), provided.type_at(1)?),
            None if path.is_group() => (path.as_str(), TypeId::named(RESOURCE_GROUP)?),
            _ => return None,
        };
        (!kind.is_read_only).then(|| Self::Resource { id: id.into(), subscription, kind })
    }

    fn on_subscription(path: &ArmPath) -> Self {
        path.subscription().map_or(Self::AllSubscriptions, |id| Self::Subscription(id.into()))
    }

    /// For a poll link with no tag, which does not say what its operation changes.
    pub(crate) fn of_untagged_poll(path: &ArmPath) -> Self {
        match Self::on(path) {
            Self::Resource { subscription, .. } => Self::Subscription(subscription),
            effect => effect,
        }
    }

    /// The effect of several writes together.
    pub(crate) fn of_all(effects: impl IntoIterator<Item = Self>) -> Self {
        let mut effects: Vec<_> = effects.into_iter().filter(|effect| *effect != Self::Nothing).collect();
        effects.sort();
        effects.dedup();
        match effects.len() {
            0 | 1 => effects.pop().unwrap_or(Self::Nothing),
            _ => Self::Several(effects.into()),
        }
    }

    /// Widens the effect by the ids in the write's body.
    ///
    /// A Network resource changes what it links to in another subscription, as a vnet with embedded peerings does. A
    /// harmless type may change a Compute or Network resource that it names, as an autoscale setting does.
    pub(crate) fn widen_by_body(&mut self, body: &[u8]) {
        // JSON may spell a slash as `\/`.
        let words = body.split(|byte| b"/\\\"".contains(byte)).filter(|word| !word.is_empty());
        let names_after = |keyword: &'static str| {
            let pairs = words.clone().zip(words.clone().skip(1));
            pairs.filter(move |(word, _)| word.eq_ignore_ascii_case(keyword.as_bytes())).map(|(_, name)| name)
        };
        let names_another = |own: &str| names_after("subscriptions").any(|id| !id.eq_ignore_ascii_case(own.as_bytes()));
        let is_cached_provider = |name: &[u8]| {
            [b"microsoft.compute", b"microsoft.network"].iter().any(|provider| name.eq_ignore_ascii_case(*provider))
        };
        match self {
            Self::Resource { subscription, kind, .. }
                if kind.class == Class::Network && names_another(subscription) =>
            {
                *self = Self::AllSubscriptions;
            }
            Self::Harmless(subscription) if names_after("providers").any(is_cached_provider) => {
                *self = match names_another(subscription) {
                    true => Self::AllSubscriptions,
                    false => Self::Subscription(subscription.clone()),
                };
            }
            _ => {}
        }
    }

    pub(crate) fn stamps(&self) -> Vec<Stamp> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Harmless(subscription) => vec![Stamp::any_write(subscription)],
            Self::Resource { id, subscription, kind } => {
                let own = [Stamp::resource(id), Stamp::lists(subscription, kind.name), Stamp::any_write(subscription)];
                let related = kind.also_changes.iter().map(|name| Stamp::resource_type(subscription, name));
                own.into_iter().chain(related).collect()
            }
            Self::Subscription(subscription) => vec![Stamp::subscription(subscription)],
            Self::Registration(subscription) => vec![Stamp::subscription(subscription), Stamp::catalog(subscription)],
            Self::Several(effects) => {
                let mut stamps: Vec<_> = effects.iter().flat_map(Self::stamps).collect();
                stamps.sort_by_key(|stamp| stamp.0);
                stamps.dedup();
                stamps
            }
            Self::AllSubscriptions => vec![Stamp::ALL_SUBSCRIPTIONS],
            Self::Everything => vec![Stamp::EVERYTHING],
        }
    }

    /// What is affected, in words that [`Self::from_tag`] reads back.
    pub(crate) fn target(&self) -> String {
        match self {
            Self::Nothing => "none".to_owned(),
            Self::Harmless(subscription) => format!("harmless:{subscription}"),
            Self::Resource { id, .. } => id.to_string(),
            Self::Subscription(subscription) => format!("/subscriptions/{subscription}"),
            Self::Registration(subscription) => format!("registration:{subscription}"),
            Self::Several(effects) => effects.iter().map(Self::target).collect::<Vec<_>>().join(TARGET_SEPARATOR),
            Self::AllSubscriptions => "subscriptions".to_owned(),
            Self::Everything => "all".to_owned(),
        }
    }

    fn from_target(target: &str) -> Option<Self> {
        Some(match (target, target.split_once(':')) {
            ("none", _) => Self::Nothing,
            ("subscriptions", _) => Self::AllSubscriptions,
            ("all", _) => Self::Everything,
            (_, Some(("harmless", subscription))) => Self::Harmless(subscription.into()),
            (_, Some(("registration", subscription))) => Self::Registration(subscription.into()),
            _ => {
                Self::on(&Some(ArmPath::parse(target)).filter(|path| path.is_clean() && path.subscription().is_some())?)
            }
        })
    }

    /// The effect as a query value that no client re-encodes. A batch's is widened until it fits a link.
    pub(crate) fn to_tag(&self) -> String {
        let target = self.target();
        let Self::Several(effects) = self else { return BASE64_URL_SAFE_NO_PAD.encode(target) };
        if target.len() <= LONGEST_TARGETS {
            return BASE64_URL_SAFE_NO_PAD.encode(target);
        }
        let wider = Self::of_all(effects.iter().map(|effect| match effect {
            Self::Resource { subscription, .. } => Self::Subscription(subscription.clone()),
            effect => effect.clone(),
        }));
        if wider == *self { Self::Everything.to_tag() } else { wider.to_tag() }
    }

    /// `None` for a damaged tag.
    pub(crate) fn from_tag(tag: &str) -> Option<Self> {
        let targets = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(tag).ok()?).ok()?;
        targets.split(TARGET_SEPARATOR).map(Self::from_target).collect::<Option<Vec<_>>>().map(Self::of_all)
    }
}

/// The stamps that cover every entry at or under `path`, and the lists that hold it.
pub(crate) fn stamps_under(path: &ArmPath) -> Vec<Stamp> {
    let Some(subscription) = path.subscription().filter(|_| path.is_clean()) else {
        return vec![Stamp::EVERYTHING];
    };
    match (Effect::on_resource(path), path.group()) {
        (Some(Effect::Resource { id, kind, .. }), _) if !path.is_group() => {
            vec![Stamp::resource(&id), Stamp::lists(subscription, kind.name), Stamp::any_write(subscription)]
        }
        (_, Some(group)) if group.is_ascii() => {
            vec![Stamp::group(subscription, Some(group)), Stamp::group(subscription, None)]
        }
        _ => Effect::Registration(subscription.into()).stamps(),
    }
}

fn only_reads(path: &ArmPath) -> bool {
    let names_an_action = path.segments().count() % 2 == 1;
    let action = path.segments().next_back().unwrap_or_default();
    let is_reading = action.starts_with("list")
        || action.starts_with("check") && action.contains("availability")
        || is_among(action, READING_ACTIONS)
        || path.types().any(|kind| is_among(action, kind.reading_actions));
    path.as_str().starts_with("/providers/microsoft.resourcegraph/") || names_an_action && is_reading
}

fn is_registration(path: &ArmPath) -> bool {
    let segments: Vec<_> = path.segments().collect();
    matches!(segments[..], [.., "providers", _, "register" | "unregister"])
        || path.as_str().contains("/providers/microsoft.features/")
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| other.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests;
