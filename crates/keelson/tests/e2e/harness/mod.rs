//! Starts clusters and talks to them. Use it inside `keelson_testbed::in_host`.

mod browser;
mod http;
mod peer;
pub mod shorthand;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use keelson_auth::{Authority, Validity};
use keelson_testbed::{run, wait_until};
use tempfile::TempDir;

pub use self::browser::{Browser, Dashboard};
pub use self::http::Api;
pub use self::peer::{Peer, Seen};

pub const KEELSON: &str = env!("CARGO_BIN_EXE_keelson");
pub const CONTROL_PLANE: &str = "api,controllers,scheduler";

pub fn keelson() -> Command {
    Command::new(KEELSON)
}

pub fn client(program: &str, kubeconfig: &Path, home: &Path) -> Command {
    let path = std::env::home_dir().unwrap().join(".cache/keelson-testbed/clients/bin").join(program);
    assert!(path.exists(), "{} is missing: run `make test`, which fetches it", path.display());
    let mut command = Command::new(path);
    command.env("KUBECONFIG", kubeconfig).env("HOME", home);
    command
}

#[track_caller]
pub fn shell(script: &str) -> String {
    run(Command::new("sh").args(["-c", script]))
}

/// How often a seeded test repeats: `usual`, unless the variable says otherwise.
pub fn count_from(variable: &str, usual: usize) -> usize {
    std::env::var(variable).map_or(usual, |text| text.parse().unwrap())
}

/// Runs a command that must fail, and gives what it said.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} succeeded: {}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// One `keelson up`. It is killed when this is dropped, and a failing test prints its log.
pub struct Cluster {
    pub api: Api,
    /// For the next restart.
    pub environment: Vec<(&'static str, &'static str)>,
    /// The words that come before `up`, likewise.
    pub program: Vec<String>,
    process: Child,
    flags: Vec<String>,
    folder: TempDir,
}

impl Cluster {
    /// Returns once the API is ready and, if the controllers run, pods can be made in `default`.
    pub fn start(roles: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let flags: Vec<String> = ["--roles", roles].iter().chain(flags).map(|&flag| flag.into()).collect();
        let program = vec![KEELSON.to_owned()];
        let (process, api) = launch(folder.path(), &program, &flags, &[]);
        if roles.contains("controllers") {
            let account = "/api/v1/namespaces/default/serviceaccounts/default";
            wait_until("the default service account", || api.call("GET", account, None).0 == 200);
        }
        Self { api, environment: Vec::new(), program, process, flags, folder }
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Kills it if it runs, and starts it on the same data.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.api) = launch(self.folder.path(), &self.program, &self.flags, &self.environment);
    }

    /// The same, with more flags from now on.
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.flags.extend(flags.iter().map(|&flag| flag.into()));
        self.restart();
    }

    /// The same, with other roles from now on.
    pub fn restart_as(&mut self, roles: &str) {
        self.flags[1] = roles.into();
        self.restart();
    }

    /// Starts anew, with an empty data folder on a file system of its own. `mount` is a script that gets its path as `$0`.
    pub fn move_to(&mut self, mount: &str) {
        self.kill();
        run(Command::new("sh").args(["-ec", &format!(r#"rm -r "$0"; mkdir "$0"; {mount}"#)]).arg(self.data_dir()));
        self.restart();
    }

    /// A subcommand that works on this cluster's data folder.
    pub fn on_folder(&self, words: &[&str]) -> Command {
        let mut command = keelson();
        command.args(words).arg("--data-dir").arg(self.data_dir());
        command
    }

    /// A subcommand that asks this cluster, as its administrator.
    pub fn ask(&self, words: &[&str]) -> Command {
        let mut command = keelson();
        command.args(words).env("KUBECONFIG", self.data_dir().join("kubeconfig")).stdin(Stdio::null());
        command
    }

    /// Makes a ServiceAccount that has these verbs on these resources of one namespace, and gives its kubeconfig.
    pub fn tenant(&self, namespace: &str, name: &str, verbs: &str, resources: &str) -> PathBuf {
        let there = |words: &[&str]| self.kubectl(&[&["create", "-n", namespace], words].concat());
        there(&["serviceaccount", name]);
        there(&["role", name, "--verb", verbs, "--resource", resources]);
        there(&["rolebinding", name, "--role", name, "--serviceaccount", &format!("{namespace}:{name}")]);
        let (token, file) = (there(&["token", name]), self.folder.path().join(name));
        fs::copy(self.data_dir().join("kubeconfig"), &file).unwrap();
        let configure = |words: &[&str]| run(client("kubectl", &file, self.folder.path()).arg("config").args(words));
        configure(&["set-credentials", name, "--token", token.trim()]);
        configure(&["set-context", "--current", "--user", name, "--namespace", namespace]);
        file
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// A connection with a certificate of the cluster's authority.
    pub fn as_user(&self, user: &str, group: &str) -> Api {
        let authority = Authority::from_pem(&fs::read_to_string(self.data_dir().join("keys/ca.pem")).unwrap()).unwrap();
        let issued = authority.issue_client(user, group, Validity::starting_now(3600)).unwrap();
        self.api.connect_as(Some(issued.joined().as_bytes()))
    }

    pub fn log(&self) -> String {
        read_log(self.folder.path())
    }

    /// `kubectl` or `helm`, pointed at this cluster.
    pub fn client(&self, program: &str) -> Command {
        client(program, &self.data_dir().join("kubeconfig"), self.folder.path())
    }

    /// Runs kubectl, which must succeed, and gives what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        run(self.client("kubectl").args(arguments))
    }

    /// `kubectl apply`.
    #[track_caller]
    pub fn apply(&self, manifest: &str) -> String {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(manifest.as_bytes()).unwrap();
        run(self.client("kubectl").args(["apply", "-f"]).arg(file.path()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            println!("--- keelson's log\n{}", self.log());
        }
    }
}

fn read_log(folder: &Path) -> String {
    String::from_utf8_lossy(&fs::read(folder.join("log")).unwrap()).into_owned()
}

fn launch(folder: &Path, program: &[String], flags: &[String], environment: &[(&str, &str)]) -> (Child, Api) {
    let (data, log) =
        (folder.join("data"), File::options().create(true).append(true).open(folder.join("log")).unwrap());
    // It is written once the API serves.
    let kubeconfig = data.join("kubeconfig");
    let _ = fs::remove_file(&kubeconfig);
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]).envs(environment.iter().copied());
    let mut process =
        command.arg("up").arg("--data-dir").arg(&data).args(flags).stdin(Stdio::null()).stderr(log).spawn().unwrap();
    wait_until("the kubeconfig", || {
        assert!(process.try_wait().unwrap().is_none(), "keelson has ended:\n{}", read_log(folder));
        kubeconfig.exists()
    });
    let api = Api::from_kubeconfig(&kubeconfig);
    assert_eq!(api.request("GET", "/readyz").send().unwrap().status(), 200);
    (process, api)
}
