//! A resource's tags.

use std::collections::BTreeMap;

use serde::Deserialize;

const OPTION_PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_autoscaling-options_";

/// As in Azure, keys ignore case and values do not.
#[derive(Default, Deserialize)]
pub(super) struct Tags(Option<BTreeMap<String, Option<String>>>);

impl Tags {
    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)))
    }

    pub(super) fn get(&self, wanted: &str) -> Option<&str> {
        self.iter().find_map(|(key, value)| key.eq_ignore_ascii_case(wanted).then_some(value))
    }

    /// The autoscaler's options for one group. It reads their values in lower case.
    pub(super) fn options(&self) -> BTreeMap<String, String> {
        let option = |(key, value): (&str, &str)| {
            let (prefix, name) = key.split_at_checked(OPTION_PREFIX.len())?;
            let is_option = prefix.eq_ignore_ascii_case(OPTION_PREFIX) && !name.is_empty();
            is_option.then(|| (name.to_owned(), value.to_lowercase()))
        };
        self.iter().filter_map(option).collect()
    }

    pub(super) fn weight(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len() + 128).sum()
    }
}
