//! The Collector's `--feature-gates`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

/// The gates that were given, and which of them a component has asked about.
#[derive(Debug, Clone, Default)]
pub struct FeatureGates {
    given: BTreeMap<String, bool>,
    consulted: Arc<Mutex<BTreeSet<String>>>,
}

impl From<BTreeMap<String, bool>> for FeatureGates {
    fn from(given: BTreeMap<String, bool>) -> Self {
        Self { given, consulted: Arc::default() }
    }
}

impl FeatureGates {
    /// Ask while building, so that the gate is known to have an effect.
    pub fn get(&self, name: &str) -> Option<&bool> {
        self.consulted.lock().insert(name.to_owned());
        self.given.get(name)
    }

    /// The gates that were given, but that no component has asked about.
    pub fn without_effect(&self) -> impl Iterator<Item = &str> {
        self.given.keys().filter(|name| !self.consulted.lock().contains(*name)).map(String::as_str)
    }
}
