//! The audit log: who asked for what, and what came of it.

mod log;
mod policy;

use std::{io, sync::Arc};

use keelson_admission::Notes;
use keelson_api::audit::v1::{Event, ObjectReference, PolicyRule};
use keelson_api::meta::v1::Status;
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, Kind, MicroTime, Object, RawJson, Shared, format_str, json};
use keelson_auth::{Access, Subject};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::log::Log;
pub use self::log::LogSettings;

pub struct AuditPolicy(Vec<PolicyRule>);

impl AuditPolicy {
    /// The error says what is wrong with the file.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        policy::parse(text).map(Self)
    }
}

pub struct Auditor {
    policy: AuditPolicy,
    log: Mutex<Log>,
}

/// The record of one request. It is complete when the last copy is dropped, which for a watch is when it ends.
pub(crate) struct Trail {
    auditor: Arc<Auditor>,
    rule: usize,
    event: Mutex<Event>,
    pub notes: Arc<Notes>,
}

impl Auditor {
    pub fn open(policy: AuditPolicy, settings: LogSettings) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { policy, log: Mutex::new(Log::open(settings)?) }))
    }

    /// Gives nothing if the policy does not want the request. `origin` says where it came from.
    pub(crate) fn begin(
        self: &Arc<Self>,
        access: Access<'_>,
        version: &str,
        origin: impl FnOnce() -> Event,
    ) -> Option<Arc<Trail>> {
        let (rule, wanted) = self.policy.0.iter().enumerate().find(|(_, rule)| policy::applies(rule, &access))?;
        if wanted.level == "None" {
            return None;
        }
        let mut event = Event {
            type_meta: Event::own_type_meta(),
            level: wanted.level.clone(),
            audit_id: format_str!("{}", uuid::Uuid::new_v4()),
            verb: access.verb.into(),
            user: access.user.clone(),
            request_received_timestamp: MicroTime::now(),
            ..origin()
        };
        if let Subject::Resource { group, resource, subresource, namespace, name, .. } = access.subject {
            let [api_group, api_version, resource, subresource, namespace, name] =
                [group, version, resource, subresource, namespace, name].map(Into::into);
            let reference = ObjectReference {
                api_group,
                api_version,
                resource,
                subresource,
                namespace,
                name,
                ..Default::default()
            };
            event.object_ref = Some(Box::new(reference));
        }
        let trail = Trail { auditor: self.clone(), rule, event: Mutex::new(event), notes: Arc::default() };
        trail.record("RequestReceived");
        Some(Arc::new(trail))
    }
}

impl Trail {
    fn rule(&self) -> &PolicyRule {
        &self.auditor.policy.0[self.rule]
    }

    pub(crate) fn amend<T>(&self, change: impl FnOnce(&mut Event) -> T) -> T {
        change(&mut self.event.lock())
    }

    pub(crate) fn decided(&self, is_allowed: bool) {
        self.notes.annotate("authorization.k8s.io/decision", if is_allowed { "allow" } else { "forbid" });
    }

    fn shown(&self, message: &dyn Struct) -> Value {
        let omitted: &[&str] = if self.rule().omit_managed_fields == Some(true) { &["managedFields"] } else { &[] };
        json::to_value_without(message, omitted)
    }

    fn set_request(&self, body: impl FnOnce() -> Value) {
        if self.rule().level != "Metadata" {
            self.event.lock().request_object = Some(RawJson::from(&body()));
        }
    }

    fn set_response(&self, body: impl FnOnce() -> Value) {
        if self.rule().level == "RequestResponse" {
            self.event.lock().response_object = Some(RawJson::from(&body()));
        }
    }

    /// The path of a create does not name the object.
    fn learn_name(&self, object: &dyn Object) {
        if let Some(reference) = self.event.lock().object_ref.as_mut().filter(|reference| reference.name.is_empty()) {
            reference.name = object.meta().name.clone();
        }
    }

    pub(crate) fn sent_object(&self, object: &dyn Object) {
        self.learn_name(object);
        self.sent_options(object);
    }

    pub(crate) fn sent_options(&self, options: &dyn Struct) {
        self.set_request(|| self.shown(options));
    }

    pub(crate) fn sent_patch(&self, patch: &Value) {
        self.set_request(|| patch.clone());
    }

    pub(crate) fn answered_object(&self, object: &dyn Object) {
        self.learn_name(object);
        self.set_response(|| self.shown(object));
    }

    pub(crate) fn answered_list(&self, items: &[Shared]) {
        self.set_response(|| json!({"kind": "List", "apiVersion": "v1", "items": items.iter().map(|item| self.shown(&**item)).collect::<Value>()}));
    }

    pub(crate) fn answered(&self, code: u16) {
        self.event.lock().response_status = Some(Box::new(Status { code: code.into(), ..Status::default() }));
    }

    pub(crate) fn refused(&self, refusal: &ApiError) {
        self.set_response(|| self.shown(&*refusal.0));
        self.event.lock().response_status =
            Some(Box::new(Status { type_meta: Default::default(), ..*refusal.0.clone() }));
    }

    pub(crate) fn record(&self, stage: &str) {
        if self.rule().omit_stages.iter().any(|omitted| omitted == stage) {
            return;
        }
        let mut line = self.amend(|event| {
            (event.stage, event.stage_timestamp) = (stage.into(), MicroTime::now());
            event.annotations.extend(self.notes.take_annotations());
            json::to_vec(event)
        });
        line.push(b'\n');
        if let Err(error) = self.auditor.log.lock().append(&line) {
            tracing::error!("cannot write the audit log: {error}");
        }
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.record(if std::thread::panicking() { "Panic" } else { "ResponseComplete" });
    }
}
