//! Fetches images from OCI registries.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::Client;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use oci_client::token_cache::{RegistryOperation, RegistryTokenType};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::format::{Descriptor, ImageConfig, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Manifest, for_this_platform};
use super::reference::{Reference, Version};
use super::registries::{Registries, Route};
use super::room::Room;
use super::store::Staging;
use super::{Digest, ImageStore};
use crate::error::Context;
use crate::{Credentials, Error, Image, Result, blocking};

const MANIFEST_TYPES: &[&str] = &[
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const PARALLEL_LAYERS: usize = 3;

#[derive(Default)]
pub struct Puller {
    pub registries: Mutex<Arc<Registries>>,
    /// Pulls of one name take turns, so that only the first downloads the layers.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Puller {
    pub async fn pull(&self, store: &ImageStore, image: &str, credentials: Option<Credentials>) -> Result<Image> {
        let reference = Reference::parse(image)?;
        let _turn = self.turn(reference.to_string()).lock_owned().await;
        let (routes, mut pulled) = (self.registries.lock().routes(&reference, credentials)?, Err(String::new()));
        for route in routes {
            let Err(earlier) = pulled else { break };
            let mirror = (route.reference != reference).then(|| format!("at {}, ", route.reference.registry));
            let fetched = fetch(store.clone(), reference.clone(), route).await;
            let failures = |error| format!("{earlier}; {}{error}", mirror.unwrap_or_default());
            pulled = fetched.map_err(|error| failures(error).trim_start_matches("; ").to_owned());
        }
        let store = store.clone();
        blocking(move || store.collect_garbage()).await?;
        pulled.context_with(|| format!("pull {reference}"))
    }

    fn turn(&self, name: String) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(name, Arc::downgrade(&turn));
        turn
    }
}

async fn fetch(store: ImageStore, name: Reference, route: Route) -> Result<Image> {
    let (source, staging) = blocking(move || Ok((Source::new(route)?, store.stage()?))).await?;
    let staging = Arc::new(staging);

    let (digest, config, blobs) = source.resolve().await?;
    if config.size > MAX_DOCUMENT_BYTES {
        return Err(Error::Invalid("the image's configuration is larger than 8 MiB".into()));
    }
    let mut bytes = Vec::new();
    source.download(&config, &mut bytes).await?;
    let config = ImageConfig::parse(&bytes, blobs.len())?;

    let mut seen = HashSet::new();
    let mut missing: Vec<_> = config.layers.iter().cloned().zip(blobs).collect();
    missing.retain(|(layer, _)| !staging.has_layer(layer) && seen.insert(layer.clone()));
    stream::iter(missing)
        .map(Ok)
        .try_for_each_concurrent(PARALLEL_LAYERS, |(layer, blob)| source.add_layer(staging.clone(), layer, blob))
        .await?;

    let names = [name.clone(), name.with_digest(digest)];
    blocking(move || staging.commit(config, &names)).await
}

/// One repository and a client for it. The client lasts for one pull, so that no login outlives
/// its pull and an idle node holds no TLS state.
struct Source {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
}

impl Source {
    fn new(route: Route) -> Result<Self> {
        // Fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring is the one provider of this project")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut config = ClientConfig {
            connect_timeout: Some(Duration::from_secs(30)),
            read_timeout: Some(Duration::from_secs(120)),
            user_agent: concat!("keelson/", env!("CARGO_PKG_VERSION")),
            protocol: if route.is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            accept_invalid_certificates: route.skips_verification,
            extra_root_certificates: route.authorities()?,
            ..Default::default()
        };
        let Route { reference, credentials, .. } = route;
        if reference.is_loopback() {
            // Naming a proxy, and exempting the registry from it, is how this client is told to
            // ignore the proxy in the environment.
            config.http_proxy = Some(format!("http://{}", reference.registry));
            config.no_proxy = Some(format!("*,{}", reference.host()));
        }
        let auth = match credentials {
            None => RegistryAuth::Anonymous,
            Some(Credentials::Password { username, password }) => RegistryAuth::Basic(username, password),
            Some(Credentials::Bearer(token)) => RegistryAuth::Bearer(token),
        };
        Ok(Self { client: Client::try_from(config).context("set up HTTPS")?, reference, auth })
    }

    fn remote(&self, version: &Version) -> oci_client::Reference {
        let (registry, repository) = (self.reference.registry.clone(), self.reference.repository.clone());
        match version {
            Version::Tag(tag) => oci_client::Reference::with_tag(registry, repository, tag.clone()),
            Version::Digest(digest) => oci_client::Reference::with_digest(registry, repository, digest.to_string()),
        }
    }

    async fn manifest(&self, remote: &oci_client::Reference) -> Result<impl std::ops::Deref<Target = [u8]> + use<>> {
        let mut fetched = self.client.pull_manifest_raw(remote, &self.auth, MANIFEST_TYPES).await;
        if let Err(OciDistributionError::UnauthorizedError { .. }) = fetched {
            // The client keeps a token server's refusal to itself, and logs in only where `/v2/` asks for that.
            let token = self.client.auth(remote, &self.auth, RegistryOperation::Pull).await.context("log in")?;
            if let (None, RegistryAuth::Basic(user, password)) = (token, &self.auth) {
                let login = RegistryTokenType::Basic(user.clone(), password.clone());
                self.client.tokens.insert(remote, RegistryOperation::Pull, login).await;
                fetched = self.client.pull_manifest_raw(remote, &self.auth, MANIFEST_TYPES).await;
            }
        }
        fetched.map(|(bytes, _)| bytes).context("get the manifest")
    }

    /// The digest that the name stands for, and this platform's configuration and layers.
    async fn resolve(&self) -> Result<(Digest, Descriptor, Vec<Descriptor>)> {
        let mut version = self.reference.version.clone();
        let mut first = None;
        for _ in 0..=MAX_INDEX_DEPTH {
            let bytes = self.manifest(&self.remote(&version)).await?;
            let digest = Digest::of(&bytes);
            if let Version::Digest(expected) = &version {
                expected.verify(&digest).context("trust the manifest")?;
            }
            let named = first.get_or_insert(digest);
            match serde_json::from_slice(&bytes).context("read the manifest")? {
                Manifest::Index { manifests } => {
                    version = Version::Digest(for_this_platform(&manifests)?.digest.clone())
                }
                Manifest::Image { config, layers } => return Ok((named.clone(), config, layers)),
            }
        }
        Err(Error::Invalid(format!("the image's indexes are nested more than {MAX_INDEX_DEPTH} deep")))
    }

    /// The client's stream ends in an error if the content does not match the digest.
    async fn download(&self, blob: &Descriptor, out: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let doing = || format!("download {}", blob.digest);
        let (remote, digest) = (self.remote(&self.reference.version), blob.digest.to_string());
        let mut chunks = self.client.pull_blob_stream(&remote, digest.as_str()).await.context_with(doing)?.stream;
        let mut left = blob.size;
        while let Some(chunk) = chunks.try_next().await.context_with(doing)? {
            left = left
                .checked_sub(chunk.len() as u64)
                .ok_or("it is larger than its manifest says")
                .context_with(doing)?;
            out.write_all(&chunk).await.context_with(doing)?;
        }
        out.flush().await.context_with(doing)
    }

    async fn add_layer(&self, staging: Arc<Staging>, layer: Digest, blob: Descriptor) -> Result<()> {
        Room::at(staging.path()).and_then(|mut room| room.take_file(blob.size)).context("store a layer")?;
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(staging.path()).context("store a layer")?);
        self.download(&blob, &mut file).await?;
        let mut file = file.into_std().await;
        blocking(move || {
            std::io::Seek::rewind(&mut file).context("read a layer back")?;
            staging.add_layer(&layer, file)
        })
        .await
    }
}
