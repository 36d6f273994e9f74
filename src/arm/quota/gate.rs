//! Names the sets of reads that one 429 can speak for. Every replica arrives at the same names.

use super::policy::Policy;
use crate::arm::{digest::Digest, query::Query, route::Route};

/// Which reads ARM would refuse as it refused one. All are within a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// All of one caller's.
    Principal,
    /// One caller's lists, or else single reads, of one type in one region, and under one parent if it has any.
    Type,
    /// One caller's of one path.
    Path,
    /// Everyone's under one provider policy in one region.
    Policy,
    /// Everyone's under that policy, of one resource.
    Resource,
}

impl Reach {
    pub(crate) const CALLERS: [Self; 3] = [Self::Principal, Self::Type, Self::Path];
    pub(crate) const PROVIDERS: [Self; 2] = [Self::Policy, Self::Resource];
}

/// The gates on one read.
pub(crate) struct RouteGates<'a> {
    route: &'a Route,
    /// Such a read is answered from an index, and never reaches its provider.
    is_indexed: bool,
    /// Zero if unknown, which counts as a region of its own.
    region: Digest,
}

impl<'a> RouteGates<'a> {
    pub(crate) fn new(route: &'a Route, query: &str, region: Option<Digest>) -> Self {
        Self { route, is_indexed: Query::parse(query).uses_resource_graph(), region: region.unwrap_or_default() }
    }

    /// The gates that a 429 closes. What was refused stays behind one even if its region is learned meanwhile.
    pub(crate) fn closed_by(&self, reach: Reach, caller: Digest) -> Vec<Digest> {
        let own = match reach {
            Reach::Policy => Some(Reach::Resource),
            Reach::Type => Some(Reach::Path),
            _ => None,
        };
        let own = own.filter(|_| self.region == Digest::default());
        [reach].into_iter().chain(own).map(|reach| self.name(reach, caller)).collect()
    }

    /// `caller` names an identity, or one token. A provider's gates do not depend on it.
    pub(crate) fn name(&self, reach: Reach, caller: Digest) -> Digest {
        let (route, nobody) = (self.route, Digest::default());
        let policy = || Policy::of(route).map_or_else(|| self.family(), |policy| <&str>::from(policy).into());
        let (subject, holder, place) = match reach {
            Reach::Principal => (String::new(), caller, nobody),
            Reach::Type => (self.family(), caller, self.region),
            Reach::Path => (String::new(), caller, route.id),
            Reach::Policy => (policy(), nobody, self.region),
            Reach::Resource => (policy(), nobody, route.tracked.last().map_or(route.id, |owner| owner.id)),
        };
        let tag = [reach as u8, (self.is_indexed && reach != Reach::Principal).into()];
        let [subscription, holder, place] =
            [route.subscription.unwrap_or_default(), holder, place].map(|digest| digest.0.to_le_bytes());
        Digest::of::<&[u8]>(&[&tag, &subscription, subject.as_bytes(), &holder, &place])
    }

    /// The type, whether it is listed, and the zone, account or location that it sits under.
    fn family(&self) -> String {
        let path = &self.route.path;
        let types: Vec<_> = match path.provided() {
            Some(provided) => {
                let parent = if provided.segments.len() > 2 { path.prefix(provided.offset + 2) } else { "" };
                [parent, provided.namespace].into_iter().chain(provided.segments.into_iter().step_by(2)).collect()
            }
            None => path.segments().step_by(2).collect(),
        };
        format!("{} {}", types.join("/"), self.route.is_list)
    }
}
