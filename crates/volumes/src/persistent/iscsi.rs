//! iSCSI, through the host's open-iscsi.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use keelson_api::core::v1::ISCSIPersistentVolumeSource;
use keelson_api::{Str, names};

use super::file_system::is_busy;
use super::host::Device;
use super::request::Secrets;
use super::scsi::{CLASSES, Paths, attribute, entries, has_lun, units};
use super::tools::Tools;
use crate::{Error, Result};

const SESSION_EXISTS: i32 = 15;
const NOTHING_FOUND: i32 = 21;
const CHAP_KEYS: [&str; 4] = ["username", "password", "username_in", "password_in"];

pub struct Iscsi<'a> {
    pub tools: &'a Tools,
    pub source: &'a ISCSIPersistentVolumeSource,
    /// This node has no other volume of the target.
    pub is_last: bool,
}

type Words<'a> = &'a [&'a str];

impl Iscsi<'_> {
    fn run(&self, subject: Words, action: Words, codes: &[i32]) -> Result<()> {
        let words: Vec<&dyn AsRef<OsStr>> = subject.iter().chain(action).map(|word| word as _).collect();
        self.tools.run_allowing("iscsiadm", &words, codes).map(drop)
    }

    fn set(&self, subject: Words, name: &str, value: &str) -> Result<()> {
        self.run(subject, &["-o", "update", "-n", name, "-v", value], &[])
    }

    fn set_chap(&self, subject: Words, prefix: &str, secrets: &Secrets) -> Result<()> {
        let given: Vec<_> =
            CHAP_KEYS.iter().filter_map(|key| secrets.get_key_value(&format!("{prefix}.{key}"))).collect();
        if given.is_empty() {
            return Err(Error(format!("CHAP needs a secretRef with {prefix}.username and {prefix}.password")));
        }
        self.set(subject, &format!("{prefix}.authmethod"), "CHAP")?;
        // open-iscsi keeps each setting on a line of a file.
        given
            .into_iter()
            .try_for_each(|(name, value)| self.set(subject, name, value.lines().next().unwrap_or_default()))
    }

    fn portals(&self) -> Vec<&str> {
        let mut all: Vec<&str> =
            self.source.portals.iter().chain([&self.source.target_portal]).map(Str::as_str).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// An initiator's name belongs to an interface, so a volume that has its own gets one made.
    fn interface(&self) -> String {
        match &self.source.initiator_name {
            Some(name) => format!("keelson-{}", &names::digest(format!("{name} {}", self.source.iqn).as_bytes())[..16]),
            None if self.source.iscsi_interface.is_empty() => "default".into(),
            None => self.source.iscsi_interface.to_string(),
        }
    }

    /// Of every LUN of the target.
    fn all_units(&self) -> impl Iterator<Item = PathBuf> {
        let sessions = entries(&Path::new(CLASSES).join("iscsi_session")).into_iter();
        let ours =
            sessions.filter(|session| attribute(&session.join("targetname")).eq_ignore_ascii_case(&self.source.iqn));
        ours.flat_map(|session| entries(&session.join("device"))).flat_map(|target| units(&target))
    }

    fn paths(&self) -> Paths {
        Paths(self.all_units().filter(|unit| has_lun(unit, self.source.lun)).collect())
    }

    fn log_in(&self, portal: &str, interface: &str, secrets: &Secrets) -> Result<()> {
        let node = ["-m", "node", "-T", &self.source.iqn, "-p", portal, "-I", interface];
        if self.source.chap_auth_discovery {
            let discovery = ["-m", "discoverydb", "-t", "sendtargets", "-p", portal, "-I", interface];
            self.run(&discovery, &["-o", "new"], &[])?;
            self.set_chap(&discovery, "discovery.sendtargets.auth", secrets)?;
            // Only to prove who we are: records of the portal's other targets are not ours to make.
            self.run(&discovery, &["--discover", "-o", "nonpersistent"], &[])?;
        }
        self.run(&node, &["-o", "new"], &[SESSION_EXISTS])?;
        // After a reboot the disk may be another node's.
        self.set(&node, "node.startup", "manual")?;
        if self.source.chap_auth_session {
            self.set_chap(&node, "node.session.auth", secrets)?;
        }
        self.run(&node, &["--login"], &[SESSION_EXISTS])?;
        self.run(&node, &["--rescan"], &[])
    }
}

impl Device for Iscsi<'_> {
    fn find(&self) -> Result<Option<PathBuf>> {
        Ok(self.paths().device())
    }

    /// One portal that answers is enough.
    fn connect(&self, secrets: &Secrets) -> Result<PathBuf> {
        let (portals, interface) = (self.portals(), self.interface());
        if let Some(device) = self.find()?.filter(|_| portals.len() == 1) {
            return Ok(device);
        }
        if let Some(name) = &self.source.initiator_name {
            let own = ["-m", "iface", "-I", &interface];
            self.run(&own, &[], &[]).or_else(|_| self.run(&own, &["-o", "new"], &[]))?;
            self.run(&own, &["-o", "update", "-n", "iface.initiatorname", "-v", name], &[SESSION_EXISTS])?;
        }
        let (reached, failed): (Vec<_>, Vec<_>) =
            portals.iter().map(|portal| self.log_in(portal, &interface, secrets)).partition(Result::is_ok);
        if let Some(Err(error)) = failed.into_iter().next() {
            if reached.is_empty() {
                return Err(error);
            }
            tracing::warn!("a portal of {} cannot be used: {error}", self.source.iqn);
        }
        let missing = || Error(format!("the target {} shows no LUN {}", self.source.iqn, self.source.lun));
        Paths::await_device(|| self.paths(), portals.len()).ok_or_else(missing)
    }

    fn refresh_size(&self, _: &Path) -> Result<()> {
        self.paths().refresh_size(self.tools)
    }

    fn disconnect(&self) -> Result<()> {
        self.paths().remove(self.tools)?;
        // The host itself may have mounted another LUN.
        if !self.is_last
            || self.all_units().any(|unit| Paths(vec![unit]).device().is_some_and(|device| is_busy(&device)))
        {
            return Ok(());
        }
        for unit in self.all_units().collect::<Vec<_>>() {
            Paths(vec![unit]).remove(self.tools)?;
        }
        // Through every portal, since the target's earlier volumes may have named others.
        let (target, interface) = (["-m", "node", "-T", &self.source.iqn], self.interface());
        self.run(&target, &["--logout"], &[NOTHING_FOUND])?;
        self.run(&target, &["-o", "delete"], &[NOTHING_FOUND])?;
        // These hold nothing up, and may be gone already.
        for portal in self.portals().into_iter().filter(|_| self.source.chap_auth_discovery) {
            let _ = self.run(&["-m", "discoverydb", "-t", "sendtargets", "-p", portal], &["-o", "delete"], &[]);
        }
        if self.source.initiator_name.is_some() {
            let _ = self.run(&["-m", "iface", "-I", &interface], &["-o", "delete"], &[]);
        }
        Ok(())
    }
}
