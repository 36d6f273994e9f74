//! Seeded properties of the quota parsers.
