//! The volumes of the built-in class. Each is a sparse file behind a loop device, which is what holds it to its size.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use keelson_api::core::v1::CSIPersistentVolumeSource;
use keelson_api::names;
use keelson_api::volumes::{CLONE_OF, LOCAL_DRIVER, csi_disk_name};

use super::disk::staging_path;
use super::file_system::FileSystem;
use super::host::Device;
use super::request::Secrets;
use super::tools::Tools;
use crate::tmpfs::is_mount_point;
use crate::{Error, Result, allow_missing};

const BLOCK_BYTES: u64 = 4096;
/// A shell does it, so that the source thaws even if this process dies meanwhile.
const FROZEN_COPY: &str = r#"trap 'fsfreeze --unfreeze "$0"' EXIT; trap exit INT TERM; fsfreeze --freeze "$0" && "$@""#;

pub struct Image<'a> {
    pub tools: &'a Tools,
    pub folder: PathBuf,
    pub source: &'a CSIPersistentVolumeSource,
    pub bytes: u64,
    pub is_block: bool,
}

fn file_of(folder: &Path, handle: &str) -> Result<PathBuf> {
    names::dns_subdomain(handle).map_err(|why| Error(format!("the volumeHandle {handle:?} {why}")))?;
    Ok(folder.join(format!("{handle}.img")))
}

pub fn discard(folder: &Path, handle: &str) -> Result<()> {
    let file = file_of(folder, handle)?;
    [file.with_extension("draft"), file]
        .iter()
        .try_for_each(|own| allow_missing(fs::remove_file(own)).map_err(Error::at("remove", own)))
}

/// Makes a file system that is still as it was made fit for any user, and for programs that insist on an empty folder.
pub fn open_up(root: &Path) -> io::Result<()> {
    let (facts, is_empty) =
        (fs::metadata(root)?, fs::read_dir(root)?.flatten().all(|entry| entry.file_name() == "lost+found"));
    // A check of the file system makes it anew. This fails, as it should, if the check has put anything there.
    let _ = fs::remove_dir(root.join("lost+found"));
    if is_empty && (facts.uid(), facts.mode() & 0o7777) == (0, 0o755) {
        fs::set_permissions(root, Permissions::from_mode(0o777))
    } else {
        Ok(())
    }
}

impl Image<'_> {
    fn file(&self) -> Result<PathBuf> {
        file_of(&self.folder, &self.source.volume_handle)
    }

    /// It never shrinks.
    fn extend(&self, path: &Path) -> Result<()> {
        let extend = || {
            let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
            file.set_len(self.bytes.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES).max(file.metadata()?.len()))?;
            file.sync_all()
        };
        extend().map_err(Error::at("make room in", path))
    }

    fn make(&self, file: &Path) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).map_err(Error::at("make", &self.folder))?;
        let (draft, original) = (file.with_extension("draft"), self.source.volume_attributes.get(CLONE_OF));
        if let Some(handle) = original {
            let (from, mounted) = (file_of(&self.folder, handle)?, staging_path(&csi_disk_name(LOCAL_DRIVER, handle)));
            if is_mount_point(&mounted).map_err(Error::at("look at", &mounted))? {
                self.tools
                    .run("sh", &[&"-c", &FROZEN_COPY, &mounted, &"cp", &"--sparse=always", &"--", &from, &draft])?;
            } else {
                self.tools.run("cp", &[&"--sparse=always", &"--", &from, &draft])?;
            }
        }
        self.extend(&draft)?;
        if original.is_some() && !self.is_block {
            FileSystem { tools: self.tools, device: &draft }.grow_unmounted()?;
        }
        fs::rename(&draft, file).and_then(|()| File::open(&self.folder)?.sync_all()).map_err(Error::at("make", file))
    }
}

impl Device for Image<'_> {
    fn find(&self) -> Result<Option<PathBuf>> {
        let listed = self.tools.run("losetup", &[&"--noheadings", &"--output=NAME", &"--associated", &self.file()?])?;
        Ok(listed.lines().next().map(PathBuf::from))
    }

    fn connect(&self, _: &Secrets) -> Result<PathBuf> {
        let file = self.file()?;
        if file.exists() { self.extend(&file) } else { self.make(&file) }?;
        let attach = || self.tools.run("losetup", &[&"--find", &"--show", &file]).map(PathBuf::from);
        self.find()?.map_or_else(attach, Ok)
    }

    /// The loop device then goes with its last mount, however that ends.
    fn mounted(&self, device: &Path, at: &Path) -> Result<()> {
        self.tools.run("losetup", &[&"--detach", &device])?;
        if self.source.fs_type == "xfs" {
            FileSystem { tools: self.tools, device }.grow_mounted(at)?;
        }
        open_up(at).map_err(Error::at("prepare", at))
    }

    fn refresh_size(&self, device: &Path) -> Result<()> {
        self.extend(&self.file()?)?;
        self.tools.run("losetup", &[&"--set-capacity", &device]).map(drop)
    }

    fn disconnect(&self) -> Result<()> {
        self.find()?.map_or(Ok(()), |device| self.tools.run("losetup", &[&"--detach", &device]).map(drop))
    }
}
