//! Where pods' files live.
//!
//! The paths are those of Kubernetes, so a kubelet may have pods there too. A ledger says which are ours: one link
//! for each pod, named by its UID and leading to its logs, made before the folders and removed after them.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{Str, names};
use keelson_volumes::remove_tree;

use crate::allotment::Allotment;
use crate::{Error, plugins};

pub const ROOT: &str = "/var/lib/kubelet";
const ALLOTMENT: &str = "allotment.json";
const PODS: &str = "/var/lib/kubelet/pods";
const LOGS: &str = "/var/log/pods";
pub const SECCOMP_PROFILES: &str = "/var/lib/kubelet/seccomp";
const LONGEST_FILE_NAME: usize = 255;

#[derive(Clone, Debug)]
pub struct PodFolders {
    pub root: PathBuf,
    pub logs: PathBuf,
    entry: PathBuf,
}

impl PodFolders {
    /// `None` if the UID cannot name a file.
    pub fn new(ledger: &Path, pod: &ObjectMeta) -> Option<Self> {
        if pod.uid.is_empty() || names::path_segment(&pod.uid).is_err() {
            return None;
        }
        let room = LONGEST_FILE_NAME.saturating_sub(pod.namespace.len() + pod.uid.len() + 2);
        let name = pod.name.get(..room).unwrap_or(&pod.name);
        Some(Self {
            root: Path::new(PODS).join(&*pod.uid),
            logs: Path::new(LOGS).join(format!("{}_{name}_{}", pod.namespace, pod.uid).replace('/', "_")),
            entry: ledger.join(&*pod.uid),
        })
    }

    pub fn hosts_file(&self) -> PathBuf {
        self.root.join("etc-hosts")
    }

    pub fn termination_file(&self, container: &str, attempt: u32) -> PathBuf {
        self.root.join("containers").join(container).join(attempt.to_string())
    }

    /// Relative to `logs`.
    pub fn log_file(container: &str, attempt: u32) -> PathBuf {
        Path::new(container).join(format!("{attempt}.log"))
    }

    pub fn create(&self) -> io::Result<()> {
        allow(ErrorKind::AlreadyExists, symlink(&self.logs, &self.entry))?;
        fs::create_dir_all(&self.logs)?;
        fs::create_dir_all(PODS)?;
        allow(ErrorKind::AlreadyExists, DirBuilder::new().mode(0o750).create(&self.root))
    }

    pub fn save(&self, allotment: &Allotment) -> io::Result<()> {
        self.create()?;
        let (draft, path) = (self.root.join("allotment.new"), self.root.join(ALLOTMENT));
        fs::write(&draft, serde_json::to_vec(allotment)?).and_then(|()| fs::rename(draft, path))
    }

    pub fn allotment(&self) -> Option<Allotment> {
        serde_json::from_slice(&fs::read(self.root.join(ALLOTMENT)).ok()?).ok()
    }

    /// Removes what belongs to one run of a container.
    pub fn remove_run(&self, container: &str, attempt: u32) -> io::Result<()> {
        let log = self.logs.join(Self::log_file(container, attempt));
        rotated_logs(&log).iter().chain([&log]).try_for_each(|file| remove_tree(file))?;
        remove_tree(&self.termination_file(container, attempt))
    }

    pub fn remove(&self) -> io::Result<()> {
        remove_entry(&self.entry)
    }
}

/// The earlier parts of a log, oldest first.
pub fn rotated_logs(log: &Path) -> Vec<PathBuf> {
    let start = format!("{}.", log.display());
    let beside = fs::read_dir(log.with_file_name("")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut parts: Vec<PathBuf> = beside.filter(|path| path.to_string_lossy().starts_with(&start)).collect();
    parts.sort();
    parts
}

fn remove_entry(entry: &Path) -> io::Result<()> {
    let (logs, uid) = match (fs::read_link(entry), entry.file_name()) {
        (Ok(logs), Some(uid)) => (logs, uid),
        (other, _) => return allow(ErrorKind::NotFound, other.map(drop)),
    };
    remove_tree(&Path::new(PODS).join(uid))?;
    logs.file_name().map_or(Ok(()), |name| remove_tree(&Path::new(LOGS).join(name)))?;
    fs::remove_file(entry)
}

/// The UIDs of the pods that have folders.
pub fn recorded(ledger: &Path) -> io::Result<Vec<Str>> {
    fs::read_dir(ledger)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}

/// Removes the folders and mounts of every pod that the agent with this state ran. Its containers must be gone.
pub fn reset(state_dir: &Path) -> Result<(), Error> {
    let failed = |path: &Path, cause| Error::Host { action: format!("remove {}", path.display()), cause };
    let uids = match recorded(state_dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        listed => listed.map_err(|cause| failed(state_dir, cause))?,
    };
    for uid in uids {
        remove_entry(&state_dir.join(&*uid)).map_err(|cause| failed(&Path::new(PODS).join(&*uid), cause))?;
    }
    plugins::remove_files();
    for shared in Path::new(PODS).ancestors().take(2).chain([Path::new(LOGS)]) {
        // Fails, as it should, where another program has files.
        let _ = fs::remove_dir(shared);
    }
    fs::remove_dir(state_dir).map_err(|cause| failed(state_dir, cause))
}

fn allow(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}
