use std::path::{Path, PathBuf};

use crate::Result;
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::images::Digest;
use crate::supervisor::protocol::ContainerFiles;

pub const RUN: &str = "/run/keelson";

/// Where the runtime of one data folder keeps things.
#[derive(Debug, Clone)]
pub struct Layout {
    pub data_dir: PathBuf,
    /// A folder for each sandbox, with one inside for each container.
    pub kept: PathBuf,
    /// The same, for what a reboot ends. Its length is fixed, because a socket's path must be short.
    pub run: PathBuf,
    /// Holds the spawner and the supervisors.
    pub supervisors: Cgroup,
}

impl Layout {
    pub fn new(data_dir: &Path) -> Result<Self> {
        // A reset must find its way even after the data folder has been deleted.
        let data_dir =
            data_dir.canonicalize().or_else(|_| std::path::absolute(data_dir)).context_at("find", data_dir)?;
        let digest = Digest::of(data_dir.as_os_str().as_encoded_bytes());
        let instance = &digest.hex()[..10];
        Ok(Self {
            kept: data_dir.join("sandboxes"),
            run: Path::new(RUN).join(instance),
            supervisors: Cgroup::new(&format!("keelson-{instance}"))?,
            data_dir,
        })
    }

    pub fn sandbox(&self, id: &str) -> SandboxFiles {
        SandboxFiles { kept: self.kept.join(id), run: self.run.join(id) }
    }

    /// Has a file named after each cgroup that the runtime made directly below the root.
    pub fn top_cgroups(&self) -> PathBuf {
        self.run.join("cgroups")
    }
}

#[derive(Debug, Clone)]
pub struct SandboxFiles {
    pub kept: PathBuf,
    pub run: PathBuf,
}

impl SandboxFiles {
    pub fn record(&self) -> PathBuf {
        self.kept.join("sandbox.json")
    }

    /// Exists once the sandbox is complete.
    pub fn addresses(&self) -> PathBuf {
        self.run.join("addresses.json")
    }

    pub fn cgroup(&self) -> PathBuf {
        self.run.join("cgroup.json")
    }

    pub fn socket(&self) -> PathBuf {
        self.run.join("socket")
    }

    pub fn shared_memory(&self) -> PathBuf {
        self.run.join("shm")
    }

    pub fn resolv_conf(&self) -> PathBuf {
        self.run.join("resolv.conf")
    }

    pub fn hostname(&self) -> PathBuf {
        self.run.join("hostname")
    }

    pub fn container(&self, id: &str) -> ContainerFiles {
        ContainerFiles { kept: self.kept.join(id), bundle: self.run.join(id) }
    }
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The sandboxes or containers that have a folder in `folder`.
pub fn ids_in(folder: &Path) -> Vec<String> {
    let mut names = crate::files::names_in(folder);
    names.retain(|name| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()));
    names
}
