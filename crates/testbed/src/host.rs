use std::env;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::debian_package;

/// Ends a test that hangs in something which has no deadline of its own.
const LONGEST_TEST: &str = "30m";
const INSIDE: &str = "KEELSON_TEST_HOST";

/// A throwaway host with its own network, mount, PID, UTS, IPC and cgroup namespaces, and empty
/// `/run`, `/var/lib` and `/var/log`. It has one address and no route out.
///
/// Everything in it ends and is removed when this value is dropped or the test process dies.
pub struct Host {
    keeper: Child,
    pub init_pid: u32,
    scratch: PathBuf,
    /// The cgroups that commands join, one in each hierarchy.
    cgroups: Vec<PathBuf>,
}

impl Host {
    pub const NAME: &str = "node-1";
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 99, 1);

    pub fn start() -> Self {
        Self::start_as(Self::NAME, Self::ADDRESS)
    }

    pub(crate) fn start_as(name: &str, address: Ipv4Addr) -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test makes namespaces: run it as root");
        for package in ["busybox-static", "docker-registry"] {
            debian_package(package);
        }
        let scratch = tempfile::Builder::new().prefix("keelson-host-").tempdir().expect("a scratch folder").keep();
        for folder in ["lib", "log", "tmp"] {
            fs::create_dir(scratch.join(folder)).expect("make the host's folders");
        }
        let roots = make_cgroups(scratch.file_name().expect("a folder name"));
        let mut keeper = Command::new("sh")
            .args(["-c", include_str!("host.sh"), "host"])
            .arg(&scratch)
            .args(&roots)
            .env("HOST_NAME", name)
            .env("HOST_ADDRESS", address.to_string())
            // Out of reach of Ctrl-C, so that it lives to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("start the host");
        let mut line = String::new();
        BufReader::new(keeper.stdout.take().expect("piped")).read_line(&mut line).expect("hear from the host");
        let init_pid = line.trim().parse().expect("the host failed to start; its error is above");
        Self { keeper, init_pid, scratch, cgroups: roots.into_iter().map(settle_in_leaf).collect() }
    }

    /// A command that runs inside the host. The child is a wrapper that passes on the exit status
    /// but not signals: to signal the program, do so from inside, as a body in [`in_host`] can.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        const ENTER: &str = r#"while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit; shift; done
            shift; exec nsenter --net --mount --pid --uts --ipc --cgroup --wdns="$PWD" --target "$@""#;
        let mut command = Command::new("sh");
        command.args(["-c", ENTER, "enter"]).args(&self.cgroups).arg("--").arg(self.init_pid.to_string()).arg(program);
        command.env(INSIDE, "1").env("TMPDIR", self.temp_dir());
        for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(proxy).env_remove(proxy.to_uppercase());
        }
        command
    }

    /// Sockets that `work` opens belong to this host's network.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = fs::File::open(format!("/proc/{}/ns/net", self.init_pid)).expect("open the host's network");
        let enter = || {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None).expect("enter the host's network");
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Runs a script that must succeed, and gives what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        crate::run(self.command("sh").args(["-ec", script]))
    }

    /// A folder that has the same path inside and outside, and goes with the host.
    pub fn temp_dir(&self) -> PathBuf {
        self.scratch.join("tmp")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Waiting closes the keeper's input, which ends the host.
        let _ = self.keeper.wait();
    }
}

/// Makes a cgroup called `name` in every hierarchy, under this process's own so that its limits hold.
fn make_cgroups(name: &OsStr) -> Vec<PathBuf> {
    let top = Path::new("/sys/fs/cgroup");
    let memberships = fs::read_to_string("/proc/self/cgroup").expect("read this process's cgroups");
    let mut made = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let parent = match controllers {
            // A group that has processes, like our own, has no controllers to give to a child.
            "" if top.join("cgroup.controllers").exists() => top.to_owned(),
            "" => top.join(format!("unified{own}")),
            _ => top.join(format!("{}{own}", controllers.trim_start_matches("name="))),
        };
        if !parent.exists() {
            continue;
        }
        if inside_host() && parent == top {
            let offered = fs::read_to_string(top.join("cgroup.controllers")).expect("read the controllers");
            let all: String = offered.split_whitespace().map(|controller| format!("+{controller} ")).collect();
            fs::write(top.join("cgroup.subtree_control"), all).expect("hand the controllers to a host within a host");
        }
        let group = parent.join(name);
        fs::create_dir(&group).expect("make the host's cgroup");
        if controllers.contains("cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(group.join(file), fs::read(parent.join(file)).expect("read a cpuset")).expect("set a cpuset");
            }
        }
        made.push(group);
    }
    made
}

/// On cgroup v2 only a group without processes can hand controllers down, so the host's own move
/// one level below its root. Returns the group that they are in.
fn settle_in_leaf(root: PathBuf) -> PathBuf {
    if !root.join("cgroup.controllers").exists() {
        return root;
    }
    let leaf = root.join("init");
    fs::create_dir(&leaf).expect("make the host's cgroup");
    let members = || fs::read_to_string(root.join("cgroup.procs")).expect("list the host's processes");
    // The host's first process may fork meanwhile.
    while let Some(pid) = members().lines().next() {
        fs::write(leaf.join("cgroup.procs"), pid).expect("move a process of the host");
    }
    leaf
}

pub(crate) fn inside_host() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs the body of the calling `#[test]` on a [`Host`] of its own, by running the test binary
/// again there for this one test. Whatever precedes the call therefore runs twice.
pub fn in_host(body: impl FnOnce()) {
    if inside_host() {
        return body();
    }
    let host = Host::start();
    let test = this_test();
    // A file, because a pipe would stay open for as long as any process that the test left behind.
    let log_path = host.temp_dir().join("test-output");
    let log = fs::File::create(&log_path).expect("make the test's log");
    let mut command = host.command("timeout");
    command
        .arg(LONGEST_TEST)
        .arg(test.get_program())
        .args(test.get_args())
        .stdin(Stdio::null())
        .stdout(log.try_clone().expect("share the log"))
        .stderr(log);
    let status = command.status().expect("run the test in its host");
    let output = String::from_utf8_lossy(&fs::read(log_path).expect("read the test's log")).into_owned();
    print!("{output}");
    assert!(status.success() && output.contains(" 1 passed;"), "the test failed in its host ({status})");
}

/// A command that runs the calling `#[test]` in a new process.
pub fn this_test() -> Command {
    let thread = std::thread::current();
    let mut command = Command::new(env::current_exe().expect("the test binary's path"));
    command.args([
        thread.name().expect("a test's own thread"),
        "--exact",
        "--include-ignored",
        "--nocapture",
        "--color=never",
    ]);
    command
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run;

    #[test]
    fn a_host_is_apart_and_leaves_nothing() {
        let host = Host::start();
        let script = "hostname; ip route; find /run /var/lib /var/log -mindepth 1; sleep 1000 >/dev/null 2>&1 &";
        let seen = run(host.command("sh").args(["-c", script]));
        let lines: Vec<_> = seen.lines().map(str::trim).collect();
        assert_eq!(lines, ["node-1", "192.168.99.0/24 dev eth0 proto kernel scope link src 192.168.99.1"]);

        let mut traces = host.cgroups.clone();
        traces.extend([host.scratch.clone(), format!("/proc/{}", host.init_pid).into()]);
        assert!(traces.iter().all(|path| path.exists()));
        drop(host);
        traces.retain(|path| path.exists());
        assert_eq!(traces, Vec::<PathBuf>::new());
    }

    #[test]
    fn a_host_ends_although_a_process_is_frozen() {
        let host = Host::start();
        host.shell(
            "cd /sys/fs/cgroup
             if [ -d freezer ]; then set -- freezer/held freezer.state FROZEN; else set -- held cgroup.freeze 1; fi
             mkdir $1
             sleep 1000 >/dev/null 2>&1 &
             # Frozen any earlier, it would hold this script's output open.
             until grep -qx sleep /proc/$!/comm; do :; done
             echo $! >$1/cgroup.procs
             echo $3 >$1/$2
             until grep -qx $3 $1/$2; do :; done",
        );
        let init = PathBuf::from(format!("/proc/{}", host.init_pid));
        let ending = std::thread::spawn(|| drop(host));
        crate::wait_until("the host to end", || ending.is_finished());
        assert!(!init.exists());
    }

    #[test]
    #[should_panic(expected = "the test failed in its host")]
    fn a_failure_inside_fails_the_test() {
        in_host(|| std::process::exit(3));
    }
}
