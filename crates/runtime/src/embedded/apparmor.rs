//! Chooses a container's AppArmor profile, and loads the default one.

use std::io::{Seek, Write};
use std::{fs, process::Command};

use parking_lot::Mutex;

use crate::error::Context;
use crate::{AppArmor, Error, Result};

const DEFAULT: &str = "keelson-default";
const RULES: &str = "
profile keelson-default flags=(attach_disconnected, mediate_deleted) {
  file, network, capability, umount,
  signal (receive) peer=unconfined,
  signal (send, receive) peer=keelson-default,
  ptrace (read, readby, trace, tracedby) peer=keelson-default,
  ptrace (readby, tracedby) peer=unconfined,

  deny mount,
  deny /proc/{sysrq-trigger,kcore,kmem,mem} rwklx,
  deny /proc/sys/{abi,debug,dev,fs,user,vm}/** w,
  deny /proc/sys/kernel/{[^s],s[^h]}** w,
  deny /sys/{block,bus,class,dev,devices,kernel,module,power}/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
";

/// `None` leaves the container unconfined. Blocks.
pub fn profile(wanted: Option<&AppArmor>) -> Result<Option<String>> {
    let is_enabled = || libcontainer::apparmor::is_enabled().unwrap_or(false);
    match wanted {
        Some(AppArmor::Unconfined) => Ok(None),
        None if !is_enabled() => Ok(None),
        None => Ok(load_default().ok()),
        _ if !is_enabled() => {
            Err(Error::Invalid("the container asks for AppArmor, which this host has not enabled".into()))
        }
        Some(AppArmor::RuntimeDefault) => load_default().map(Some),
        Some(AppArmor::Localhost(name)) if is_loaded(name) => Ok(Some(name.clone())),
        Some(AppArmor::Localhost(name)) => Err(Error::Invalid(format!("the AppArmor profile {name:?} is not loaded"))),
    }
}

fn is_loaded(name: &str) -> bool {
    let loaded = fs::read_to_string("/sys/kernel/security/apparmor/profiles").unwrap_or_default();
    loaded.lines().any(|line| line.rsplit_once(" (").is_some_and(|(own, _)| own == name))
}

fn load_default() -> Result<String> {
    static LOADING: Mutex<()> = Mutex::new(());
    let (_alone, doing) = (LOADING.lock(), "load the default AppArmor profile with apparmor_parser");
    if !is_loaded(DEFAULT) {
        let mut rules = tempfile::tempfile().context(doing)?;
        rules.write_all(RULES.as_bytes()).and_then(|()| rules.rewind()).context(doing)?;
        let parsed =
            Command::new("apparmor_parser").args(["--replace", "--skip-cache"]).stdin(rules).output().context(doing)?;
        if !parsed.status.success() {
            return Err(String::from_utf8_lossy(&parsed.stderr).trim()).context(doing);
        }
    }
    Ok(DEFAULT.into())
}
