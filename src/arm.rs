//! What armcache knows about Azure Resource Manager. Pure: no I/O and no clock.

pub(crate) mod authentication;
pub(crate) mod batch;
pub(crate) mod claims;
pub(crate) mod client;
pub(crate) mod client_rules;
pub(crate) mod cloud;
pub(crate) mod conflict;
pub(crate) mod difference;
pub(crate) mod digest;
pub(crate) mod document;
pub(crate) mod effect;
pub(crate) mod error;
pub(crate) mod fields;
pub(crate) mod link_scanner;
pub(crate) mod metadata;
pub(crate) mod operation;
pub(crate) mod origin;
pub(crate) mod page;
pub(crate) mod path;
pub(crate) mod query;
pub(crate) mod quota;
pub(crate) mod resource;
pub(crate) mod route;
pub(crate) mod stamp;
pub(crate) mod type_name;
pub(crate) mod types;
