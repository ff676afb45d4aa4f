//! Fetches images from OCI registries.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::digest::Hasher;
use super::format::{Descriptor, ImageConfig, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Manifest, for_this_platform};
use super::reference::{Reference, Version};
use super::registries::{Registries, Route};
use super::repository::Repository;
use super::room::Room;
use super::store::Staging;
use super::{Digest, ImageStore};
use crate::error::Context;
use crate::{Credentials, Error, Image, Result, blocking};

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
    let (source, staging) = blocking(move || Ok((Repository::new(route)?, store.stage()?))).await?;
    let staging = Arc::new(staging);

    let (digest, config, blobs) = resolve(&source, name.version.clone()).await?;
    if config.size > MAX_DOCUMENT_BYTES {
        return Err(Error::Invalid("the image's configuration is larger than 8 MiB".into()));
    }
    let mut bytes = Vec::new();
    download(&source, &config, &mut bytes).await?;
    let config = ImageConfig::parse(&bytes, blobs.len())?;

    let mut seen = HashSet::new();
    let mut missing: Vec<_> = config.layers.iter().cloned().zip(blobs).collect();
    missing.retain(|(layer, _)| !staging.has_layer(layer) && seen.insert(layer.clone()));
    stream::iter(missing)
        .map(Ok)
        .try_for_each_concurrent(PARALLEL_LAYERS, |(layer, blob)| add_layer(&source, staging.clone(), layer, blob))
        .await?;

    let names = [name.clone(), name.with_digest(digest)];
    blocking(move || staging.commit(config, &names)).await
}

/// The digest that the version stands for, and this platform's configuration and layers.
async fn resolve(source: &Repository, mut version: Version) -> Result<(Digest, Descriptor, Vec<Descriptor>)> {
    let mut first = None;
    for _ in 0..=MAX_INDEX_DEPTH {
        let bytes = source.manifest(&version).await.context("get the manifest")?;
        let digest = Digest::of(&bytes);
        if let Version::Digest(expected) = &version {
            expected.verify(&digest).context("trust the manifest")?;
        }
        let named = first.get_or_insert(digest);
        match serde_json::from_slice(&bytes).context("read the manifest")? {
            Manifest::Index(index) => version = Version::Digest(for_this_platform(&index.images())?.digest.clone()),
            Manifest::Image { config, layers } => return Ok((named.clone(), config, layers)),
        }
    }
    Err(Error::Invalid(format!("the image's indexes are nested more than {MAX_INDEX_DEPTH} deep")))
}

async fn download(source: &Repository, blob: &Descriptor, out: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    let doing = || format!("download {}", blob.digest);
    let mut answer = source.blob(&blob.digest).await.context_with(doing)?;
    let (mut left, mut hasher) = (blob.size, Hasher::new());
    while let Some(chunk) = answer.chunk().await.context_with(doing)? {
        left = left.checked_sub(chunk.len() as u64).ok_or("it is larger than its manifest says").context_with(doing)?;
        hasher.update(&chunk);
        out.write_all(&chunk).await.context_with(doing)?;
    }
    blob.digest.verify(&hasher.finish()).context_with(doing)?;
    out.flush().await.context_with(doing)
}

async fn add_layer(source: &Repository, staging: Arc<Staging>, layer: Digest, blob: Descriptor) -> Result<()> {
    Room::at(staging.path()).and_then(|mut room| room.take_file(blob.size)).context("store a layer")?;
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(staging.path()).context("store a layer")?);
    download(source, &blob, &mut file).await?;
    let mut file = file.into_std().await;
    blocking(move || {
        std::io::Seek::rewind(&mut file).context("read a layer back")?;
        staging.add_layer(&layer, file)
    })
    .await
}
