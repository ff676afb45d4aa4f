//! Makes, checks, mounts and grows the file system on a block device.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use keelson_api::Str;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::tools::Tools;
use crate::{Error, Result, allow_missing};

const USUAL: &str = "ext4";
/// At each end. Every format that keeps a header or a trailer has it within this.
const BLANK_BYTES: u64 = 1 << 20;
const BLKID_FOUND_NOTHING: i32 = 2;
const FSCK_REPAIRED: i32 = 1;

pub struct FileSystem<'a> {
    pub tools: &'a Tools,
    pub device: &'a Path,
}

pub struct Mounting<'a> {
    /// Empty for whichever the device has.
    pub kind: &'a str,
    pub options: &'a [Str],
    pub is_read_only: bool,
    pub must_grow: bool,
    /// Exists while a format is under way.
    pub formatting_mark: &'a Path,
}

fn is_ext(kind: &str) -> bool {
    matches!(kind, "ext2" | "ext3" | "ext4")
}

fn ends_are_zero(device: &Path) -> io::Result<bool> {
    let (mut file, mut ends) = (File::open(device)?, Vec::new());
    let size = file.seek(SeekFrom::End(0))?;
    for start in [0, size.saturating_sub(BLANK_BYTES)] {
        file.seek(SeekFrom::Start(start))?;
        (&mut file).take(BLANK_BYTES).read_to_end(&mut ends)?;
    }
    Ok(size > 0 && ends.iter().all(|&byte| byte == 0))
}

/// The kernel refuses this while the device is mounted in any namespace, also after a lazy unmount.
pub fn is_busy(device: &Path) -> bool {
    matches!(rustix::fs::open(device, OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC, Mode::empty()), Err(Errno::BUSY))
}

impl FileSystem<'_> {
    /// `None` if nothing is recognised on it.
    fn kind(&self) -> Result<Option<String>> {
        let probed =
            self.tools.run_allowing("blkid", &[&"-p", &"-o", &"export", &self.device], &[BLKID_FOUND_NOTHING])?;
        let value = |name: &str| probed.output.lines().find_map(|line| line.strip_prefix(name));
        match (value("TYPE="), value("USAGE=")) {
            _ if probed.code == BLKID_FOUND_NOTHING => Ok(None),
            (Some(kind), Some("filesystem")) => Ok(Some(kind.into())),
            (other, _) => Err(Error(format!(
                "{} holds {}, and is left as it is",
                self.device.display(),
                other.unwrap_or("a partition table")
            ))),
        }
    }

    fn format(&self, wanted: &Mounting) -> Result<String> {
        let (kind, mark, device) =
            (if wanted.kind.is_empty() { USUAL } else { wanted.kind }, wanted.formatting_mark, self.device.display());
        if wanted.is_read_only {
            return Err(Error(format!("{device} has no file system, and is read-only")));
        } else if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Error(format!("{kind:?} is not the name of a file system")));
        } else if !mark.exists() && !ends_are_zero(self.device).map_err(Error::at("read", self.device))? {
            return Err(Error(format!(
                "{device} has no known file system, but is not blank; if it holds nothing of value, format it by hand"
            )));
        }
        File::create(mark).and_then(|file| file.sync_all()).map_err(Error::at("write", mark))?;
        let program = format!("mkfs.{kind}");
        match kind {
            _ if is_ext(kind) => self.tools.run(&program, &[&"-q", &"-F", &"-m0", &self.device]),
            _ => self.tools.run(&program, &[&self.device]),
        }?;
        Ok(kind.into())
    }

    pub fn mount(&self, target: &Path, wanted: &Mounting) -> Result<()> {
        let kind = self.kind()?.map_or_else(|| self.format(wanted), Ok)?;
        allow_missing(fs::remove_file(wanted.formatting_mark)).map_err(Error::at("remove", wanted.formatting_mark))?;
        if !wanted.kind.is_empty() && wanted.kind != kind && !(is_ext(wanted.kind) && is_ext(&kind)) {
            return Err(Error(format!(
                "{} holds {kind} and not {}, and is left as it is",
                self.device.display(),
                wanted.kind
            )));
        }
        let mut options: Vec<&str> = wanted.options.iter().map(Str::as_str).collect();
        if wanted.is_read_only {
            // Replaying a journal would write, and another node may have the disk too.
            options.extend(["ro"].into_iter().chain(matches!(&*kind, "ext3" | "ext4" | "xfs").then_some("norecovery")));
        } else if wanted.must_grow {
            self.grow_unmounted()?;
        } else if is_ext(&kind) {
            self.tools.run_allowing("e2fsck", &[&"-p", &self.device], &[FSCK_REPAIRED])?;
        }
        // A clone has the identity of its source.
        options.extend((kind == "xfs").then_some("nouuid"));
        mount(self.tools, &kind, self.device, target, &options)
    }

    /// Does nothing for a file system that grows only while it is mounted.
    pub fn grow_unmounted(&self) -> Result<()> {
        if self.kind()?.is_some_and(|kind| is_ext(&kind)) {
            self.tools.run_allowing("e2fsck", &[&"-f", &"-p", &self.device], &[FSCK_REPAIRED])?;
            self.tools.run("resize2fs", &[&self.device])?;
        }
        Ok(())
    }

    pub fn grow_mounted(&self, at: &Path) -> Result<()> {
        match self.kind()?.unwrap_or_default().as_str() {
            "xfs" => self.tools.run("xfs_growfs", &[&"-d", &at]).map(drop),
            kind if is_ext(kind) => self.tools.run("resize2fs", &[&self.device]).map(drop),
            kind => Err(Error(format!("a file system of the type {kind:?} cannot be grown"))),
        }
    }
}

pub fn mount(tools: &Tools, kind: &str, source: &Path, target: &Path, options: &[&str]) -> Result<()> {
    fs::create_dir_all(target).map_err(Error::at("make", target))?;
    let options = if options.is_empty() { "defaults".into() } else { options.join(",") };
    tools.run("mount", &[&"-t", &kind, &"-o", &options, &"--", &source, &target]).map(drop)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn only_a_device_that_is_certainly_blank_is_formatted() {
        let folder = tempfile::tempdir().unwrap();
        let (tools, device, mark) =
            (Tools::locking(folder.path()).unwrap(), folder.path().join("disk"), folder.path().join("mark"));
        let disk = FileSystem { tools: &tools, device: &device };
        let wanted =
            Mounting { kind: "xfs", options: &[], is_read_only: false, must_grow: false, formatting_mark: &mark };
        let fresh = || File::create(&device).inspect(|file| file.set_len(8 << 20).unwrap()).unwrap();
        let refusal = |wanted: &Mounting| {
            let (before, error) =
                (fs::read(&device).unwrap(), disk.mount(&folder.path().join("target"), wanted).unwrap_err());
            assert!(before == fs::read(&device).unwrap(), "{error}");
            error.to_string()
        };
        for at in [0, (8 << 20) - 1] {
            fresh().write_all_at(b"x", at).unwrap();
            assert!(refusal(&wanted).contains("not blank"));
        }
        fresh().write_all_at(&[0x55, 0xaa], 510).unwrap();
        assert!(refusal(&wanted).contains("partition table"));
        fresh();
        assert!(refusal(&Mounting { is_read_only: true, ..wanted }).contains("read-only"));
        assert!(refusal(&Mounting { kind: "../sh", ..wanted }).contains("not the name"));
        assert_eq!(disk.format(&Mounting { kind: "", ..wanted }).unwrap(), "ext4");
        assert!(refusal(&wanted).contains("holds ext4"));
    }
}
