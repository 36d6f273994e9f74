//! The resource type that a request names, for any provider.

use super::{
    route::Route,
    types::{Class, TypeId},
};

const LONGEST_NAME: usize = 120;

/// As the table spells it, or else in lower case. It holds no resource's name.
pub(crate) fn of(route: &Route) -> String {
    if let Some(kind) = own_row(route) {
        return kind.name.into();
    }
    let segments: Vec<_> = route.path.segments().collect();
    // Types and names take turns, and an extension resource has a provider of its own.
    let provider = (0..segments.len().saturating_sub(2)).step_by(2).rfind(|at| segments[*at] == "providers");
    let (namespace, rest) = match (provider, &segments[..]) {
        (_, ["_armcache", ..]) => return "(inventory API)".into(),
        (Some(at), _) => (segments[at + 1], &segments[at + 2..]),
        (None, ["subscriptions", _, rest @ ..]) if !rest.is_empty() => ("microsoft.resources", rest),
        (None, all) => ("microsoft.resources", all),
    };
    let types = rest.iter().step_by(2).flat_map(|name| ["/", name]);
    [namespace].into_iter().chain(types).flat_map(str::chars).take(LONGEST_NAME).collect()
}

/// The types that config adds share one row of the table.
pub(crate) fn own_row(route: &Route) -> Option<TypeId> {
    route.kind.filter(|kind| kind.class != Class::Extra)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_gives_its_type_and_none_of_its_names() {
        let group = "/subscriptions/s/resourceGroups/providers";
        for (path, name) in [
            (format!("{group}/providers/Microsoft.Compute/disks/d"), "Microsoft.Compute/disks"),
            (format!("{group}/providers/A.B/accounts/providers/shares"), "a.b/accounts/shares"),
            (format!("{group}/providers/A.B/accounts/a/providers/C.D/locks/l"), "c.d/locks"),
            (format!("{group}/resources"), "microsoft.resources/resourcegroups/resources"),
            ("/providers/Microsoft.ResourceGraph/resources".into(), "microsoft.resourcegraph/resources"),
            ("/subscriptions/s".into(), "microsoft.resources/subscriptions"),
        ] {
            assert_eq!(of(&Route::new(&http::Method::GET, &path, None)), name);
        }
    }
}
