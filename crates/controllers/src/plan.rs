//! What a controller has decided, as data.

use std::fmt::Display;

use keelson_api::core::v1::ObjectReference;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference, Preconditions};
use keelson_api::{Object, ObjectKey, Resource, Served, Str, Time, json};
use serde_json::{Value, json};

/// Stages run in order, and the steps of one stage at once. A failure ends the plan after its stage.
#[derive(Default)]
pub struct Plan {
    pub stages: Vec<Vec<Step>>,
    /// When the decision would differ though nothing else had changed.
    pub again_at: Option<Time>,
}

pub struct Step {
    pub resource: Resource,
    pub key: ObjectKey,
    pub action: Action,
    /// Recorded once the action has succeeded.
    pub event: Option<Box<Note>>,
    /// Recorded, with the server's answer appended, if the action is refused.
    pub complaint: Option<Box<Note>>,
}

pub enum Action {
    Create(Box<dyn Object>),
    /// Of the named subresource, or of the object if that is empty. It fails if the object has changed since.
    Update(&'static str, Box<dyn Object>),
    Merge(Value),
    Strategic(Value),
    Delete(DeleteOptions),
    /// Fails unless a live read shows the object with this UID, and not being deleted.
    ConfirmAlive(Str),
    /// Fails unless a live read shows the object with this UID.
    ConfirmPresent(Str),
    /// Fails unless a live read finds nothing.
    ConfirmAbsent,
    /// For an event alone.
    Nothing,
}

pub struct Note {
    pub about: ObjectReference,
    pub type_: &'static str,
    pub reason: Str,
    /// If the step has the server generate a name, that name is appended.
    pub message: String,
}

impl Plan {
    pub fn at_once(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::default().then(steps)
    }

    pub fn then(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        let stage: Vec<Step> = steps.into_iter().collect();
        if !stage.is_empty() {
            self.stages.push(stage);
        }
        self
    }

    /// Stages of 1, 2, 4 and so on, so that steps which the server refuses cost one request.
    pub fn then_slowly(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        let (mut steps, mut batch) = (steps.into_iter().peekable(), 1);
        while steps.peek().is_some() {
            self = self.then(steps.by_ref().take(batch));
            batch *= 2;
        }
        self
    }

    /// The stages of `next` follow, and the earlier of the two times counts.
    pub fn followed_by(mut self, next: Self) -> Self {
        self.stages.extend(next.stages);
        self.again_at(next.again_at)
    }

    /// The earliest of the times that a plan is given counts.
    pub fn again_at(self, time: Option<Time>) -> Self {
        Self { again_at: self.again_at.into_iter().chain(time).min(), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }
}

impl Step {
    pub fn new(resource: &Resource, key: ObjectKey, action: Action) -> Self {
        Self { resource: resource.clone(), key, action, event: None, complaint: None }
    }

    pub fn create<T: Served>(object: T) -> Self {
        Self::new(T::resource(), object.meta().key(), Action::Create(Box::new(object)))
    }

    pub fn update<T: Served>(object: T) -> Self {
        Self::update_subresource("", object)
    }

    /// Creates or updates, unless `held` is as wanted already.
    pub fn bring_to<T: Served + PartialEq>(wanted: T, held: Option<&T>) -> Option<Self> {
        match held {
            Some(held) => (*held != wanted).then(|| Self::update(wanted)),
            None => Some(Self::create(wanted)),
        }
    }

    pub fn update_status<T: Served>(object: T) -> Self {
        Self::update_subresource("status", object)
    }

    pub fn update_subresource<T: Served>(subresource: &'static str, object: T) -> Self {
        Self::new(T::resource(), object.meta().key(), Action::Update(subresource, Box::new(object)))
    }

    /// Deletes this object, and never a successor of the same name.
    pub fn delete(resource: &Resource, meta: &ObjectMeta, options: DeleteOptions) -> Self {
        Self::delete_if(resource, meta, options, None)
    }

    /// Deletes the object only as the planner saw it.
    pub fn delete_unchanged(resource: &Resource, meta: &ObjectMeta, options: DeleteOptions) -> Self {
        Self::delete_if(resource, meta, options, Some(meta.resource_version.clone()))
    }

    fn delete_if(resource: &Resource, meta: &ObjectMeta, options: DeleteOptions, version: Option<Str>) -> Self {
        let preconditions = Some(Box::new(Preconditions { uid: Some(meta.uid.clone()), resource_version: version }));
        Self::new(resource, meta.key(), Action::Delete(DeleteOptions { preconditions, ..options }))
    }

    pub fn set_owners<'a>(
        resource: &Resource,
        meta: &ObjectMeta,
        owners: impl IntoIterator<Item = &'a OwnerReference>,
    ) -> Self {
        let owners = owners.into_iter().map(|owner| json::to_value(owner)).collect();
        Self::set_metadata(resource, meta, "ownerReferences", owners)
    }

    pub fn remove_finalizer(resource: &Resource, meta: &ObjectMeta, finalizer: &str) -> Self {
        let others = meta.finalizers.iter().map(Str::as_str).filter(|name| *name != finalizer).collect();
        Self::set_metadata(resource, meta, "finalizers", others)
    }

    /// A merge patch replaces a whole list, so it must fail if the object has changed since.
    fn set_metadata(resource: &Resource, meta: &ObjectMeta, field: &str, value: Value) -> Self {
        let patch = json!({"metadata": {"resourceVersion": meta.resource_version.as_str(), field: value}});
        Self::new(resource, meta.key(), Action::Merge(patch))
    }

    pub fn warn(resource: &Resource, meta: &ObjectMeta, reason: &str, message: impl Display) -> Self {
        let about = ObjectReference::to(resource, meta);
        let note = Note { about, type_: "Warning", reason: reason.into(), message: message.to_string() };
        Self { event: Some(Box::new(note)), ..Self::new(resource, meta.key(), Action::Nothing) }
    }

    /// An event alone.
    pub fn tell<T: Served>(about: &T, reason: &str, message: impl Display) -> Self {
        Self::new(T::resource(), about.meta().key(), Action::Nothing).announced(about, reason, message)
    }

    pub fn or_complain<T: Served>(self, about: &T, reason: &str, preamble: impl Display) -> Self {
        let about = ObjectReference::to(T::resource(), about.meta());
        let note = Note { about, type_: "Warning", reason: reason.into(), message: preamble.to_string() };
        Self { complaint: Some(Box::new(note)), ..self }
    }

    pub fn announced<T: Served>(self, about: &T, reason: &str, message: impl Display) -> Self {
        let about = ObjectReference::to(T::resource(), about.meta());
        Self {
            event: Some(Box::new(Note { about, type_: "Normal", reason: reason.into(), message: message.to_string() })),
            ..self
        }
    }
}

pub fn propagating(policy: &str) -> DeleteOptions {
    DeleteOptions { propagation_policy: Some(policy.into()), ..DeleteOptions::default() }
}

/// A count as the API states it.
pub fn count<T>(items: impl Iterator<Item = T>) -> i32 {
    i32::try_from(items.count()).unwrap_or(i32::MAX)
}
