//! Requests for resources: each verb's options and body go in, and its answer comes out.

use std::sync::Arc;

use http::{header, request::Parts};
use hyper::body::Incoming;
use keelson_api::gates::Switch;
use keelson_api::meta::v1::{DeleteOptions, ListMeta, StatusDetails};
use keelson_api::{ApiResult, Shared};

use super::body::Payload;
use super::media::{Encoding, Form, Media, accepts_gzip, header_text};
use super::query::{Query, is_dry_run};
use super::response::{self, Response};
use super::tables::Tabulator;
use super::{Front, lists, watches};
use crate::audit::Trail;
use crate::pipeline::{Call, Deletion, Edit, store_failure};

/// How the caller wants objects shown.
pub(super) struct View {
    pub media: Media,
    /// Set if the form is a table.
    pub table: Option<Tabulator>,
    pub trail: Option<Arc<Trail>>,
}

impl View {
    fn object(&self, code: u16, object: &Shared) -> ApiResult<Response> {
        self.trail.iter().for_each(|trail| trail.answered_object(&**object));
        if let Some(table) = &self.table {
            let metadata = ListMeta { resource_version: object.meta().resource_version.clone(), ..ListMeta::default() };
            return response::encoded(code, self.media, std::iter::once(table.of_one(&metadata, object, true)));
        }
        if self.media.form == Form::Metadata {
            let partial = response::metadata_of(&**object);
            return response::message(code, self.media, &partial.type_meta, &partial);
        }
        response::message(code, self.media, object.type_meta(), &**object)
    }

    fn success(&self, code: u16, stated_code: i32, details: Option<StatusDetails>) -> ApiResult<Response> {
        let status = response::success(stated_code, details);
        response::message(code, self.media, &status.type_meta, &status)
    }
}

impl Front {
    pub(super) async fn serve_resource(
        &self,
        mut call: Call,
        verb: &str,
        head: &Parts,
        query: &Query<'_>,
        body: Incoming,
    ) -> ApiResult<Response> {
        let outcome = match (call.subresource.as_str(), verb) {
            ("log", _) => self.serve_logs(&call, head, query).await,
            ("exec" | "attach" | "portforward", _) => self.serve_stream(&call, head, query).await,
            ("proxy", _) => self.serve_proxy(&mut call, head, body).await,
            (_, "get" | "list" | "watch") => self.read(&call, verb, self.view(&call, head, query)?, query).await,
            _ => self.write(&mut call, verb, head, query, Payload::read(&head.headers, body).await?).await,
        };
        let mut response = outcome.unwrap_or_else(|error| response::refusal(&error));
        call.take_warnings().iter().for_each(|warning| response::add_warning(&mut response, warning));
        Ok(response)
    }

    fn view(&self, call: &Call, head: &Parts, query: &Query<'_>) -> ApiResult<View> {
        let has_columns =
            call.new_body().info().name == call.endpoint.facts.info.name && call.endpoint.facts.verbs.contains(&"get");
        let offered: &[Form] = if has_columns { &[Form::Metadata, Form::Table] } else { &[Form::Metadata] };
        let is_possible =
            |media: Media| !call.is_only_json() || media.encoding != Encoding::Protobuf || media.form == Form::Metadata;
        let mut media = Media::negotiate_among(header_text(&head.headers, header::ACCEPT), offered, is_possible)?;
        media.gzip =
            accepts_gzip(&head.headers) && self.server.pipeline.parts.gates.is_on(Switch::ApiResponseCompression);
        media.pretty = query.flag("pretty") == Some(true);
        let table =
            (media.form == Form::Table).then(|| Tabulator::new(call.endpoint.clone(), query.text("includeObject")));
        Ok(View { media, table: table.transpose()?, trail: call.trail.clone() })
    }

    async fn read(&self, call: &Call, verb: &str, view: View, query: &Query<'_>) -> ApiResult<Response> {
        let (pipeline, options) = (&self.server.pipeline, query.list()?);
        match verb {
            "list" => lists::respond(&call.endpoint, view, pipeline.list(call, &options).await?),
            "watch" => {
                let watcher = pipeline.watch(call, &options).await?;
                watches::respond(call, view, query, &options, watcher, self.pacer.clone())
            }
            _ => {
                let found = pipeline.get(call).await;
                pipeline.parts.store.require_reached(options.version.unwrap_or(0)).map_err(store_failure)?;
                view.object(200, &found?)
            }
        }
    }

    async fn write(
        &self,
        call: &mut Call,
        verb: &str,
        head: &Parts,
        query: &Query<'_>,
        payload: Payload<'_>,
    ) -> ApiResult<Response> {
        let (pipeline, view) = (&self.server.pipeline, self.view(call, head, query)?);
        let options_kind = match verb {
            "create" => "CreateOptions",
            "update" => "UpdateOptions",
            "patch" => "PatchOptions",
            _ => "DeleteOptions",
        };
        call.options = query.write(options_kind, header_text(&head.headers, header::USER_AGENT))?;
        let edit = match verb {
            "create" => {
                let created = pipeline.create(call, payload.object(call)?).await?;
                let is_action = matches!(created.type_meta().kind.as_str(), "Binding" | "Eviction");
                return if is_action { view.success(201, 201, None) } else { view.object(201, &created) };
            }
            "update" => Edit::Replace(payload.object(call)?),
            "patch" => payload.patch(call, query)?,
            _ => {
                let options = if payload.is_empty() { query.delete()? } else { payload.delete_options()? };
                call.options.dry_run |= is_dry_run(options_kind, options.dry_run.iter().map(AsRef::as_ref))?;
                return self.delete(call, view, query, &options).await;
            }
        };
        let updated = pipeline.update(call, &edit).await?;
        view.object(if updated.created { 201 } else { 200 }, &updated.object)
    }

    async fn delete(&self, call: &Call, view: View, query: &Query<'_>, options: &DeleteOptions) -> ApiResult<Response> {
        let (pipeline, endpoint) = (&self.server.pipeline, &call.endpoint);
        if call.key.name.is_empty() {
            return lists::respond(endpoint, view, pipeline.delete_collection(call, &query.list()?, options).await?);
        }
        let Deletion { object, gone } = pipeline.delete(call, options).await?;
        if gone && !endpoint.rules.policy().returns_deleted {
            let (group, kind) = (endpoint.resource.group.clone(), endpoint.resource.plural.clone());
            let (name, uid) = (object.meta().name.clone(), object.meta().uid.clone());
            return view.success(200, 0, Some(StatusDetails { name, group, kind, uid, ..StatusDetails::default() }));
        }
        view.object(if !gone && options.orphan_dependents == Some(false) { 202 } else { 200 }, &object)
    }
}
