//! Pods, and the pod spec that every workload's template holds.

pub mod annotations;
mod changes;
pub mod containers;
pub mod defaults;
pub mod disks;
mod env;
pub mod gated;
pub mod placement;
pub mod security;
pub mod spec;
mod status;
mod summary;
mod volumes;
pub mod warnings;

use std::mem;

use keelson_api::core::v1::*;

use crate::adapter::restore_metadata;
use crate::prelude::*;

const PULL_POLICIES: &[&str] = &["Always", "IfNotPresent", "Never"];

impl Strategy for Pod {
    const POLICY: Policy = RETURNS_DELETED;
    const STATUS: Option<Status<Self>> =
        status!(keeps: &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]]);
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = summary::COLUMNS;

    fn set_defaults(&mut self) {
        defaults::pod(self);
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        match (old, context.subresource) {
            (None, _) => {
                self.status = status::initial(&self.spec, context.now);
                placement::resolve_label_keys(&mut self.spec, &self.metadata.labels);
                annotations::adopt_app_armor(self);
            }
            (Some(old), "status") => {
                status::carry_over(&mut self.status, &old.status);
                return gated::drop_from_status(&mut self.status);
            }
            (Some(old), "ephemeralcontainers") => {
                let ephemeral_containers = mem::take(&mut self.spec.ephemeral_containers);
                self.spec = PodSpec { ephemeral_containers, ..old.spec.clone() };
                restore_metadata(&mut self.metadata, &old.metadata, SPEC_AND_METADATA);
            }
            (Some(old), "resize") => {
                self.spec = changes::resized(mem::take(&mut self.spec), &old.spec);
                restore_metadata(&mut self.metadata, &old.metadata, SPEC_AND_METADATA);
            }
            _ => {}
        }
        gated::drop_from_spec(&mut self.spec, old.map(|old| &old.spec), context.gates);
    }

    fn validate(&self, at: At<'_>) {
        annotations::validate(at.field("metadata.annotations"), &self.metadata.annotations, &self.spec);
        spec::validate(at.field("spec"), &self.spec, &self.metadata.name);
        spec::pod_only(at.field("spec"), &self.spec);
    }

    fn validate_status(&self, at: At<'_>) {
        annotations::validate(at.field("metadata.annotations"), &self.metadata.annotations, &self.spec);
        status::validate(at.field("status"), self);
    }

    fn validate_create(&self, at: At<'_>) {
        let at = at.field("spec");
        if !self.spec.ephemeral_containers.is_empty() {
            at.forbidden("ephemeralContainers", "can only be added to a pod that exists, as kubectl debug does");
        }
        if !self.spec.node_name.is_empty() && !self.spec.scheduling_gates.is_empty() {
            at.forbidden("nodeName", "cannot be set while the pod has scheduling gates");
        }
        annotations::validate_agreement(at, &self.metadata.annotations, &self.spec);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, context: &Context<'_>) {
        let own = &self.metadata.annotations;
        annotations::validate_change(at.field("metadata.annotations"), own, &old.metadata.annotations);
        match context.subresource {
            "status" => status::validate_change(at.field("status"), self, old),
            "ephemeralcontainers" => changes::ephemeral_containers(at.field("spec"), self, old),
            "resize" => changes::resize(at.field("spec"), self, old),
            _ => changes::update(at.field("spec"), &self.spec, &old.spec),
        }
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        if old.is_none() {
            warnings::pod("", &self.metadata.annotations, &self.spec, warnings);
        }
    }

    fn grace_period(&self, requested: Option<i64>) -> Option<i64> {
        let seconds = requested.or(self.spec.termination_grace_period_seconds).unwrap_or(0);
        let nothing_runs = self.spec.node_name.is_empty() || self.is_finished();
        Some(match seconds {
            _ if nothing_runs => 0,
            ..0 => 1,
            _ => seconds,
        })
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        Some(match field {
            "spec.nodeName" | "spec.host" => self.spec.node_name.clone(),
            "spec.restartPolicy" => self.spec.restart_policy.clone(),
            "spec.schedulerName" => self.spec.scheduler_name.clone(),
            "spec.serviceAccountName" => self.spec.service_account_name.clone(),
            "spec.hostNetwork" => format_str!("{}", self.spec.host_network),
            "status.phase" => self.status.phase.clone(),
            "status.podIP" => self.status.pod_ip.clone(),
            "status.podIPs" => Str::default(),
            "status.nominatedNodeName" => self.status.nominated_node_name.clone(),
            _ => return None,
        })
    }
}

impl Strategy for PodTemplate {
    const POLICY: Policy = RETURNS_DELETED;
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.template == old.template);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Containers", "The names of the containers.", |own| container_names(&own.template)),
        text("Images", "The images of the containers.", |own| images(&own.template)),
        text("Pod Labels", "The labels that pods get.", |own| table::labels(&own.template.metadata.labels)),
    ];

    fn set_defaults(&mut self) {
        defaults::spec(&mut self.template.spec);
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        gated::drop_from_spec(&mut self.template.spec, old.map(|old| &old.template.spec), context.gates);
    }

    fn validate(&self, at: At<'_>) {
        spec::template(at.field("template"), &self.template);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        warnings::template("template.", &self.template, old.map(|old| &old.template), warnings);
    }
}

pub fn container_names(template: &PodTemplateSpec) -> String {
    commas(template.spec.containers.iter().map(|container| &container.name))
}

pub fn images(template: &PodTemplateSpec) -> String {
    commas(template.spec.containers.iter().map(|container| &container.image))
}

fn is_pod_level_resource(name: &str) -> bool {
    name == "cpu" || name == "memory" || resources::is_huge_pages(name)
}

/// What the containers ask for together, leaving aside the pod's own resources and its overhead.
fn container_totals(spec: &PodSpec) -> ResourceRequirements {
    let bare = PodSpec {
        containers: spec.containers.clone(),
        init_containers: spec.init_containers.clone(),
        ..PodSpec::default()
    };
    ResourceRequirements { requests: bare.total_requests(), limits: bare.total_limits(), claims: Vec::new() }
}

/// Visits the init, main and ephemeral containers of the spec at `at`.
fn each_container(at: At<'_>, spec: &PodSpec, mut visit: impl FnMut(At<'_>, &Container)) {
    let plain = at.each("initContainers", &spec.init_containers).chain(at.each("containers", &spec.containers));
    plain.for_each(|(at, container)| visit(at, container));
    at.each("ephemeralContainers", &spec.ephemeral_containers).for_each(|(at, own)| visit(at, &as_container(own)));
}

/// The two container types have the same fields, so one set of rules serves both.
macro_rules! convert_container {
    ($from:expr => $to:ident) => {
        convert_container!($from => $to: name image command args working_dir ports env_from env resources resize_policy
            restart_policy restart_policy_rules volume_mounts volume_devices liveness_probe readiness_probe
            startup_probe lifecycle termination_message_path termination_message_policy image_pull_policy
            security_context stdin stdin_once tty)
    };
    ($from:expr => $to:ident: $($field:ident)*) => {
        $to { $($field: $from.$field),* }
    };
}

fn as_container(ephemeral: &EphemeralContainer) -> Container {
    let common = ephemeral.ephemeral_container_common.clone();
    convert_container!(common => Container)
}

fn as_ephemeral(container: Container) -> EphemeralContainerCommon {
    convert_container!(container => EphemeralContainerCommon)
}
