//! The images of one data folder, which several processes may use at once.
//!
//! `index.json` lists the images and is replaced whole. `layers/` has each unpacked layer under
//! its digest. A layer is unpacked in `staging/`, flushed, and only then moved and listed, so no
//! crash leaves half of one in sight. `leases/` keeps the layers that containers use.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::digest::is_hex;
use super::format::ImageConfig;
use super::implied::Corrections;
use super::reference::{Reference, Version};
use super::{Digest, RunSettings, archive, layer};
use crate::error::Context;
use crate::files::{make_private_dir, names_in, read_json, unless_missing, write_json};
use crate::{Error, Image, ImageUser, Result};

/// The local images of a data folder. Its calls block, and are safe while a node runs.
#[derive(Debug, Clone)]
pub struct ImageStore {
    root: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredImage {
    pub id: Digest,
    pub tags: Vec<String>,
    pub digests: Vec<String>,
    pub size: u64,
    pub layers: Vec<Digest>,
    pub settings: RunSettings,
}

impl From<&StoredImage> for Image {
    fn from(stored: &StoredImage) -> Self {
        let user = match stored.settings.user.as_deref().and_then(|user| user.split(':').next()) {
            None | Some("") => ImageUser::Id(0),
            Some(user) => user.parse().map_or_else(|_| ImageUser::Name(user.to_owned()), ImageUser::Id),
        };
        let StoredImage { id, tags, digests, size, .. } = stored.clone();
        Self { id: id.to_string(), pinned: digests.is_empty(), tags, digests, size, user }
    }
}

impl ImageStore {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let root = data_dir.join("images");
        for folder in ["layers", "leases", "staging", "trash"] {
            make_private_dir(&root.join(folder))?;
        }
        Ok(Self { root: root.canonicalize().context_at("open", &root)? })
    }

    /// Adds the images of a `docker save` or OCI archive, which may be compressed.
    pub fn import(&self, archive: impl Read) -> Result<Vec<Image>> {
        if !rustix::process::geteuid().is_root() {
            return Err(Error::Failed("importing needs root, to keep the owners of an image's files; use sudo".into()));
        }
        let imported = archive::import(self, Box::new(archive));
        self.collect_garbage()?;
        imported
    }

    pub fn list(&self) -> Result<Vec<Image>> {
        Ok(self.read_index()?.iter().map(Image::from).collect())
    }

    /// Looks an image up by name or id.
    pub fn find(&self, image: &str) -> Result<Option<Image>> {
        let index = self.read_index()?;
        Ok(position(&index, image)?.map(|at| Image::from(&index[at])))
    }

    /// Removes a tag, and the image with its last tag. An id or digest removes the image with all
    /// its tags. Containers made from it keep their layers.
    pub fn remove(&self, image: &str) -> Result<()> {
        self.change_index(|index| {
            let at = position(index, image)?.ok_or_else(|| Error::NotFound(format!("image {image}")))?;
            let name = Reference::parse(image).map(|name| name.to_string()).unwrap_or_default();
            match index[at].tags.iter().position(|tag| *tag == name) {
                Some(tag) if index[at].tags.len() > 1 => drop(index[at].tags.remove(tag)),
                _ => drop(index.remove(at)),
            }
            Ok(())
        })?;
        self.collect_garbage()
    }

    /// Keeps an image's layers, besides any that `holder` has, until it releases them.
    pub(crate) fn lease(&self, image: &str, holder: &str) -> Result<StoredImage> {
        let _no_collection = self.pause_collection()?;
        let mut index = self.read_index()?;
        let at = position(&index, image)?.ok_or_else(|| Error::NotFound(format!("image {image}")))?;
        let path = self.root.join("leases").join(holder);
        write_json(&path, &[read_json(&path).unwrap_or_default(), index[at].layers.clone()].concat())?;
        Ok(index.swap_remove(at))
    }

    pub(crate) fn release(&self, holder: &str) -> Result<()> {
        let path = self.root.join("leases").join(holder);
        let held: Vec<Digest> = read_json(&path).unwrap_or_default();
        unless_missing(fs::remove_file(&path)).context_at("remove", &path)?;
        let still_listed = self.read_index()?.iter().any(|image| image.layers == held);
        if still_listed { Ok(()) } else { self.collect_garbage() }
    }

    pub(crate) fn lease_holders(&self) -> Vec<String> {
        names_in(&self.root.join("leases"))
    }

    /// The files of an unpacked layer.
    pub(crate) fn layer_path(&self, layer: &Digest) -> PathBuf {
        self.root.join("layers").join(layer.hex()).join("files")
    }

    pub(super) fn stage(&self) -> Result<Staging> {
        let no_collection = self.pause_collection()?;
        let folder = tempfile::tempdir_in(self.root.join("staging")).context_at("write to", &self.root)?;
        Ok(Staging { store: self.clone(), folder, _no_collection: no_collection })
    }

    /// Deletes unused layers and what interrupted work left. While an image is being added it
    /// does nothing; whoever adds one collects afterwards.
    pub(crate) fn collect_garbage(&self) -> Result<()> {
        let lock = self.lock_file("collection.lock")?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        let leases = self.lease_holders().into_iter().map(|holder| self.root.join("leases").join(holder));
        let leased = leases.flat_map(|path| read_json::<Vec<Digest>>(&path).unwrap_or_default());
        let listed = self.read_index()?.into_iter().flat_map(|image| image.layers);
        let used: HashSet<String> = listed.chain(leased).map(|layer| layer.hex().to_owned()).collect();
        let trash = self.root.join("trash");
        for folder in [self.root.join("layers"), self.root.join("staging")] {
            for name in names_in(&folder).into_iter().filter(|name| !used.contains(name)) {
                let path = folder.join(name);
                fs::rename(&path, trash.join(fastrand::u128(..).to_string())).context_at("remove", &path)?;
            }
        }
        drop(lock);
        let doomed = names_in(&trash);
        if !doomed.is_empty() {
            // Or a power cut could bring a half-deleted layer back under its name.
            sync(&self.root.join("layers"))?;
        }
        for path in doomed.into_iter().map(|name| trash.join(name)) {
            unless_missing(fs::remove_dir_all(&path)).context_at("remove", &path)?;
        }
        Ok(())
    }

    fn pause_collection(&self) -> Result<File> {
        let lock = self.lock_file("collection.lock")?;
        lock.lock_shared().context("lock the image store")?;
        Ok(lock)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.root.join(name);
        File::options().create(true).append(true).open(&path).context_at("open", &path)
    }

    fn read_index(&self) -> Result<Vec<StoredImage>> {
        let path = self.root.join("index.json");
        if path.try_exists().context_at("read", &path)? { read_json(&path) } else { Ok(Vec::new()) }
    }

    fn change_index<T>(&self, change: impl FnOnce(&mut Vec<StoredImage>) -> Result<T>) -> Result<T> {
        let lock = self.lock_file("index.lock")?;
        lock.lock().context("lock the image store")?;
        let before = self.read_index()?;
        let mut index = before.clone();
        let result = change(&mut index)?;
        if index != before {
            let (partial, path) = (self.root.join("index.partial"), self.root.join("index.json"));
            let write = || {
                let mut file = File::create(&partial)?;
                file.write_all(&serde_json::to_vec(&index)?)?;
                file.sync_all()?;
                fs::rename(&partial, &path)
            };
            write().context_at("write", &path)?;
            sync(&self.root)?;
        }
        Ok(result)
    }
}

fn sync(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).context_at("flush", folder)
}

/// Finds an image by its id, its name, or at least twelve leading digits of its id.
fn position(index: &[StoredImage], image: &str) -> Result<Option<usize>> {
    let digits = image.strip_prefix("sha256:").unwrap_or(image);
    let by_id = || index.iter().position(|stored| digits.len() >= 12 && stored.id.hex().starts_with(digits));
    if digits.len() == 64 && is_hex(digits) {
        return Ok(by_id());
    }
    let name = Reference::parse(image)?.to_string();
    Ok(index.iter().position(|stored| stored.tags.contains(&name) || stored.digests.contains(&name)).or_else(by_id))
}

/// A place to put an image together. Dropping it discards what was not committed.
pub(super) struct Staging {
    store: ImageStore,
    folder: TempDir,
    _no_collection: File,
}

impl Staging {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn has_layer(&self, layer: &Digest) -> bool {
        self.store.layer_path(layer).exists() || self.path().join(layer.hex()).exists()
    }

    /// Unpacks a blob whose uncompressed digest must be `layer`.
    pub fn add_layer(&self, layer: &Digest, blob: impl Read) -> Result<()> {
        let doing = || format!("unpack layer {layer}");
        let folder = self.path().join(layer.hex());
        fs::create_dir_all(folder.join("files")).context_with(doing)?;
        let (digest, size) = layer::unpack(blob, &folder.join("files")).context_with(doing)?;
        layer.verify(&digest).context_with(doing)?;
        write_json(&folder.join("size"), &size)
    }

    /// Stores the layer that must go on top of these stored ones for [implied folders](super::implied), if any must.
    fn add_corrections(&self, layers: &[Digest]) -> io::Result<Option<Digest>> {
        let unpacked = Vec::from_iter(layers.iter().map(|layer| self.store.layer_path(layer)));
        let Some(corrections) = Corrections::for_layers(&unpacked)? else { return Ok(None) };
        // Random, so that no image can name it as one of its own layers.
        let (layer, draft) = (Digest::of(&fastrand::u128(..).to_le_bytes()), self.path().join("corrections"));
        corrections.write(&draft.join("files"))?;
        rustix::fs::syncfs(File::open(&draft)?)?;
        fs::rename(draft, self.store.root.join("layers").join(layer.hex())).map(|()| Some(layer))
    }

    /// Lists an image whose layers are all stored or staged. The names leave their former images.
    pub fn commit(&self, config: ImageConfig, names: &[Reference]) -> Result<Image> {
        let layers = self.store.root.join("layers");
        let staged = |layer: &&Digest| self.path().join(layer.hex()).exists();
        if config.layers.iter().any(|layer| staged(&layer)) {
            // One flush of the file system costs far less than one for each file.
            File::open(&layers).and_then(|folder| Ok(rustix::fs::syncfs(folder)?)).context_at("flush", &layers)?;
        }
        self.store.change_index(|index| {
            for layer in config.layers.iter().filter(staged).filter(|layer| !self.store.layer_path(layer).exists()) {
                fs::rename(self.path().join(layer.hex()), layers.join(layer.hex())).context_at("write to", &layers)?;
            }
            let at = match index.iter().position(|stored| stored.id == config.id) {
                Some(at) => at,
                None => {
                    let corrections = self.add_corrections(&config.layers).context("merge the image's folders")?;
                    sync(&layers)?;
                    let sizes = config.layers.iter().map(|layer| read_json(&layers.join(layer.hex()).join("size")));
                    let size = sizes.collect::<Result<Vec<u64>>>()?.into_iter().fold(0, u64::saturating_add);
                    let ImageConfig { id, settings, mut layers } = config;
                    layers.extend(corrections);
                    index.push(StoredImage { id, tags: Vec::new(), digests: Vec::new(), size, layers, settings });
                    index.len() - 1
                }
            };
            for name in names {
                give_name(index, at, name);
            }
            Ok(Image::from(&index[at]))
        })
    }
}

fn give_name(index: &mut [StoredImage], owner: usize, reference: &Reference) {
    let name = reference.to_string();
    for (at, stored) in index.iter_mut().enumerate() {
        let names = if matches!(reference.version, Version::Tag(_)) { &mut stored.tags } else { &mut stored.digests };
        if at != owner {
            names.retain(|other| *other != name);
        } else if !names.contains(&name) {
            names.push(name.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use keelson_testbed::{Compression, Layer, TestImage};

    use super::*;

    fn image(content: &str) -> TestImage {
        let layer = |name, content| Layer::default().file(name, 0o644, content);
        TestImage::empty().layer(layer("base", "shared")).layer(layer("own", content))
    }

    fn store() -> (TempDir, ImageStore) {
        let folder = tempfile::tempdir().unwrap();
        let store = ImageStore::open(folder.path()).unwrap();
        (folder, store)
    }

    fn count(store: &ImageStore, folder: &str) -> usize {
        names_in(&store.root.join(folder)).len()
    }

    #[test]
    fn imports_every_kind_of_archive() {
        let image = image("x").setting("User", "app:staff");
        for archive in [
            image.docker_archive("app:1"),
            image.docker_oci_archive("app:1"),
            image.oci_archive("app:1"),
            image.clone().compression(Compression::Zstd).oci_archive("app:1"),
            Compression::Gzip.apply(&image.docker_archive("app:1")),
        ] {
            let (_folder, store) = store();
            let tags = vec!["docker.io/library/app:1".to_owned()];
            let expected = Image {
                id: image.id(),
                tags,
                digests: vec![],
                size: 7,
                pinned: true,
                user: ImageUser::Name("app".into()),
            };
            assert_eq!(store.import(&archive[..]).unwrap(), std::slice::from_ref(&expected));
            assert_eq!(store.find("docker.io/app:1").unwrap().as_ref(), Some(&expected));
            assert_eq!(store.find(&image.id()).unwrap(), Some(expected));
        }
    }

    #[test]
    fn a_bad_archive_leaves_nothing() {
        let good = image("original").docker_archive("app:1");
        let mut altered = good.clone();
        altered[good.windows(8).position(|bytes| bytes == b"original").unwrap()] = b'O';
        for (archive, message) in [
            (altered, "its digest is"),
            (good[..good.len() / 2].to_vec(), "archive"),
            (image("x").architecture("mips").docker_archive("app:1"), "is for linux/mips"),
            (Layer::default().file("a", 0o644, "").into_tar(), "neither manifest.json nor index.json"),
        ] {
            let (_folder, store) = store();
            let error = store.import(&archive[..]).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
            assert_eq!((store.list().unwrap().len(), count(&store, "layers"), count(&store, "staging")), (0, 0, 0));
        }
    }

    #[test]
    fn layers_last_while_an_image_or_a_lease_needs_them() {
        let (_folder, store) = store();
        for (content, name) in [("a", "a:1"), ("a", "a:2"), ("b", "b:1")] {
            store.import(&image(content).docker_archive(name)[..]).unwrap();
        }
        store.lease("b:1", "container").unwrap();
        for (name, layers_left) in [("a:1", 3), ("a:2", 2), ("b:1", 2)] {
            store.remove(name).unwrap();
            assert_eq!((store.find(name).unwrap(), count(&store, "layers")), (None, layers_left));
        }
        store.release("container").unwrap();
        assert_eq!(count(&store, "layers"), 0);
    }

    #[test]
    fn parallel_imports_all_land_and_a_tag_has_one_owner() {
        let (folder, store) = store();
        std::thread::scope(|scope| {
            for content in ["a", "b", "c", "d"] {
                let store = ImageStore::open(folder.path()).unwrap();
                scope.spawn(move || store.import(&image(content).oci_archive("app:1")[..]).unwrap());
            }
        });
        let images = store.list().unwrap();
        assert_eq!((images.len(), images.iter().flat_map(|image| &image.tags).count()), (4, 1));
        assert_eq!(count(&store, "layers"), 5);
    }
}
