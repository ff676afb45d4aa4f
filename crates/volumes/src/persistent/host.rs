//! Stages the disks that need no driver. Everything here blocks.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use keelson_api::Str;

use super::disk::{Disk, remove_staging_path, staging_path};
use super::file_system::{self, FileSystem, Mounting};
use super::image::Image;
use super::iscsi::Iscsi;
use super::ledger::Ledger;
use super::request::Secrets;
use super::scsi::FibreChannel;
use super::tools::Tools;
use crate::tmpfs::is_mount_point;
use crate::{Error, Result, host_path};

/// A block device that comes and goes. Each call can be repeated.
pub trait Device {
    fn find(&self) -> Result<Option<PathBuf>>;
    fn connect(&self, secrets: &Secrets) -> Result<PathBuf>;

    fn mounted(&self, _device: &Path, _at: &Path) -> Result<()> {
        Ok(())
    }

    fn refresh_size(&self, device: &Path) -> Result<()>;
    /// Finishes what an earlier call began, even if the device is gone by now.
    fn disconnect(&self) -> Result<()>;
}

/// That of a `local` volume, which is there whether or not it is used.
struct Fixed<'a>(&'a Path);

impl Device for Fixed<'_> {
    fn find(&self) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    fn connect(&self, _: &Secrets) -> Result<PathBuf> {
        Ok(self.0.into())
    }

    fn refresh_size(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn disconnect(&self) -> Result<()> {
        Ok(())
    }
}

pub struct Host<'a> {
    ledger: &'a Ledger,
    disk: &'a Disk,
    tools: Tools,
    staging: PathBuf,
}

impl<'a> Host<'a> {
    pub fn new(ledger: &'a Ledger, disk: &'a Disk) -> Result<Self> {
        Ok(Self { tools: Tools::locking(&ledger.folder(&disk.id()))?, staging: staging_path(&disk.name), ledger, disk })
    }

    /// With the type of its file system. `None` for a folder or an export.
    fn device(&self) -> Option<(Box<dyn Device + '_>, &str)> {
        let (spec, tools) = (&self.disk.spec, &self.tools);
        let source = &spec.persistent_volume_source;
        if let Some(source) = self.disk.image() {
            let (folder, bytes) = (self.ledger.images(), spec.size().units().unsigned_abs());
            Some((Box::new(Image { tools, folder, source, bytes, is_block: spec.is_block() }), &source.fs_type))
        } else if let Some(source) = &source.iscsi {
            let shares = |other: Disk| other.turn() == self.disk.turn() && other.name != self.disk.name;
            Some((Box::new(Iscsi { tools, source, is_last: !self.ledger.disks().any(shares) }), &source.fs_type))
        } else if let Some(source) = &source.fc {
            Some((Box::new(FibreChannel { tools, source }), &source.fs_type))
        } else {
            let local = source
                .local
                .as_ref()
                .filter(|own| fs::metadata(&*own.path).is_ok_and(|facts| facts.file_type().is_block_device()))?;
            Some((Box::new(Fixed(Path::new(&*local.path))), local.fs_type.as_deref().unwrap_or_default()))
        }
    }

    fn is_staged(&self) -> Result<bool> {
        is_mount_point(&self.staging).map_err(Error::at("look at", &self.staging))
    }

    /// Gives the folder or the device that pods get.
    pub fn stage(&self, secrets: &Secrets, must_grow: bool) -> Result<PathBuf> {
        let spec = &self.disk.spec;
        let Some((medium, kind)) = self.device() else { return self.stage_without_device() };
        let device = medium.connect(secrets)?;
        if spec.is_block() {
            return Ok(device);
        }
        if !self.is_staged()? {
            let formatting_mark = &self.ledger.folder(&self.disk.id()).join("formatting");
            let wanted = Mounting {
                kind,
                options: &spec.mount_options,
                is_read_only: spec.is_read_only(),
                must_grow,
                formatting_mark,
            };
            FileSystem { tools: &self.tools, device: &device }.mount(&self.staging, &wanted)?;
        }
        medium.mounted(&device, &self.staging).map(|()| self.staging.clone())
    }

    fn stage_without_device(&self) -> Result<PathBuf> {
        let (spec, source) = (&self.disk.spec, &self.disk.spec.persistent_volume_source);
        let mut options: Vec<&str> = spec.mount_options.iter().map(Str::as_str).collect();
        let (kind, from) = match (&source.host_path, &source.local, &source.nfs) {
            _ if spec.is_block() => return Err(Error::new("its volumeMode is Block, but it is no block device")),
            (Some(host), ..) => {
                let path = Path::new("/").join(&*host.path);
                return host_path::ensure(&path, host.type_.as_deref().unwrap_or_default()).map(|()| path);
            }
            (_, Some(local), _) => {
                let path = Path::new("/").join(&*local.path);
                fs::read_dir(&path).map_err(Error::at("use", &path))?;
                options.push("bind");
                ("none", path)
            }
            (.., Some(nfs)) => {
                options.extend(nfs.read_only.then_some("ro"));
                let is_ipv6 = nfs.server.parse::<std::net::Ipv6Addr>().is_ok();
                (
                    "nfs",
                    if is_ipv6 {
                        format!("[{}]:{}", nfs.server, nfs.path)
                    } else {
                        format!("{}:{}", nfs.server, nfs.path)
                    }
                    .into(),
                )
            }
            _ => return Err(Error::new("its type is not supported; use a CSI driver for it")),
        };
        if !self.is_staged()? {
            file_system::mount(&self.tools, kind, &from, &self.staging, &options)?;
        }
        Ok(self.staging.clone())
    }

    pub fn grow(&self) -> Result<()> {
        let Some((medium, _)) = self.device() else { return Ok(()) };
        let device = medium.find()?.map_or_else(|| medium.connect(&Secrets::new()), Ok)?;
        medium.refresh_size(&device)?;
        if self.disk.spec.is_block() {
            Ok(())
        } else {
            FileSystem { tools: &self.tools, device: &device }.grow_mounted(&self.staging)
        }
    }

    /// Succeeds only once the mount and the device are really gone.
    pub fn unstage(&self) -> Result<()> {
        while self.is_staged()? {
            self.tools.run("umount", &[&self.staging])?;
        }
        if let Some((medium, _)) = self.device() {
            if let Some(device) = medium.find()?.filter(|device| file_system::is_busy(device)) {
                return Err(Error(format!("{} is still mounted elsewhere on this machine", device.display())));
            }
            medium.disconnect()?;
            if let Some(device) = medium.find()? {
                return Err(Error(format!("{} is still there", device.display())));
            }
        }
        remove_staging_path(&self.disk.name).map_err(Error::at("remove", &self.staging))
    }
}

/// Lets go of every disk of a node whose containers are gone. CSI drivers are gone too, so theirs are only unmounted.
pub fn reset(folder: &Path) -> Result<()> {
    let ledger = Ledger::open(folder)?;
    ledger.leave_all();
    for id in ledger.ids() {
        if let Some(disk) = ledger.disk(&id)? {
            let published = staging_path(&disk.name).with_file_name("publish");
            crate::remove_tree(&published).map_err(Error::at("remove", &published))?;
            Host::new(&ledger, &disk)?.unstage()?;
        }
        ledger.forget(&id)?;
    }
    Ok(())
}
