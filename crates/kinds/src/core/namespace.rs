//! Namespaces.

use keelson_api::core::v1::Namespace;

use crate::prelude::*;

impl Strategy for Namespace {
    const POLICY: Policy = RETURNS_DELETED;
    const NAME: Syntax = names::dns_label;
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("Status", "Active or Terminating.", |own| own.status.phase.to_string()), age()];

    fn set_defaults(&mut self) {
        self.status.phase.default_to("Active");
        if !self.metadata.name.is_empty() {
            self.metadata.labels.insert("kubernetes.io/metadata.name", self.metadata.name.clone());
        }
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        // A generated name is known only now.
        self.set_defaults();
        let finalizers = &mut self.spec.finalizers;
        match old {
            None if !finalizers.iter().any(|name| name == "kubernetes") => finalizers.push("kubernetes".into()),
            Some(old) if context.subresource != "finalize" => finalizers.clone_from(&old.spec.finalizers),
            _ => {}
        }
    }

    fn validate(&self, at: At<'_>) {
        for finalizer in &self.spec.finalizers {
            at.syntax("spec.finalizers", finalizer, names::qualified_name);
            at.syntax("spec.finalizers", finalizer, metadata::qualified_finalizer);
        }
    }

    fn validate_change(&self, _old: &Self, at: At<'_>, context: &Context<'_>) {
        let phase = if self.metadata.is_deleting() { "Terminating" } else { "Active" };
        if context.subresource == "status" && self.status.phase != phase {
            at.invalid("status.Phase", &self.status.phase, format_args!("must be {phase}, as deletionTimestamp says"));
        }
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        (field == "status.phase").then(|| self.status.phase.clone())
    }
}
