//! Folders that a layer holds files in, but has no entry for.
//!
//! Such a folder must stay as lower layers made it, yet overlayfs shows the attributes of the highest. A layer is shared
//! by images with different lower layers, so an image that needs it gets one more layer, of nothing but folders.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::XattrFlags;
use rustix::io::Errno;

pub(super) const OPAQUE: &str = "trusted.overlay.opaque";
const IMPLIED: &str = "trusted.keelson.implied";
/// The kernel's limit on an attribute's value, and on the list of their names.
const XATTR_BYTES: usize = 64 << 10;

pub(super) fn mark(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::setxattr(folder, IMPLIED, b"y", XattrFlags::empty())?)
}

pub(super) fn unmark(folder: &Path) -> io::Result<()> {
    if has(folder, IMPLIED)? { Ok(rustix::fs::lremovexattr(folder, IMPLIED)?) } else { Ok(()) }
}

fn has(folder: &Path, attribute: &str) -> io::Result<bool> {
    match rustix::fs::lgetxattr(folder, attribute, &mut [0u8; 1]) {
        Err(Errno::NODATA) => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}

/// The folders to put on top, parents first, each with the one whose attributes it takes.
pub(super) struct Corrections(BTreeMap<PathBuf, PathBuf>);

impl Corrections {
    /// `layers` are unpacked, lowest first.
    pub fn for_layers(layers: &[PathBuf]) -> io::Result<Option<Self>> {
        let (mut models, mut wrong) = (BTreeMap::new(), Vec::new());
        let mut unread = vec![(PathBuf::new(), Vec::from_iter(layers.iter().rev().cloned()))];
        while let Some((parent, stack)) = unread.pop().filter(|(_, stack)| stack.len() > 1) {
            for (name, stack) in merged_folders(&stack)?.into_iter().filter(|(_, stack)| stack.len() > 1) {
                let (path, model) = (parent.join(name), highest_stated(&stack)?);
                if access(model)? != access(&stack[0])? {
                    wrong.push(path.clone());
                }
                models.insert(path.clone(), model.clone());
                unread.push((path, stack));
            }
        }
        let needed = wrong.iter().flat_map(|path| path.ancestors()).filter_map(|path| models.remove_entry(path));
        Ok(Some(Self(needed.collect())).filter(|own| !own.0.is_empty()))
    }

    pub fn write(&self, layer: &Path) -> io::Result<()> {
        fs::create_dir_all(layer)?;
        self.0.keys().try_for_each(|path| fs::create_dir(layer.join(path)))?;
        self.0.iter().try_for_each(|(path, model)| copy_attributes(model, &layer.join(path)))
    }
}

/// For each name that overlayfs shows as a folder inside the stack, the folders that it merges. Stacks are highest first.
fn merged_folders(stack: &[PathBuf]) -> io::Result<BTreeMap<OsString, Vec<PathBuf>>> {
    let mut found: BTreeMap<OsString, (Vec<PathBuf>, bool)> = BTreeMap::new();
    for folder in stack {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (merged, hides_lower) = found.entry(entry.file_name()).or_default();
            if !*hides_lower {
                let is_folder = entry.file_type()?.is_dir();
                *hides_lower = !is_folder || has(&entry.path(), OPAQUE)?;
                merged.extend(is_folder.then(|| entry.path()));
            }
        }
    }
    Ok(found.into_iter().map(|(name, (merged, _))| (name, merged)).collect())
}

fn highest_stated(stack: &[PathBuf]) -> io::Result<&PathBuf> {
    for folder in stack {
        if !has(folder, IMPLIED)? {
            return Ok(folder);
        }
    }
    Ok(&stack[0])
}

fn access(folder: &Path) -> io::Result<[u32; 3]> {
    fs::metadata(folder).map(|facts| [facts.uid(), facts.gid(), facts.mode()])
}

fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let (facts, mut names, mut value) = (fs::metadata(from)?, vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    lchown(to, Some(facts.uid()), Some(facts.gid()))?;
    fs::set_permissions(to, facts.permissions())?;
    let length = rustix::fs::llistxattr(from, &mut names[..])?;
    for name in names[..length].split(|&byte| byte == 0).filter(|name| super::layer::is_kept(name)) {
        let length = rustix::fs::lgetxattr(from, name, &mut value[..])?;
        rustix::fs::lsetxattr(to, name, &value[..length], XattrFlags::empty())?;
    }
    fs::File::open(to)?.set_modified(facts.modified()?)
}
