//! What a controller remembers of an object between plans. It only paces work, so a restart may lose it.

use std::collections::HashMap;

use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ObjectKey, Str};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Memory<T>(Mutex<HashMap<ObjectKey, (Str, T)>>);

impl<T: Default + PartialEq> Memory<T> {
    /// Lends out what is known of the object with this UID. The queue runs one plan for a key at a time.
    pub fn with<R>(&self, meta: &ObjectMeta, plan: impl FnOnce(&mut T) -> R) -> R {
        let held = self.0.lock().remove(&meta.key()).filter(|(uid, _)| *uid == meta.uid);
        let mut known = held.map(|(_, known)| known).unwrap_or_default();
        let outcome = plan(&mut known);
        if known != T::default() {
            self.0.lock().insert(meta.key(), (meta.uid.clone(), known));
        }
        outcome
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.0.lock().remove(key);
    }
}
