//! A stateful stand-in for Azure Resource Manager.
