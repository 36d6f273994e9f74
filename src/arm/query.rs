//! A query string, decoded and sorted.

use std::borrow::Cow;

pub(crate) struct Query<'a> {
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> Query<'a> {
    pub(crate) fn parse(raw: &'a str) -> Self {
        let mut pairs: Vec<_> = form_urlencoded::parse(raw.as_bytes()).collect();
        // Stable and by name alone: the order of a repeated parameter may matter to ARM.
        pairs.sort_by_cached_key(|(name, _)| name.to_ascii_lowercase());
        Self { pairs }
    }

    /// The same text for all queries that differ only in order and escaping.
    pub(crate) fn canonical(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish()
    }

    /// False if decoding lost bytes, so that two queries could share one spelling.
    pub(crate) fn is_text(&self) -> bool {
        let lossy = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        !self.pairs.iter().any(|(name, value)| lossy(name) || lossy(value))
    }

    /// The values of a parameter, whatever its letter case and with or without a `$`.
    fn values(&self, wanted: &str) -> impl Iterator<Item = &str> {
        let matching = move |name: &str| name.trim_start_matches('$').eq_ignore_ascii_case(wanted);
        self.pairs.iter().filter(move |(name, _)| matching(name)).map(|(_, value)| value.as_ref())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    pub(crate) fn api_version(&self) -> Option<&str> {
        self.values("api-version").next()
    }

    /// Whether there is an api-version and nothing else.
    pub(crate) fn is_bare(&self) -> bool {
        self.pairs.len() == 1 && self.has("api-version")
    }

    /// Whether a list with this query holds all of its members.
    pub(crate) fn lists_everything(&self) -> bool {
        self.pairs.len() == self.values("api-version").chain(self.values("expand")).count()
    }

    pub(crate) fn continues_a_list(&self) -> bool {
        self.has("skiptoken") || self.has("skip") || self.has("continuationtoken")
    }

    pub(crate) fn uses_resource_graph(&self) -> bool {
        self.values("useResourceGraph").any(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn asks_for_user_data(&self) -> bool {
        self.values("expand").chain(self.values("select")).any(|value| value.to_ascii_lowercase().contains("userdata"))
    }
}

#[cfg(test)]
mod tests;
