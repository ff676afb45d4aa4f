//! Unpacks one layer into the form that overlayfs stacks.
//!
//! Every entry is made by a single name inside a folder that [`Root`] resolved, with calls that do
//! not follow links. That is what keeps a layer inside its own folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use tar::EntryType;

use super::digest::{Digest, Digesting};
use super::implied;
use super::room::Room;
use super::tarball::{Entry, Extensions, decompress, each_entry};
use crate::files::{Root, path_of};

/// Their times are kept in memory until the end.
const MAX_FOLDER_NAME_BYTES: usize = 32 << 20;

/// Unpacks into an empty folder. Returns the digest of the uncompressed layer and its files' size.
pub fn unpack(blob: impl Read, folder: &Path) -> io::Result<(Digest, u64)> {
    let root = Root::new(folder)?;
    let mut tar = Digesting::new(decompress(blob)?);
    let (mut size, mut room) = (0u64, Room::at(folder)?);
    let (mut folder_times, mut folder_name_bytes) = (Vec::new(), 0);
    each_entry(&mut tar, |entry, extensions| {
        room.take_file(entry.size())?;
        size += entry.size();
        let path = relative(&entry.path()?)?;
        if entry.header().entry_type().is_dir() {
            folder_name_bytes += path.as_os_str().len() + size_of::<(PathBuf, Timestamps)>();
            if folder_name_bytes > MAX_FOLDER_NAME_BYTES {
                return Err(io::Error::other("the names of the layer's folders take more than 32 MiB"));
            }
            folder_times.push((path.clone(), times(entry.header())));
        }
        add_entry(&root, &path, entry, extensions)
    })?;
    // Last, because adding to a folder changes its time. A later entry may have replaced it.
    for (path, times) in folder_times {
        if let Ok(folder) = root.open(&path, OFlags::DIRECTORY | OFlags::NOFOLLOW) {
            rustix::fs::futimens(folder, &times)?;
        }
    }
    Ok((tar.finish()?, size))
}

fn relative(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("a path in a layer may not contain \"..\""));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// One name in an open folder.
struct Place {
    path: PathBuf,
    _folder: OwnedFd,
}

impl Place {
    fn new(folder: OwnedFd, name: &OsStr) -> Self {
        Self { path: path_of(&folder).join(name), _folder: folder }
    }
}

fn add_entry(root: &Root, path: &Path, entry: &mut Entry, extensions: Extensions) -> io::Result<()> {
    let kind = entry.header().entry_type();
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    if kind == EntryType::XGlobalHeader {
        return Ok(());
    }
    let parent = root.make_dirs_with(parent, implied::mark)?;
    if let Some(hidden) = name.as_bytes().strip_prefix(b".wh.") {
        return add_whiteout(parent, hidden);
    }
    let place = Place::new(parent, name);
    let at = &place.path;
    let old = fs::symlink_metadata(at).ok();
    match &old {
        Some(old) if old.is_dir() && kind.is_dir() => {
            return implied::unmark(at).and_then(|()| set_attributes(at, entry.header(), extensions));
        }
        Some(old) if old.is_dir() => fs::remove_dir_all(at)?,
        Some(_) => fs::remove_file(at)?,
        None => {}
    }
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match kind {
        EntryType::Directory => {
            fs::create_dir(at)?;
            if old.is_some_and(|old| old.file_type().is_char_device() && old.rdev() == 0) {
                make_opaque(at)?;
            }
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            io::copy(entry, &mut File::create_new(at)?)?;
        }
        EntryType::Symlink => std::os::unix::fs::symlink(target, at)?,
        EntryType::Link => {
            let target = relative(&target)?;
            let folder = root.open(target.parent().unwrap_or(&target), OFlags::DIRECTORY)?;
            return Ok(rustix::fs::linkat(folder, target.file_name().unwrap_or_default(), CWD, at, AtFlags::empty())?);
        }
        EntryType::Fifo => rustix::fs::mknodat(CWD, at, FileType::Fifo, Mode::empty(), 0)?,
        EntryType::Char | EntryType::Block => {
            let (major, minor) = (entry.header().device_major()?, entry.header().device_minor()?);
            let device = rustix::fs::makedev(major.unwrap_or(0), minor.unwrap_or(0));
            let kind = if kind == EntryType::Char { FileType::CharacterDevice } else { FileType::BlockDevice };
            rustix::fs::mknodat(CWD, at, kind, Mode::empty(), device)?;
        }
        other => return Err(io::Error::other(format!("unknown entry type {other:?}"))),
    }
    set_attributes(at, entry.header(), extensions)
}

/// A whiteout hides what lower layers have, never what its own layer has.
fn add_whiteout(folder: OwnedFd, hidden: &[u8]) -> io::Result<()> {
    match hidden {
        b".wh..opq" => make_opaque(&path_of(&folder).join(".")),
        b"" | b"." | b".." => Err(io::Error::other("a whiteout must name a file")),
        _ => {
            let place = Place::new(folder, OsStr::from_bytes(hidden));
            match fs::symlink_metadata(&place.path) {
                Ok(own) if own.is_dir() => make_opaque(&place.path),
                Ok(_) => Ok(()),
                Err(_) => Ok(rustix::fs::mknodat(CWD, &place.path, FileType::CharacterDevice, Mode::empty(), 0)?),
            }
        }
    }
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::lsetxattr(folder, implied::OPAQUE, b"y", XattrFlags::empty())?)
}

/// Other extended attributes, such as trusted.overlay.*, would speak to the host's kernel.
pub(super) fn is_kept(name: &[u8]) -> bool {
    name == b"security.capability" || name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_")
}

fn set_attributes(at: &Path, header: &tar::Header, extensions: Extensions) -> io::Result<()> {
    // Some tools leave the owner blank to mean root.
    let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).map_err(io::Error::other);
    // The owner comes first: changing it clears set-user-ID bits and file capabilities.
    std::os::unix::fs::lchown(at, Some(id(header.uid())?), Some(id(header.gid())?))?;
    if header.entry_type() != EntryType::Symlink {
        rustix::fs::chmod(at, Mode::from_raw_mode(header.mode()? & 0o7777))?;
    }
    for (key, value) in extensions {
        let Some(name) = key.strip_prefix(b"SCHILY.xattr.") else { continue };
        if is_kept(name) {
            match rustix::fs::lsetxattr(at, name, value, XattrFlags::empty()) {
                Err(rustix::io::Errno::PERM | rustix::io::Errno::NOTSUP) if name.starts_with(b"user.") => {}
                result => result?,
            }
        }
    }
    Ok(rustix::fs::utimensat(CWD, at, &times(header), AtFlags::SYMLINK_NOFOLLOW)?)
}

fn times(header: &tar::Header) -> Timestamps {
    let time = Timespec { tv_sec: header.mtime().unwrap_or(0).try_into().unwrap_or(0), tv_nsec: 0 };
    Timestamps { last_access: time, last_modification: time }
}

#[cfg(test)]
mod tests {
    use keelson_testbed::{Compression, Layer};

    use super::*;
    use crate::files::names_in;

    #[test]
    fn no_layer_reaches_outside_its_folder() {
        type Case = (&'static str, fn(Layer, &str) -> Layer, bool);
        let cases: [Case; 12] = [
            ("dot-dot", |l, _| l.file("../outside/secret", 0o666, "x"), false),
            ("absolute path", |l, out| l.file(&format!("{out}/secret"), 0o666, "x"), true),
            ("absolute link as parent", |l, out| l.symlink("a", out).file("a/secret", 0o666, "x"), false),
            ("relative link as parent", |l, _| l.symlink("a", "..").file("a/outside/secret", 0o666, "x"), true),
            ("file over link", |l, out| l.symlink("a", &format!("{out}/secret")).file("a", 0o666, "x"), true),
            ("folder over link", |l, out| l.symlink("a", out).folder("a", 0o777).file("a/new", 0o666, "x"), true),
            ("link over folder", |l, out| l.folder("a", 0o777).symlink("a", out), true),
            ("hard link by dot-dot", |l, _| l.hard_link("a", "../outside/secret"), false),
            ("hard link by absolute path", |l, out| l.hard_link("a", &format!("{out}/secret")), false),
            ("hard link through link", |l, out| l.symlink("a", out).hard_link("b", "a/secret"), false),
            ("hard link to link", |l, out| l.symlink("a", &format!("{out}/secret")).hard_link("b", "a"), true),
            ("whiteout of the parent", |l, _| l.file(".wh...", 0o644, ""), false),
        ];
        for (name, build, accepted) in cases {
            let scratch = tempfile::tempdir().unwrap();
            let (root, outside) = (scratch.path().join("root"), scratch.path().join("outside"));
            fs::create_dir(&root).unwrap();
            fs::create_dir(&outside).unwrap();
            fs::write(outside.join("secret"), "kept").unwrap();
            let look = || {
                let facts =
                    |path: &Path| fs::metadata(path).map(|m| (m.mode(), m.nlink(), m.mtime(), m.len())).unwrap();
                (names_in(&outside), facts(&outside), facts(&outside.join("secret")))
            };
            let before = look();
            let result = unpack(&build(Layer::default(), outside.to_str().unwrap()).into_tar()[..], &root);
            assert_eq!(result.is_ok(), accepted, "{name}: {result:?}");
            assert_eq!(look(), before, "{name}");
        }
    }

    #[test]
    fn keeps_modes_times_and_hard_links() {
        let root = tempfile::tempdir().unwrap();
        let tar = Layer::default().folder("d", 0o1777).file("d/a", 0o4711, "abc").hard_link("e/b", "d/a").into_tar();
        assert_eq!(unpack(&Compression::Gzip.apply(&tar)[..], root.path()).unwrap(), (Digest::of(&tar), 3));
        let facts = |path| fs::metadata(root.path().join(path)).map(|m| (m.mode() & 0o7777, m.mtime())).unwrap();
        assert_eq!([facts("d"), facts("e/b")], [(0o1777, 1_700_000_000), (0o4711, 1_700_000_000)]);
    }

    #[test]
    fn keeps_an_attribute_that_has_a_line_break() {
        let (root, mut tar) = (tempfile::tempdir().unwrap(), tar::Builder::new(Vec::new()));
        for name in ["first", "second"] {
            tar.append_pax_extensions([(&*format!("SCHILY.xattr.user.{name}"), &b"a\nb"[..])]).unwrap();
            let mut header = tar::Header::new_ustar();
            header.set_mode(0o644);
            header.set_size(3);
            tar.append_data(&mut header, name, &b"abc"[..]).unwrap();
        }
        unpack(&tar.into_inner().unwrap()[..], root.path()).unwrap();
        let mut value = [0; 3];
        rustix::fs::getxattr(root.path().join("second"), "user.second", &mut value).unwrap();
        assert_eq!(&value, b"a\nb");
        assert!(rustix::fs::getxattr(root.path().join("second"), "user.first", &mut value).is_err());
    }

    #[test]
    fn refuses_a_huge_header() {
        let tar = Layer::default().file(&"a".repeat(2 << 20), 0o644, "").into_tar();
        let error = unpack(&tar[..], tempfile::tempdir().unwrap().path()).unwrap_err();
        assert!(error.to_string().contains("larger than 1 MiB"), "{error}");
    }
}
