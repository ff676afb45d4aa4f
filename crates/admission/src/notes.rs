//! What is said about a request, whether or not it succeeds.

use keelson_api::{Map, Str};
use parking_lot::Mutex;

const MAX_WARNINGS: usize = 100;

#[derive(Default)]
pub struct Notes {
    warnings: Mutex<Vec<String>>,
    annotations: Mutex<Map<Str>>,
}

impl Notes {
    /// For the caller.
    pub fn warn(&self, warning: impl Into<String>) {
        let (mut held, warning) = (self.warnings.lock(), warning.into());
        if held.len() < MAX_WARNINGS && !held.contains(&warning) {
            held.push(warning);
        }
    }

    /// For the audit log.
    pub fn annotate(&self, key: impl Into<Str>, value: impl Into<Str>) {
        self.annotations.lock().insert(key, value);
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }

    pub fn take_annotations(&self) -> Map<Str> {
        std::mem::take(&mut self.annotations.lock())
    }
}
