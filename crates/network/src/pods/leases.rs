//! Which pod has which address.
//!
//! A lease is a symbolic link named after the address that points at the pod's id, so one system
//! call makes it whole. Nothing is synced: a power cut also ends the pods that the leases describe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ipnet::{Ipv4AddrRange, Ipv4Net};
use rustix::io::Errno;

use crate::error::allow;

/// Points at the address given out last.
const LATEST: &str = "latest";

pub struct Leases {
    folder: PathBuf,
    range: Ipv4Net,
    /// `None` for an address that is in use by a pod of which we have no record.
    holders: BTreeMap<Ipv4Addr, Option<String>>,
    latest: Ipv4Addr,
}

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("addresses")
}

impl Leases {
    /// Loads the leases of the addresses `in_use` and drops the others, whose pods are gone.
    pub fn open(folder: PathBuf, range: Ipv4Net, in_use: &BTreeSet<Ipv4Addr>) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let target = |path: &Path| fs::read_link(path).ok()?.into_os_string().into_string().ok();
        let mut holders: BTreeMap<_, _> = in_use.iter().map(|address| (*address, None)).collect();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let Ok(address) = entry.file_name().to_string_lossy().parse::<Ipv4Addr>() else { continue };
            match holders.get_mut(&address) {
                Some(holder) => *holder = target(&entry.path()),
                None => fs::remove_file(entry.path())?,
            }
        }
        let latest = target(&folder.join(LATEST)).and_then(|text| text.parse().ok());
        let latest = latest.filter(|address| range.contains(address)).unwrap_or(range.network());
        Ok(Self { folder, range, holders, latest })
    }

    pub fn address_of(&self, id: &str) -> Option<Ipv4Addr> {
        self.holders.iter().find(|(_, holder)| holder.as_deref() == Some(id)).map(|(address, _)| *address)
    }

    pub fn ids(&self) -> Vec<String> {
        self.holders.values().flatten().cloned().collect()
    }

    /// Leases the next free address, going round the range so that a freed one rests. `None` if full.
    pub fn claim(&mut self, id: &str) -> io::Result<Option<Ipv4Addr>> {
        let (network, broadcast) = (self.range.network().to_bits(), self.range.broadcast().to_bits());
        let span = |from, to| Ipv4AddrRange::new(Ipv4Addr::from_bits(from), Ipv4Addr::from_bits(to));
        // The address after the network's is the gateway's.
        let (first, last) = (network + 2, broadcast - 1);
        let latest = self.latest.to_bits().clamp(first - 1, last);
        let mut candidates = span(latest + 1, last).chain(span(first, latest));
        let Some(address) = candidates.find(|address| !self.holders.contains_key(address)) else { return Ok(None) };

        allow(Errno::NOENT, fs::remove_file(self.folder.join(LATEST)))?;
        symlink(address.to_string(), self.folder.join(LATEST))?;
        symlink(id, self.folder.join(address.to_string()))?;
        self.latest = address;
        self.holders.insert(address, Some(id.to_owned()));
        Ok(Some(address))
    }

    pub fn release(&mut self, address: Ipv4Addr) -> io::Result<()> {
        allow(Errno::NOENT, fs::remove_file(self.folder.join(address.to_string())))?;
        self.holders.remove(&address);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(host: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 42, 0, host)
    }

    fn open(folder: &Path, in_use: &[u8]) -> Leases {
        let in_use = in_use.iter().copied().map(address).collect();
        Leases::open(folder.into(), "10.42.0.0/29".parse().unwrap(), &in_use).unwrap()
    }

    fn claim(leases: &mut Leases, ids: &str) -> Vec<Option<u8>> {
        ids.split(' ').map(|id| leases.claim(id).unwrap().map(|address| address.octets()[3])).collect()
    }

    #[test]
    fn a_freed_address_is_the_last_to_be_reused() {
        let folder = tempfile::tempdir().unwrap();
        let mut leases = open(folder.path(), &[]);
        assert_eq!(claim(&mut leases, "a b"), [Some(2), Some(3)]);
        leases.release(address(2)).unwrap();
        assert_eq!(claim(&mut leases, "c d e f g"), [Some(4), Some(5), Some(6), Some(2), None]);
    }

    #[test]
    fn reopening_keeps_live_leases_and_the_place_in_the_range() {
        let folder = tempfile::tempdir().unwrap();
        claim(&mut open(folder.path(), &[]), "../default/a gone");
        // Something that we have no record of is using .5.
        let mut leases = open(folder.path(), &[2, 5]);
        assert_eq!(leases.ids(), ["../default/a"]);
        assert_eq!(leases.address_of("../default/a"), Some(address(2)));
        assert_eq!(claim(&mut leases, "b c d e"), [Some(4), Some(6), Some(3), None]);
    }
}
