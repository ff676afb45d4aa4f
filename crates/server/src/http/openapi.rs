//! Serves the OpenAPI documents. Each is made on first use, and kept compressed.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use http::{HeaderValue, header, request::Parts};
use keelson_api::{ApiError, ApiResult};
use keelson_openapi::{Api, CustomKind};
use serde_json::{Map, json};
use tokio::sync::Mutex;

use super::media::{accepts_gzip, header_text};
use super::query::Query;
use super::response::{self, Response};
use crate::catalog::{Endpoint, versions};
use crate::pipeline::Pipeline;

const JSON: &str = "application/json";
const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

type Describe = fn(&[Api<'_>]) -> Vec<u8>;

#[derive(Clone)]
struct Document {
    gzipped: Bytes,
    hash: String,
    /// The states of the definitions that it describes.
    sources: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Documents(Mutex<HashMap<String, Document>>);

impl Documents {
    pub(super) async fn respond(
        &self,
        pipeline: &Pipeline,
        head: &Parts,
        path: &[&str],
        query: &Query<'_>,
    ) -> ApiResult<Response> {
        let all = &pipeline.catalog.endpoints();
        let current = sources(all);
        self.0.lock().await.retain(|_, document| document.sources.iter().all(|source| current.contains(source)));
        let (media_type, document) = match *path {
            ["v2"] if header_text(&head.headers, header::ACCEPT).contains("protobuf") => {
                (V2_PROTOBUF, self.get("v2.pb", keelson_openapi::v2_protobuf, all).await?)
            }
            ["v2"] => (JSON, self.get("v2", keelson_openapi::v2_json, all).await?),
            ["v3"] => return self.v3_index(pipeline).await,
            ["v3", ref rest @ ..] => {
                let prefix = format!("/{}", rest.join("/"));
                let version = versions(all).find(|version| version[0].resource.path_prefix() == prefix);
                (
                    JSON,
                    self.get(&prefix, keelson_openapi::v3_document, version.ok_or_else(ApiError::no_such_path)?)
                        .await?,
                )
            }
            _ => return Err(ApiError::no_such_path()),
        };

        let tag = format!("\"{}\"", document.hash);
        let mut response = if header_text(&head.headers, header::IF_NONE_MATCH) == tag {
            response::whole(304, media_type, "")
        } else if accepts_gzip(&head.headers) {
            let mut response = response::whole(200, media_type, document.gzipped);
            response::mark_gzipped(&mut response);
            response
        } else {
            let mut plain = Vec::new();
            GzDecoder::new(&*document.gzipped).read_to_end(&mut plain).map_err(ApiError::internal)?;
            response::whole(200, media_type, plain)
        };
        response.headers_mut().insert(header::ETAG, tag.parse().map_err(ApiError::internal)?);
        response.headers_mut().append(header::VARY, HeaderValue::from_static("Accept"));
        if query.text("hash") == document.hash {
            let for_ever = HeaderValue::from_static("public, immutable, max-age=31536000");
            response.headers_mut().insert(header::CACHE_CONTROL, for_ever);
        }
        Ok(response)
    }

    /// A link carries its document's hash once that is known, so that the index itself makes no document.
    async fn v3_index(&self, pipeline: &Pipeline) -> ApiResult<Response> {
        let (made, mut paths) = (self.0.lock().await, Map::new());
        let (own, remote) = (pipeline.catalog.endpoints(), pipeline.remote_apis());
        let remote = remote.iter().map(|service| format!("/apis/{}/{}", service.spec.group, service.spec.version));
        let own = versions(&own).map(|version| (version[0].resource.path_prefix(), Some(sources(version))));
        for (prefix, sources) in own.chain(remote.map(|prefix| (prefix, None))) {
            let current = made.get(&prefix).filter(|document| Some(&document.sources) == sources.as_ref());
            let hash = current.map(|document| format!("?hash={}", document.hash)).unwrap_or_default();
            paths.insert(prefix[1..].to_owned(), json!({"serverRelativeURL": format!("/openapi/v3{prefix}{hash}")}));
        }
        Ok(response::whole(200, JSON, json!({"paths": paths}).to_string()))
    }

    async fn get(&self, name: &str, describe: Describe, endpoints: &[Arc<Endpoint>]) -> ApiResult<Document> {
        let mut made = self.0.lock().await;
        let (endpoints, sources) = (endpoints.to_vec(), sources(endpoints));
        if let Some(document) = made.get(name).filter(|document| document.sources == sources) {
            return Ok(document.clone());
        }
        let make = move || pack(&describe(&endpoints.iter().map(api).collect::<Vec<_>>()), sources);
        let document = tokio::task::spawn_blocking(make).await;
        let document = document.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
        made.insert(name.to_owned(), document.clone());
        Ok(document)
    }
}

fn sources(endpoints: &[Arc<Endpoint>]) -> Vec<u64> {
    endpoints.iter().filter_map(|endpoint| Some(endpoint.custom()?.definition.id)).collect()
}

fn api(endpoint: &Arc<Endpoint>) -> Api<'_> {
    let Endpoint { resource, facts, .. } = &**endpoint;
    let custom = endpoint.custom().map(|version| CustomKind { list_kind: &facts.list_kind, version: version.spec() });
    Api { resource, verbs: facts.verbs, subresources: facts.subresources, custom }
}

fn pack(plain: &[u8], sources: Vec<u64>) -> io::Result<Document> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(plain)?;
    let hash =
        ring::digest::digest(&ring::digest::SHA256, plain).as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    Ok(Document { gzipped: encoder.finish()?.into_boxed_slice().into(), hash, sources })
}
