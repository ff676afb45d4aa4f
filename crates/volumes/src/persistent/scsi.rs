//! SCSI disks as sysfs shows them, so that nothing waits for udev; and Fibre Channel, which needs no more than that.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keelson_api::core::v1::FCVolumeSource;

use super::host::Device;
use super::request::Secrets;
use super::tools::Tools;
use crate::{Error, Result, allow_missing};

pub const CLASSES: &str = "/sys/class";
const PAUSE: Duration = Duration::from_millis(100);
const PAUSES_FOR_A_DISK: usize = 100;
const PAUSES_FOR_MULTIPATH: usize = 50;

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    found.sort();
    found
}

pub fn attribute(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The folders, named `HOST:CHANNEL:TARGET:LUN`, of a target's devices.
pub fn units(target: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(target).into_iter().filter(|unit| unit.join("block").is_dir())
}

pub fn has_lun(unit: &Path, lun: i32) -> bool {
    name_of(unit).ends_with(&format!(":{lun}"))
}

/// All the ways to one disk, as the folders of their SCSI devices.
pub struct Paths(pub Vec<PathBuf>);

impl Paths {
    fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|unit| entries(&unit.join("block"))).map(|disk| name_of(&disk))
    }

    /// Its folder in sysfs.
    fn multipath(&self) -> Option<PathBuf> {
        let mut holders =
            self.names().flat_map(|name| entries(&Path::new(CLASSES).join("block").join(name).join("holders")));
        holders.find(|holder| attribute(&holder.join("dm/uuid")).starts_with("mpath-"))
    }

    pub fn device(&self) -> Option<PathBuf> {
        self.multipath()
            .map(|map| name_of(&map))
            .or_else(|| self.names().next())
            .map(|name| Path::new("/dev").join(name))
    }

    /// Waits for the disk, and if there are or should be several ways to it, a little for multipathd to join them.
    pub fn await_device(find: impl Fn() -> Self, expected: usize) -> Option<PathBuf> {
        let wait = |pauses: usize, holds: &dyn Fn(Self) -> bool| {
            (0..pauses).any(|_| holds(find()) || (std::thread::sleep(PAUSE), false).1)
        };
        if wait(PAUSES_FOR_A_DISK, &|paths| paths.device().is_some_and(|device| device.exists())) {
            wait(PAUSES_FOR_MULTIPATH, &|paths| paths.0.len().max(expected) == 1 || paths.multipath().is_some());
        }
        find().device()
    }

    fn tell_each(&self, file: &str) -> Result<()> {
        self.0
            .iter()
            .map(|unit| unit.join(file))
            .try_for_each(|own| allow_missing(fs::write(&own, "1")).map_err(Error::at("write", &own)))
    }

    pub fn refresh_size(&self, tools: &Tools) -> Result<()> {
        self.tell_each("rescan")?;
        self.multipath().map_or(Ok(()), |map| {
            tools.run("multipathd", &[&"resize", &"map", &attribute(&map.join("dm/name"))]).map(drop)
        })
    }

    pub fn remove(&self, tools: &Tools) -> Result<()> {
        if let Some(map) = self.multipath() {
            tools.run("multipath", &[&"-f", &attribute(&map.join("dm/name"))])?;
        }
        self.tell_each("delete")
    }
}

pub struct FibreChannel<'a> {
    pub tools: &'a Tools,
    pub source: &'a FCVolumeSource,
}

/// The kernel's `naa.6001…` is `36001…` to udev and multipath, whose form Kubernetes takes.
fn is_same_wwid(of_kernel: &str, wanted: &str) -> bool {
    let plain = |text: &str| text.split([' ', '_']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    let known = [("naa.", '3'), ("eui.", '2'), ("t10.", '1')];
    let as_udev = known.iter().find_map(|(start, digit)| Some(format!("{digit}{}", of_kernel.strip_prefix(start)?)));
    !of_kernel.is_empty()
        && as_udev
            .iter()
            .map(String::as_str)
            .chain([of_kernel])
            .any(|own| plain(own).eq_ignore_ascii_case(&plain(wanted)))
}

fn paths_in(classes: &Path, source: &FCVolumeSource) -> Paths {
    let Some(lun) = source.lun.filter(|_| !source.target_wwns.is_empty()) else {
        let units = entries(&classes.join("block")).into_iter().map(|disk| disk.join("device"));
        return Paths(
            units
                .filter(|unit| source.wwids.iter().any(|wanted| is_same_wwid(&attribute(&unit.join("wwid")), wanted)))
                .collect(),
        );
    };
    let bare = |name: &str| name.trim_start_matches("0x").to_lowercase();
    let is_wanted = |port: &PathBuf| {
        source.target_wwns.iter().any(|wanted| bare(wanted) == bare(&attribute(&port.join("port_name"))))
    };
    let ports = entries(&classes.join("fc_transport")).into_iter().filter(is_wanted);
    Paths(ports.flat_map(|port| units(&port.join("device"))).filter(|unit| has_lun(unit, lun)).collect())
}

impl FibreChannel<'_> {
    fn paths(&self) -> Paths {
        paths_in(CLASSES.as_ref(), self.source)
    }
}

impl Device for FibreChannel<'_> {
    fn find(&self) -> Result<Option<PathBuf>> {
        Ok(self.paths().device())
    }

    fn connect(&self, _: &Secrets) -> Result<PathBuf> {
        if self.paths().0.is_empty() {
            // An adapter that cannot scan is not the one with our disk.
            entries(&Path::new(CLASSES).join("scsi_host"))
                .iter()
                .for_each(|host| _ = fs::write(host.join("scan"), "- - -"));
        }
        Paths::await_device(|| self.paths(), 1).ok_or_else(|| Error::new("this node sees no such Fibre Channel disk"))
    }

    fn refresh_size(&self, _: &Path) -> Result<()> {
        self.paths().refresh_size(self.tools)
    }

    fn disconnect(&self) -> Result<()> {
        self.paths().remove(self.tools)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_found_by_its_whole_wwn_and_lun_or_by_its_wwid() {
        let root = tempfile::tempdir().unwrap();
        let disks = [
            ("5001", "1:0:0", 1, "sda", "naa.600a"),
            ("5001", "1:0:0", 11, "sdb", "t10.ATA   disk  7"),
            ("5002", "2:0:0", 1, "sdc", "naa.600a"),
            ("50011", "3:0:0", 1, "sdd", ""),
        ];
        for (port, target, lun, name, wwid) in disks {
            let (folder, block) =
                (root.path().join(format!("fc_transport/target{target}")), root.path().join("block").join(name));
            let unit = folder.join(format!("device/{target}:{lun}"));
            [&unit.join("block").join(name), &block].iter().for_each(|own| fs::create_dir_all(own).unwrap());
            fs::write(folder.join("port_name"), format!("0x{port}\n"))
                .and_then(|()| fs::write(unit.join("wwid"), wwid))
                .unwrap();
            std::os::unix::fs::symlink(unit, block.join("device")).unwrap();
        }
        for (source, expected) in [
            ("targetWWNs: ['5001'], lun: 1", "sda"),
            ("targetWWNs: ['5001', '0x5002'], lun: 1", "sda sdc"),
            ("targetWWNs: ['5002'], lun: 11", ""),
            ("wwids: ['3600A']", "sda sdc"),
            ("wwids: ['1ATA_disk_7']", "sdb"),
            ("wwids: ['', '3600']", ""),
        ] {
            let paths = paths_in(root.path(), &keelson_api::yaml::parse(&format!("{{{source}}}")).unwrap());
            assert_eq!(paths.names().collect::<Vec<_>>().join(" "), expected, "{source}");
        }
    }
}
