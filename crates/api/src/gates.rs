//! Feature gates.

/// The state of every gate in this process.
#[derive(Clone, Debug, Default)]
pub struct FeatureGates {}
