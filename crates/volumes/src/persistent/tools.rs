//! Runs the host's programs on a disk.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use crate::{Error, Result};

/// Holds a lock that each program inherits. One that outlives this process so keeps the next from touching the disk.
pub struct Tools(File);

pub struct Ending {
    pub code: i32,
    pub output: String,
}

impl Tools {
    pub fn locking(folder: &Path) -> Result<Self> {
        File::open(folder).and_then(|lock| lock.lock().map(|()| Self(lock))).map_err(Error::at("lock", folder))
    }

    pub fn run(&self, program: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
        self.run_allowing(program, arguments, &[]).map(|ending| ending.output)
    }

    /// The arguments stay out of any error, since some are passwords.
    pub fn run_allowing(&self, program: &str, arguments: &[&dyn AsRef<OsStr>], codes: &[i32]) -> Result<Ending> {
        let mut search = std::env::var_os("PATH").unwrap_or_default();
        search.push(":/usr/sbin:/sbin:/usr/bin:/bin");
        let mut command = Command::new(program);
        command.args(arguments.iter().map(|own| own.as_ref())).env("PATH", search).env("LC_ALL", "C");
        let ended =
            self.0.try_clone().and_then(|lock| command.stdin(lock).output()).map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error(format!("this node lacks the program {program}; install it")),
                _ => Error(format!("cannot run {program}: {error}")),
            })?;
        let [output, complaint] =
            [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
        match ended.status.code() {
            Some(code) if code == 0 || codes.contains(&code) => Ok(Ending { code, output }),
            _ => Err(Error(format!(
                "{program} failed ({}): {}",
                ended.status,
                if complaint.is_empty() { output } else { complaint }
            ))),
        }
    }
}
