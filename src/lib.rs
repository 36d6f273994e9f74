//! A caching proxy for Azure Resource Manager.
