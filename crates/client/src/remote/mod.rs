//! The API over HTTPS.
//!
//! A resource that has no built-in type is read as [`PartialObjectMetadata`], and changed by patches.

mod carrier;
mod connection;
mod discovery;
mod kubeconfig;
mod request;
mod settings;
mod watch;
mod wire;

use std::{net::SocketAddr, path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use keelson_api::meta::v1::{DeleteOptions, PartialObjectMetadata};
use keelson_api::{ApiError, ApiResult, Kind, Object, Resource, Shared, json, protobuf};
use serde_json::Value;

use self::carrier::Reply;
pub use self::carrier::{Body, Carrier, Failure};
use self::connection::Server;
pub use self::kubeconfig::KubeconfigError;
pub use self::request::Call;
use self::request::JSON;
pub use self::settings::{ServerUrl, Settings, Token};
use self::watch::Stream;
use crate::{Client, Discovered, Listing, Patch, Selection, Target, Transport, Watch};

const PAGE_SIZE: &str = "500";

/// One user's way to one cluster. Its clients share connections, which the first call opens.
#[derive(Clone)]
pub struct Connector(Arc<Server>);

impl Connector {
    pub fn load(kubeconfig: &Path) -> Result<Self, KubeconfigError> {
        Self::load_merged(&[kubeconfig])
    }

    pub fn load_merged(kubeconfigs: &[&Path]) -> Result<Self, KubeconfigError> {
        kubeconfig::load(kubeconfigs).map(Self::new)
    }

    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Server::new(settings)))
    }

    /// A renewed certificate and its key, in PEM.
    pub fn set_identity(&self, identity: &str) -> Result<(), String> {
        self.0.set_identity(identity.as_bytes())
    }

    /// Other servers of the same cluster, for when the one in use fails.
    pub fn set_fallbacks(&self, servers: &[SocketAddr]) {
        self.0.set_fallbacks(servers);
    }

    pub fn url(&self) -> &str {
        &self.0.settings.url.text
    }

    pub fn authority_pem(&self) -> &str {
        &self.0.settings.authority_pem
    }

    /// Where commands work unless they are told otherwise.
    pub fn namespace(&self) -> &str {
        self.0.settings.namespace.as_deref().unwrap_or("default")
    }

    /// The body of the answer, for what has no type here.
    pub async fn fetch(&self, call: &Call) -> ApiResult<Bytes> {
        Ok((&*self.0 as &dyn Carrier).call(call).await?.body)
    }

    /// The resource that kubectl would take this word for, such as `deploy`, `Pod` or `hats.example.com`.
    pub async fn resource_called(&self, word: &str) -> ApiResult<Option<Resource>> {
        discovery::resource_called(&*self.0, word).await
    }

    /// Its writes are made under this field manager.
    pub fn client(&self, manager: &str) -> Client {
        Client::new(Arc::new(Remote::new(self.0.clone(), manager)))
    }
}

pub struct Remote {
    server: Arc<dyn Carrier>,
    manager: String,
}

impl Remote {
    pub fn new(server: Arc<dyn Carrier>, manager: &str) -> Self {
        Self { server, manager: manager.into() }
    }

    async fn write(&self, call: Call, target: Target<'_>, mut object: Box<dyn Object>) -> ApiResult<Shared> {
        if object.downcast_ref::<PartialObjectMetadata>().is_some() {
            let message =
                format!("only the metadata of {} is known here; patch it, or the rest is lost", target.resource);
            return Err(ApiError::bad_request(message));
        }
        let call = call.query("fieldManager", &self.manager);
        *object.type_meta_mut() = wire::type_meta(target);
        let mut reply = Err(ApiError::new(415, "UnsupportedMediaType", "protobuf needs a built-in type"));
        if target.resource.built_in().is_some() {
            let body = protobuf::to_envelope(object.type_meta(), &*object);
            reply = self.server.call(&call.clone().body(protobuf::MEDIA_TYPE, body)).await;
        }
        if reply.as_ref().is_err_and(|error| error.code() == 415) {
            reply = self.server.call(&call.body(JSON, json::to_vec(&*object))).await;
        }
        let Reply { format, body } = reply?;
        Ok(wire::object(target, format, &body)?.unwrap_or_else(|| object.into()))
    }

    async fn fetch(&self, call: Call, target: Target<'_>) -> ApiResult<Shared> {
        let Reply { format, body } = self.server.call(&call).await?;
        wire::object(target, format, &body)?.ok_or_else(|| ApiError::internal("the server sent a status for an object"))
    }
}

#[async_trait]
impl Transport for Remote {
    async fn get(&self, target: Target<'_>) -> ApiResult<Shared> {
        self.fetch(Call::on_object(Method::GET, target)?, target).await
    }

    async fn list(&self, target: Target<'_>, selection: &Selection) -> ApiResult<Listing> {
        let call = Call::listing(target)?.selecting(selection).query("limit", PAGE_SIZE);
        let (mut items, mut next) = (Vec::new(), call.clone());
        loop {
            let Reply { format, body } = self.server.call(&next).await?;
            let page = wire::list(target, format, &body, &mut items)?;
            if page.continue_.is_empty() {
                return Ok(Listing { items, revision: page.resource_version.parse().unwrap_or(0) });
            }
            next = call.clone().query("continue", &page.continue_);
        }
    }

    async fn watch(&self, target: Target<'_>, selection: &Selection, revision: u64) -> ApiResult<Box<dyn Watch>> {
        // Watches that began together must not all end together.
        let seconds = fastrand::u64(300..600);
        let call = (Call::on(Method::GET, target)?.selecting(selection))
            .query("watch", "true")
            .query("allowWatchBookmarks", "true")
            .query("resourceVersion", &revision.to_string())
            .query("timeoutSeconds", &seconds.to_string());
        Ok(Box::new(Stream::new(target.resource.clone(), self.server.stream(&call).await?, seconds)))
    }

    async fn create(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        self.write(Call::on(Method::POST, target)?, target, object).await
    }

    async fn update(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        self.write(Call::on_object(Method::PUT, target)?, target, object).await
    }

    async fn patch(&self, target: Target<'_>, patch: Patch) -> ApiResult<Shared> {
        let call = Call::on_object(Method::PATCH, target)?.query("fieldManager", &self.manager);
        let (call, media_type, document): (_, _, Value) = match patch {
            Patch::Json(steps) => (call, "application/json-patch+json", steps),
            Patch::Merge(changes) => (call, "application/merge-patch+json", changes),
            Patch::Strategic(changes) => (call, "application/strategic-merge-patch+json", changes),
            Patch::Apply { configuration, force } => {
                (call.query("force", &force.to_string()), "application/apply-patch+yaml", configuration)
            }
        };
        self.fetch(call.body(media_type, document.to_string().into_bytes()), target).await
    }

    async fn delete(&self, target: Target<'_>, options: DeleteOptions) -> ApiResult<Option<Shared>> {
        let options = DeleteOptions { type_meta: DeleteOptions::own_type_meta(), ..options };
        let call = Call::on_object(Method::DELETE, target)?.body(JSON, json::to_vec(&options));
        let Reply { format, body } = self.server.call(&call).await?;
        wire::object(target, format, &body)
    }

    async fn discover(&self) -> ApiResult<Vec<Discovered>> {
        discovery::discover(&*self.server).await
    }

    async fn read_path(&self, segments: &[&str], query: &[(&str, &str)]) -> ApiResult<Value> {
        let call = query.iter().fold(Call::at(Method::GET, segments)?, |call, (name, value)| call.query(name, value));
        serde_json::from_slice(&self.server.call(&call).await?.body).map_err(wire::garbled)
    }
}
