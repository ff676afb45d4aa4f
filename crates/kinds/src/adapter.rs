//! Turns any [`Strategy`] into [`Rules`], and does what is the same for every kind.

use std::marker::PhantomData;

use keelson_api::autoscaling::v1::Scale;
use keelson_api::meta::v1::{ObjectMeta, StatusCause};
use keelson_api::{Object, Str, Time};
use serde_json::Value;

use crate::faults::Faults;
use crate::metadata::{self, MetaRules};
use crate::strategy::{FieldPaths, Strategy};
use crate::{Column, Context, Conversion, Policy, Rules};

pub struct Adapter<T> {
    namespaced: bool,
    conversion: Option<Conversion>,
    kind: PhantomData<T>,
}

impl<T: Strategy> Adapter<T> {
    /// The rules live as long as the process, so this is called once for each kind.
    pub fn leak(namespaced: bool) -> &'static dyn Rules {
        Box::leak(Box::new(Self { namespaced, conversion: T::conversion(), kind: PhantomData }))
    }

    fn value_faults(&self, object: &T, is_new: bool, context: &Context<'_>) -> Faults {
        let faults = Faults::default();
        let name = is_new.then_some(T::NAME);
        let rules = MetaRules { name, namespaced: self.namespaced, qualified_finalizers: T::QUALIFIED_FINALIZERS };
        if T::STORED {
            metadata::validate(faults.root().field("metadata"), object.meta(), rules);
        }
        if context.subresource == "status" {
            object.validate_status(faults.root())
        } else {
            object.validate_in(faults.root(), context)
        }
        faults
    }
}

const OWN_TYPE: &str = "a resource's rules are only given objects of its own type";

pub fn typed<T: Object>(object: &dyn Object) -> &T {
    object.downcast_ref().expect(OWN_TYPE)
}

pub fn typed_mut<T: Object>(object: &mut dyn Object) -> &mut T {
    object.downcast_mut().expect(OWN_TYPE)
}

impl<T: Strategy> Rules for Adapter<T> {
    fn policy(&self) -> Policy {
        T::POLICY
    }

    fn conversion(&self) -> Option<&Conversion> {
        self.conversion.as_ref()
    }

    fn set_defaults(&self, object: &mut dyn Object) {
        metadata::drop_repeated_owners(object.meta_mut());
        typed_mut::<T>(object).set_defaults();
    }

    fn prepare(&self, object: &mut dyn Object, old: Option<&dyn Object>, context: &Context<'_>) {
        let (object, old) = (typed_mut::<T>(object), old.map(typed::<T>));
        match (T::STATUS, old) {
            (Some(status), Some(old)) if matches!(context.subresource, "status" | "approval") => {
                (status.copy_spec)(object, old);
                restore_metadata(object.meta_mut(), old.meta(), status.keeps);
            }
            (Some(status), _) if old.is_some() || !status.set_on_create => (status.copy_status)(object, old),
            _ => {}
        }
        object.prepare(old, context);
        if let Some(same) = T::SAME_GENERATION
            && context.subresource != "status"
        {
            let next = |old: &T| old.meta().generation.saturating_add(i64::from(!same(object, old)));
            object.meta_mut().generation = old.map_or(1, next);
        }
    }

    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, context: &Context<'_>) -> Vec<StatusCause> {
        let object = typed::<T>(object);
        let mut faults = self.value_faults(object, old.is_none(), context);
        if let Some(old) = old.map(typed::<T>) {
            // Rules may have tightened since the object was stored, and that must never make it unwritable.
            if !faults.is_empty() {
                faults.forgive(self.value_faults(old, false, context));
            }
            let of_change = Faults::default();
            metadata::validate_change(of_change.root().field("metadata"), object.meta(), old.meta());
            object.validate_change(old, of_change.root(), context);
            if !of_change.is_empty() {
                faults.drop_within(T::FIXED);
            }
            faults.append(of_change);
        } else {
            object.validate_create(faults.root());
        }
        faults.into_causes()
    }

    fn warnings(&self, object: &dyn Object, old: Option<&dyn Object>, context: &Context<'_>) -> Vec<String> {
        let mut warnings = Vec::new();
        if context.subresource.is_empty() {
            metadata::warn(object.meta(), old.map(Object::meta), &mut warnings);
            typed::<T>(object).warn(old.map(typed), &mut warnings);
        }
        warnings
    }

    fn reset_fields(&self, subresource: &str) -> FieldPaths {
        T::reset_fields(subresource)
    }

    fn grace_period(&self, object: &dyn Object, requested: Option<i64>) -> Option<i64> {
        typed::<T>(object).grace_period(requested)
    }

    fn field(&self, object: &dyn Object, field: &str) -> Option<Str> {
        typed::<T>(object).selectable(field)
    }

    fn columns(&self) -> Vec<Column<'_>> {
        T::COLUMNS.iter().map(|column| column.heading).collect()
    }

    fn cells(&self, object: &dyn Object, now: Time) -> Vec<Value> {
        T::COLUMNS.iter().map(|column| column.cell(typed(object), now)).collect()
    }

    fn scale(&self, object: &dyn Object) -> Option<Scale> {
        typed::<T>(object).scale()
    }

    fn set_replicas(&self, object: &mut dyn Object, replicas: i32) {
        typed_mut::<T>(object).set_replicas(replicas);
    }
}

/// Puts back the parts of the metadata that `paths` name.
pub fn restore_metadata(meta: &mut ObjectMeta, old: &ObjectMeta, paths: FieldPaths) {
    let kept = |name: &str| paths.iter().any(|path| *path == ["metadata"] || *path == ["metadata", name]);
    if kept("labels") {
        meta.labels = old.labels.clone();
    }
    if kept("annotations") {
        meta.annotations = old.annotations.clone();
    }
    if kept("finalizers") {
        meta.finalizers = old.finalizers.clone();
    }
    if kept("ownerReferences") {
        meta.owner_references = old.owner_references.clone();
    }
}
