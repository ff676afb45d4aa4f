//! Control groups, on a v1, hybrid or v2 host.

mod devices;
mod limits;
mod usage;

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use self::devices::Grant;
use crate::error::Context;
use crate::files::{names_in, unless_missing};
use crate::{Error, Resources, Result, sys};

pub const MOUNT: &str = "/sys/fs/cgroup";
const NEEDED_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// Hierarchies that only say which service a process belongs to.
const TRACKING: [&str; 2] = ["systemd", "unified"];
/// How long killed processes may take to leave their group.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

static HIERARCHIES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let candidates = names_in(MOUNT.as_ref()).into_iter().map(|name| Path::new(MOUNT).join(name));
    let mounted = |path: &PathBuf| !path.is_symlink() && path.join("cgroup.procs").exists();
    if mounted(&MOUNT.into()) { vec![MOUNT.into()] } else { candidates.filter(mounted).collect() }
});

pub fn is_v2() -> bool {
    HIERARCHIES.first().is_some_and(|first| first == Path::new(MOUNT))
}

pub fn missing_controller() -> Option<&'static str> {
    if is_v2() {
        let offered = read(&Path::new(MOUNT).join("cgroup.controllers"));
        NEEDED_CONTROLLERS.into_iter().find(|name| !offered.split_whitespace().any(|offer| offer == *name))
    } else {
        NEEDED_CONTROLLERS.into_iter().chain(["devices"]).find(|name| !Path::new(MOUNT).join(name).exists())
    }
}

/// A group below the root, by the path that it has in every hierarchy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(path: &str) -> Result<Self> {
        let relative = Path::new(path.trim_start_matches('/'));
        if relative.file_name().is_none() || !relative.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::Invalid(format!("{path:?} is not the path of a cgroup below the root")));
        }
        Ok(Self(relative.to_owned()))
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// The ancestor that lies directly below the root.
    pub fn top(&self) -> Self {
        Self(self.0.iter().take(1).collect())
    }

    pub fn relative_path(&self) -> &Path {
        &self.0
    }

    /// Each hierarchy that has controllers, and this group's folder in it.
    pub fn folders(&self) -> impl Iterator<Item = (&'static Path, PathBuf)> {
        let controlling = HIERARCHIES.iter().filter(|root| !TRACKING.iter().any(|name| root.ends_with(name)));
        controlling.map(|root| (root.as_path(), root.join(&self.0)))
    }

    fn file(&self, controller: &str, name: &str) -> PathBuf {
        Path::new(MOUNT).join(if is_v2() { "" } else { controller }).join(&self.0).join(name)
    }

    pub fn exists(&self) -> bool {
        self.folders().any(|(_, folder)| folder.exists())
    }

    pub fn create(&self, resources: &Resources) -> Result<()> {
        for (root, _) in self.folders() {
            self.create_in(root)?;
        }
        self.write_all(limits::settings(resources, is_v2(), false))
    }

    /// Changes the limits of a group that exists.
    pub fn update(&self, resources: &Resources) -> Result<()> {
        resources.require_memory_above(self.usage())?;
        self.write_all(limits::settings(resources, is_v2(), true))
    }

    /// Lets the groups inside change their limits freely, which on v1 may never exceed their parent's.
    pub(crate) fn lift_limits(&self) -> Result<()> {
        self.update(&Resources::default())
    }

    fn write_all(&self, settings: Vec<limits::Setting>) -> Result<()> {
        settings.into_iter().try_for_each(|limits::Setting { file, value, is_optional }| {
            let path = self.file(file.split('.').next().unwrap_or_default(), &file);
            let written = if is_optional { unless_missing(write(&path, &value)) } else { write(&path, &value) };
            written.context_with(|| format!("set {} to {value}", path.display()))
        })
    }

    fn create_in(&self, root: &Path) -> Result<()> {
        let mut folder = root.to_owned();
        for part in &self.0 {
            let parent = folder.clone();
            folder.push(part);
            if is_v2() {
                hand_down_controllers(&parent)?;
            }
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                result => result.context_at("make the cgroup", &folder)?,
            }
            // A v1 cpuset takes no process until it has CPUs and memory nodes.
            for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| root.ends_with("cpuset")) {
                if read(&folder.join(file)).trim().is_empty() {
                    write(&folder.join(file), &read(&parent.join(file))).context_at("set up", &folder)?;
                }
            }
        }
        Ok(())
    }

    /// Makes the group in every hierarchy and moves a process there, out of its service's reach.
    pub fn take_from_service(&self, pid: u32) -> Result<()> {
        for root in HIERARCHIES.iter() {
            self.create_in(root)?;
            let folder = root.join(&self.0);
            write(&folder.join("cgroup.procs"), &pid.to_string()).context_at("move a process to", &folder)?;
        }
        Ok(())
    }

    /// Moves the calling process, which has one thread, into the group.
    pub fn enter(&self) -> io::Result<()> {
        // Moving a thread spares the machine-wide lock that moving a process takes.
        let file = if is_v2() { "cgroup.procs" } else { "tasks" };
        self.folders().try_for_each(|(_, folder)| write(&folder.join(file), "0"))
    }

    /// Makes running out of memory end all of a container rather than one process, where the
    /// kernel can.
    pub fn kill_together_on_oom(&self) -> Result<()> {
        unless_missing(write(&self.file("memory", "memory.oom.group"), "1")).context("set memory.oom.group")
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let counters = read(&self.file("memory", if is_v2() { "memory.events" } else { "memory.oom_control" }));
        counters.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    /// Sends SIGKILL to every process in the group and below it.
    pub fn kill(&self) {
        if write(&self.file("pids", "cgroup.kill"), "1").is_ok() {
            return;
        }
        for folder in self.subtree() {
            let members = read(&folder.join("cgroup.procs"));
            for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
                let _ = sys::kill(pid, libc::SIGKILL);
            }
        }
    }

    /// Kills what runs in the group, and removes it with all below it.
    pub fn destroy(&self) -> Result<()> {
        let start = Instant::now();
        // Cgroup v1 announces nothing when a group empties, so this retries.
        while let Err(error) = self.remove_empty() {
            if start.elapsed() > EXIT_PATIENCE {
                return Err(error).context_at("remove the cgroup", &self.0);
            }
            self.kill();
            std::thread::sleep(Duration::from_millis(1) + start.elapsed() / 4);
        }
        Ok(())
    }

    /// Removes the group and all below it, as far as they have no processes.
    pub fn remove_empty(&self) -> io::Result<()> {
        let results: Vec<_> = self.subtree().map(|folder| unless_missing(fs::remove_dir(folder))).collect();
        results.into_iter().collect()
    }

    fn subtree(&self) -> impl Iterator<Item = PathBuf> {
        HIERARCHIES.iter().flat_map(|root| deepest_first(&root.join(&self.0)))
    }
}

/// Lets the children of a v2 group have limits.
fn hand_down_controllers(group: &Path) -> Result<()> {
    let control = group.join("cgroup.subtree_control");
    let (offered, enabled) = (read(&group.join("cgroup.controllers")), read(&control));
    let wanted = offered.split_whitespace().filter(|name| !enabled.split_whitespace().any(|on| on == *name));
    let request: String = wanted.map(|name| format!("+{name} ")).collect();
    if request.is_empty() {
        return Ok(());
    }
    // Inside a container the root is an ordinary group, which must first give up its processes.
    if group == Path::new(MOUNT) && group.join("cgroup.type").exists() {
        let leaf = group.join("init");
        for pid in read(&group.join("cgroup.procs")).lines() {
            // A process that has exited cannot move; any other failure shows below.
            let _ = fs::create_dir_all(&leaf).and_then(|()| write(&leaf.join("cgroup.procs"), pid));
        }
    }
    write(&control, &request).context_at("enable the cgroup controllers in", group)
}

fn deepest_first(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| deepest_first(&child.path())).chain([folder.to_owned()]).collect()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    fs::File::options().write(true).open(path)?.write_all(value.as_bytes())
}
