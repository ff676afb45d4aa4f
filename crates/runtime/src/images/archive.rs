//! Reads `docker save` and OCI archives.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::format::{Descriptor, ImageConfig, Index, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Manifest, for_this_platform};
use super::reference::Reference;
use super::room::Room;
use super::{Digest, ImageStore, tarball};
use crate::error::Context;
use crate::{Error, Image, Result};

/// One image of an archive, by the paths of its parts: an entry of Docker's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

pub fn import(store: &ImageStore, source: Box<dyn Read + '_>) -> Result<Vec<Image>> {
    let staging = store.stage()?;
    let archive = Archive::spool(source, staging.path()).context("read the archive")?;
    // Every image is unpacked before any is listed, so that a damaged archive adds nothing.
    let mut unpacked = Vec::new();
    for listing in archive.listings()? {
        let names = listing.repo_tags.iter().flatten().map(|name| Reference::parse(name));
        let names = names.collect::<Result<Vec<_>>>()?;
        let config = ImageConfig::parse(&archive.read(&listing.config)?, listing.layers.len())?;
        for (layer, path) in config.layers.iter().zip(&listing.layers) {
            if !staging.has_layer(layer) {
                staging.add_layer(layer, archive.open(path)?)?;
            }
        }
        unpacked.push((config, names));
    }
    if unpacked.is_empty() {
        return Err(Error::Invalid("the archive has no image for this machine's platform".into()));
    }
    unpacked.into_iter().map(|(config, names)| staging.commit(config, &names)).collect()
}

/// An archive's files, copied out under numbers: their own names never reach the file system.
struct Archive {
    files: HashMap<PathBuf, PathBuf>,
    links: HashMap<PathBuf, PathBuf>,
}

impl Archive {
    fn spool(source: impl Read, folder: &Path) -> io::Result<Self> {
        let (mut files, mut links) = (HashMap::new(), HashMap::new());
        let (mut count, mut room) = (0u64, Room::at(folder)?);
        tarball::each_entry(&mut tarball::decompress(source)?, |entry, _| {
            let path = normalize(&entry.path()?);
            let kind = entry.header().entry_type();
            if kind.is_file() {
                room.take_file(entry.size())?;
                count += 1;
                let copy = folder.join(count.to_string());
                io::copy(entry, &mut File::create_new(&copy)?)?;
                files.insert(path, copy);
            } else if let Some(target) = entry.link_name()? {
                let target = if kind.is_symlink() { path.join("..").join(target) } else { target.into_owned() };
                links.insert(path, normalize(&target));
            }
            Ok(())
        })?;
        Ok(Self { files, links })
    }

    fn open(&self, path: &Path) -> Result<File> {
        let name = normalize(path);
        let copy = self.files.get(self.links.get(&name).unwrap_or(&name));
        let copy = copy.ok_or_else(|| Error::Invalid(format!("the archive lacks {}", path.display())))?;
        File::open(copy).context_at("read", copy)
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let doing = || format!("read {} in the archive", path.display());
        let mut bytes = Vec::new();
        self.open(path)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes).context_with(doing)?;
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err("it is larger than 8 MiB").context_with(doing);
        }
        let named = path.strip_prefix("blobs/sha256").ok().map(|hex| format!("sha256:{}", hex.display()));
        if let Some(Ok(digest)) = named.map(Digest::try_from) {
            digest.verify(&Digest::of(&bytes)).context_with(doing)?;
        }
        Ok(bytes)
    }

    fn parse<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        serde_json::from_slice(&self.read(path)?).context_with(|| format!("read {} in the archive", path.display()))
    }

    fn listings(&self) -> Result<Vec<Listing>> {
        let (docker, oci) = (Path::new("manifest.json"), Path::new("index.json"));
        if self.files.contains_key(docker) {
            self.parse(docker)
        } else if self.files.contains_key(oci) {
            let entries = self.parse::<Index>(oci)?.images().into_iter();
            let runnable = entries.filter(|entry| entry.platform.as_ref().is_none_or(|platform| platform.runs_here()));
            runnable.map(|entry| self.oci_listing(&entry)).collect()
        } else {
            Err(Error::Invalid(
                "the archive has neither manifest.json nor index.json; make it with `docker save`, not `docker export`"
                    .into(),
            ))
        }
    }

    fn oci_listing(&self, entry: &Descriptor) -> Result<Listing> {
        let annotation = |key: &str| entry.annotations.as_ref()?.get(key);
        // The standard annotation may hold a bare tag, which names no repository.
        let standard = annotation("org.opencontainers.image.ref.name").filter(|name| name.contains([':', '/']));
        let repo_tags = annotation("io.containerd.image.name").or(standard).map(|name| vec![name.clone()]);
        let blob = |descriptor: &Descriptor| Path::new("blobs/sha256").join(descriptor.digest.hex());
        let mut path = blob(entry);
        for _ in 0..=MAX_INDEX_DEPTH {
            match self.parse(&path)? {
                Manifest::Index(index) => path = blob(for_this_platform(&index.images())?),
                Manifest::Image { config, layers } => {
                    return Ok(Listing { config: blob(&config), repo_tags, layers: layers.iter().map(blob).collect() });
                }
            }
        }
        Err(Error::Invalid(format!("the archive's indexes are nested more than {MAX_INDEX_DEPTH} deep")))
    }
}

fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}
