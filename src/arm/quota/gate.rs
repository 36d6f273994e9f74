//! Names the sets of reads that one 429 can speak for. Every replica arrives at the same names.

use super::policy::{Policy, charged_resource};
use crate::arm::{digest::Digest, route::Route};

/// Which reads ARM would refuse as it refused one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// All of one caller's in the subscription.
    Principal,
    /// One caller's of one type in the subscription.
    Type,
    /// Everyone's under one provider policy in the subscription.
    Policy,
    /// Everyone's under that policy, of one resource.
    Resource,
}

/// The gates on one route.
pub(crate) struct RouteGates<'a> {
    route: &'a Route,
    subscription: &'a str,
    type_name: String,
}

impl<'a> RouteGates<'a> {
    pub(crate) fn new(route: &'a Route) -> Self {
        let type_name = route.path.provided().map_or_else(
            || route.path.segments().step_by(2).collect::<Vec<_>>().join("/"),
            |provided| {
                let types = provided.segments.iter().copied().step_by(2);
                std::iter::once(provided.namespace).chain(types).collect::<Vec<_>>().join("/")
            },
        );
        Self { route, subscription: route.path.subscription().unwrap_or_default(), type_name }
    }

    /// `caller` names a principal, or one token. A provider's gates do not depend on it.
    pub(crate) fn name(&self, reach: Reach, caller: Digest) -> Digest {
        let policy = || match Policy::of(self.route) {
            Some(policy) => (policy.into(), false),
            None => (self.type_name.as_str(), self.route.is_list),
        };
        let ((subject, is_list), holder) = match reach {
            Reach::Principal => (("", false), caller),
            Reach::Type => ((self.type_name.as_str(), false), caller),
            Reach::Policy => (policy(), Digest::default()),
            Reach::Resource => (policy(), charged_resource(self.route).unwrap_or(self.route.id)),
        };
        let (tag, holder) = ([reach as u8, is_list.into()], holder.0.to_le_bytes());
        Digest::of::<&[u8]>(&[&tag, self.subscription.as_bytes(), subject.as_bytes(), &holder])
    }

    /// Every gate that a read with this token has to pass.
    pub(crate) fn all(&self, principal: Digest, token: Digest) -> [Digest; 6] {
        use Reach::{Policy, Principal, Resource, Type};
        [
            (Principal, principal),
            (Principal, token),
            (Type, principal),
            (Type, token),
            (Policy, token),
            (Resource, token),
        ]
        .map(|(reach, caller)| self.name(reach, caller))
    }
}
