//! Replaces a folder's files in one step.
//!
//! Each visible name is a link into `..data`, itself a link to the current version. Programs that reload their
//! settings watch for `..data` to be renamed. Nothing is synced: after a crash the API has the content.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown, symlink};
use std::path::{Component, Path, PathBuf};

const CURRENT: &str = "..data";
const NEXT: &str = "..data_tmp";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub content: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

pub type Files = BTreeMap<PathBuf, File>;

pub fn has_content(folder: &Path) -> bool {
    folder.join(CURRENT).exists()
}

pub fn write(folder: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let visible = files.keys().map(|path| first_name(path)).collect::<io::Result<BTreeSet<_>>>()?;
    let version = match fs::read_link(folder.join(CURRENT)) {
        Ok(current) if holds(&folder.join(&current), files) => current,
        _ => publish(folder, files, group)?,
    };
    for name in &visible {
        allow(ErrorKind::AlreadyExists, symlink(Path::new(CURRENT).join(name), folder.join(name)))?;
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        // Other names are the mount points of volumes nested in this one.
        let ours = name.as_encoded_bytes().starts_with(b"..") || entry.file_type()?.is_symlink();
        if ours && name != CURRENT && name != version && !visible.contains(&*name) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

/// Also refuses a path that could leave the folder or clash with the links.
fn first_name(path: &Path) -> io::Result<&OsStr> {
    let mut parts = path.components().filter(|part| *part != Component::CurDir);
    match parts.next() {
        Some(Component::Normal(first))
            if !first.as_encoded_bytes().starts_with(b"..") && parts.all(|part| part != Component::ParentDir) =>
        {
            Ok(first)
        }
        _ => Err(io::Error::other(format!("the path {path:?} must be relative, and free of '..'"))),
    }
}

fn holds(version: &Path, files: &Files) -> bool {
    let same = |(path, file): (&PathBuf, &File)| {
        let path = version.join(path);
        fs::symlink_metadata(&path).is_ok_and(|found| found.is_file() && found.mode() & 0o777 == file.mode)
            && fs::read(&path).is_ok_and(|content| content == file.content)
    };
    files.iter().all(same) && count_files(version).is_ok_and(|count| count == files.len())
}

fn count_files(folder: &Path) -> io::Result<usize> {
    let (mut folders, mut count) = (vec![folder.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { folders.push(entry.path()) } else { count += 1 }
        }
    }
    Ok(count)
}

fn publish(folder: &Path, files: &Files, group: Option<u32>) -> io::Result<PathBuf> {
    let version = PathBuf::from(format!("..{:016x}", fastrand::u64(..)));
    let root = folder.join(&version);
    make_folder(&root, group)?;
    for (path, file) in files {
        let mut parent = root.clone();
        for part in path.parent().into_iter().flatten() {
            parent.push(part);
            allow(ErrorKind::AlreadyExists, make_folder(&parent, group))?;
        }
        let mut out = fs::File::options().write(true).create_new(true).mode(0o600).open(root.join(path))?;
        out.write_all(&file.content)?;
        fchown(&out, file.owner, group)?;
        out.set_permissions(Permissions::from_mode(file.mode))?;
    }
    allow(ErrorKind::NotFound, fs::remove_file(folder.join(NEXT)))?;
    symlink(&version, folder.join(NEXT))?;
    fs::rename(folder.join(NEXT), folder.join(CURRENT))?;
    Ok(version)
}

fn make_folder(path: &Path, group: Option<u32>) -> io::Result<()> {
    fs::create_dir(path)?;
    chown(path, None, group)?;
    fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o2755 } else { 0o755 }))
}

fn allow(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(entries: &[(&str, &str)]) -> Files {
        let file = |text: &str| File { content: text.into(), mode: 0o640, owner: None };
        entries.iter().map(|(path, text)| (path.into(), file(text))).collect()
    }

    #[test]
    fn only_a_change_makes_a_new_version() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let version_after = |entries: &[(&str, &str)]| {
            write(folder.path(), &files(entries), None).unwrap();
            fs::read_link(at(CURRENT)).unwrap()
        };
        let first = version_after(&[("a", "1"), ("./deep/b", "2")]);
        assert_eq!(fs::read_to_string(at("deep/b")).unwrap(), "2");
        assert_eq!(version_after(&[("a", "1"), ("./deep/b", "2")]), first);

        fs::create_dir(at("mount-point")).unwrap();
        assert_ne!(version_after(&[("a", "1")]), first);
        assert_eq!(fs::metadata(at("a")).unwrap().mode() & 0o777, 0o640);
        assert!(at("mount-point").exists() && !at("deep").is_symlink() && !folder.path().join(first).exists());
    }

    #[test]
    fn paths_stay_inside() {
        let folder = tempfile::tempdir().unwrap();
        let inner = folder.path().join("volume");
        fs::create_dir(&inner).unwrap();
        for path in ["../x", "a/../../x", "..data", "", folder.path().join("x").to_str().unwrap()] {
            assert!(write(&inner, &files(&[(path, "")]), None).is_err(), "{path}");
        }
        assert_eq!(count_files(folder.path()).unwrap(), 0);
    }
}
