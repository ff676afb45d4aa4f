//! Lists, and the selectors that they share with watches.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use keelson_api::meta::v1::ListMeta;
use keelson_api::{ApiError, ApiResult, FieldSelector, ObjectKey, Selector, Shared, Str, format_str};
use keelson_store::{Revision, Scan, StoreError};
use serde::{Deserialize, Serialize};

use super::{Call, Pipeline, invalid_options, store_failure};
use crate::catalog::Endpoint;

#[derive(Clone, Default)]
pub(crate) struct ListQuery {
    pub labels: Selector,
    pub fields: FieldSelector,
    /// Zero means any.
    pub version: Option<Revision>,
    pub version_match: Str,
    /// Zero means none.
    pub limit: usize,
    pub continue_token: String,
    pub send_initial_events: Option<bool>,
}

pub(crate) struct Listed {
    pub items: Vec<Shared>,
    pub metadata: ListMeta,
}

pub(super) struct Filter {
    pub endpoint: Arc<Endpoint>,
    namespace: Str,
    labels: Selector,
    fields: FieldSelector,
}

impl Filter {
    pub(super) fn new(call: &Call, query: &ListQuery) -> ApiResult<Self> {
        let (endpoint, mut fields) = (call.endpoint.clone(), query.fields.clone());
        let is_known = |field: &&str| {
            matches!(*field, "metadata.name" | "metadata.namespace")
                || endpoint.rules.field(&*endpoint.new_object(), field).is_some()
        };
        if let Some(field) = fields.fields().find(|field| !is_known(field)) {
            return Err(ApiError::bad_request(format_args!("field label not supported: {field}")));
        }
        if !call.key.name.is_empty() {
            fields.require("metadata.name", &call.key.name);
        }
        Ok(Self { endpoint, namespace: call.key.namespace.clone(), labels: query.labels.clone(), fields })
    }

    /// Whether only the object that a conversion webhook makes of it can be judged.
    pub(super) fn needs_webhook(&self, stored: &Shared) -> bool {
        self.endpoint.custom().is_some_and(|version| version.definition.webhook().is_some())
            && stored.type_meta().api_version != self.endpoint.type_meta.api_version
            && self.fields.fields().any(|field| !field.starts_with("metadata."))
    }

    pub(super) fn may_select(&self, stored: &Shared) -> bool {
        (self.namespace.is_empty() || self.namespace == stored.meta().namespace)
            && self.labels.matches(&stored.meta().labels)
            && (self.needs_webhook(stored) || self.selects_fields(stored))
    }

    pub(super) fn selects_fields(&self, stored: &Shared) -> bool {
        let meta = stored.meta();
        let value_of = |field: &str| match field {
            "metadata.name" => meta.name.clone(),
            "metadata.namespace" => meta.namespace.clone(),
            _ => self.endpoint.rules.field(&*self.endpoint.served(stored), field).unwrap_or_default(),
        };
        self.fields.matches(&value_of)
    }
}

/// Where the next page starts. With no revision it reads the latest, which is how a client goes on after expiry.
#[derive(Serialize, Deserialize)]
struct Continuation {
    at: Option<Revision>,
    namespace: Str,
    name: Str,
}

impl Continuation {
    fn encode(at: Option<Revision>, last: ObjectKey) -> Str {
        let json = serde_json::to_vec(&Self { at, namespace: last.namespace, name: last.name });
        BASE64.encode(json.unwrap_or_default()).into()
    }

    fn decode(token: &str) -> ApiResult<(Option<Revision>, ObjectKey)> {
        let parsed = BASE64.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Self { at, namespace, name } = parsed.ok_or_else(|| ApiError::bad_request("invalid continue token"))?;
        Ok((at, ObjectKey { namespace, name }))
    }
}

impl ListQuery {
    pub(super) fn forbid(field: &str, why: &str) -> ApiResult<()> {
        Err(invalid_options("ListOptions", field, "FieldValueForbidden", &format!("Forbidden: {why}")))
    }

    fn check(&self) -> ApiResult<()> {
        const MATCH: &str = "resourceVersionMatch";
        match (self.version_match.as_str(), self.version) {
            _ if self.send_initial_events.is_some() => Self::forbid("sendInitialEvents", "only a watch takes it"),
            ("", Some(1..)) if !self.continue_token.is_empty() => {
                Err(ApiError::bad_request("specifying resource version is not allowed when using continue"))
            }
            ("", _) => Ok(()),
            (_, None) => Self::forbid(MATCH, "it needs a resourceVersion"),
            _ if !self.continue_token.is_empty() => Self::forbid(MATCH, "it cannot go with continue"),
            ("Exact", Some(0)) => Self::forbid(MATCH, "Exact cannot go with resourceVersion 0"),
            ("Exact" | "NotOlderThan", _) => Ok(()),
            _ => {
                let message = "Unsupported value: use Exact or NotOlderThan";
                Err(invalid_options("ListOptions", MATCH, "FieldValueNotSupported", message))
            }
        }
    }
}

impl Pipeline {
    /// Turns the stored objects that may be selected into the served ones that are.
    pub(super) async fn serve_selected(&self, filter: &Filter, objects: &mut Vec<Shared>) -> ApiResult<()> {
        self.serve_all(&filter.endpoint, objects).await?;
        if filter.endpoint.custom().is_some_and(|version| version.definition.webhook().is_some()) {
            objects.retain(|object| filter.selects_fields(object));
        }
        Ok(())
    }

    pub(crate) async fn list(&self, call: &Call, query: &ListQuery) -> ApiResult<Listed> {
        query.check()?;
        let (store, filter) = (&self.parts.store, Filter::new(call, query)?);
        store.barrier().await.map_err(store_failure)?;
        store.require_reached(query.version.unwrap_or(0)).map_err(store_failure)?;
        let (at, after) = if query.continue_token.is_empty() {
            let exact = query.version_match == "Exact" || (query.version_match.is_empty() && query.limit > 0);
            (query.version.filter(|&version| exact && version > 0), None)
        } else {
            Continuation::decode(&query.continue_token).map(|(at, after)| (at, Some(after)))?
        };

        let selects = |stored: &Shared| filter.may_select(stored);
        let scan = Scan {
            namespace: &call.key.namespace,
            after: after.as_ref(),
            at,
            limit: if query.limit == 0 { usize::MAX } else { query.limit },
            filter: if filter.labels.is_empty() && filter.fields.is_empty() { None } else { Some(&selects) },
        };
        let mut page = match (store.scan(&call.endpoint.collection, scan).await, after.clone()) {
            (Err(StoreError::Compacted { .. }), Some(after)) => return Err(expired_continuation(after)),
            (page, _) => page.map_err(store_failure)?,
        };
        let last = page.items.last().filter(|_| page.more).map(|last| last.meta().key());
        self.serve_selected(&filter, &mut page.items).await?;
        let metadata = ListMeta {
            resource_version: format_str!("{}", page.revision),
            continue_: last.map(|last| Continuation::encode(Some(page.revision), last)).unwrap_or_default(),
            remaining_item_count: page.remaining.map(|count| count as i64),
            ..ListMeta::default()
        };
        Ok(Listed { items: page.items, metadata })
    }
}

fn expired_continuation(after: ObjectKey) -> ApiError {
    let mut error = ApiError::expired(
        "the snapshot that this list was reading is too old; start again, or go on with the token in this answer, \
         which reads the latest objects and so may not agree with the earlier pages",
    );
    error.0.metadata.continue_ = Continuation::encode(None, after);
    error
}
