//! What a write would do to a field that has changed since its sender read it.

use http::Method;
use serde_json::Value;

use super::{
    fields::{Field, Fields},
    types::{SCALE_SET, SCALE_SET_VM, TypeId},
};

/// A PUT, PATCH or DELETE of one resource.
pub(crate) enum Write {
    Delete,
    Set {
        body: Value,
        fields: Fields,
        is_put: bool,
        /// Whether ARM keeps what the body leaves out.
        is_merged: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conflict {
    /// It puts the old value back, or leaves out what was added.
    Reverts,
    /// It sets a third value, or deletes the resource.
    Overwrites,
}

impl Write {
    /// `None` for any other method, and for a body that is no JSON object.
    pub(crate) fn new(method: &Method, kind: TypeId, body: &[u8]) -> Option<Self> {
        if method == Method::DELETE {
            return Some(Self::Delete);
        }
        let is_put = [Method::PATCH, Method::PUT].iter().position(|own| own == method)? == 1;
        let body = serde_json::from_str(&encoding_rs::UTF_8.decode(body).0).ok().filter(Value::is_object)?;
        let is_merged = !is_put || [SCALE_SET, SCALE_SET_VM].contains(&kind.name);
        Some(Self::Set { fields: Fields::of(kind, &body), body, is_put, is_merged })
    }

    pub(crate) fn is_put(&self) -> bool {
        matches!(self, Self::Set { is_put: true, .. })
    }

    /// A text field at the top of the body.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        let Self::Set { body, .. } = self else { return None };
        body[name].as_str().filter(|text| !text.is_empty())
    }

    /// For a field in which what its sender read differs from what is current.
    pub(crate) fn conflict(&self, field: &Field, read: &Fields, current: &Fields) -> Option<Conflict> {
        let Self::Set { fields, .. } = self else { return Some(Conflict::Overwrites) };
        match (fields.get(field), read.get(field), current.get(field)) {
            (written, _, current) if written == current || !self.touches(field) => None,
            // Removing an element is no way of putting one of its old fields back.
            _ if field.elements().any(|element| read.get(&element).is_some() && fields.get(&element).is_none()) => {
                Some(Conflict::Overwrites)
            }
            (written, read, _) if written == read => Some(Conflict::Reverts),
            // An element that was removed comes back, in whatever form.
            (Some(Fields::Group(_)), Some(_), None) => Some(Conflict::Reverts),
            _ => Some(Conflict::Overwrites),
        }
    }

    /// The fields that it changes.
    pub(crate) fn changes(&self, current: &Fields) -> Vec<Field> {
        let Self::Set { fields, .. } = self else { return Vec::new() };
        current.differences(fields).into_iter().filter(|field| self.touches(field)).collect()
    }

    fn touches(&self, field: &Field) -> bool {
        !matches!(self, Self::Set { body, is_merged: true, .. } if !field.is_named_by(body))
    }
}

#[cfg(test)]
mod tests;
