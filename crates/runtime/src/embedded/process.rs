//! Merges what a container asks for with what its image says.

use std::path::{Path, PathBuf};

use crate::images::RunSettings;
use crate::supervisor::protocol::User;
use crate::{ContainerConfig, Error, Result, Security};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// In the order of their numbers, from 1.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
    TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub fn command(config: &ContainerConfig, image: &RunSettings) -> Result<Vec<String>> {
    let entrypoint = image.entrypoint.as_deref().filter(|words| *words != [""]).unwrap_or_default();
    let words = match (&config.command[..], &config.args[..]) {
        ([], []) => [entrypoint, image.cmd.as_deref().unwrap_or_default()].concat(),
        ([], args) => [entrypoint, args].concat(),
        (command, args) => [command, args].concat(),
    };
    if words.is_empty() {
        return Err(Error::Invalid(
            "there is nothing to run: the image has no command, so give the container one".into(),
        ));
    }
    Ok(words)
}

pub fn environment(config: &ContainerConfig, image: &RunSettings, hostname: &str) -> Result<Vec<String>> {
    let defaults =
        [("PATH", DEFAULT_PATH), ("HOSTNAME", hostname)].into_iter().chain(config.tty.then_some(("TERM", "xterm")));
    let from_image = image.env.iter().flatten().filter_map(|entry| entry.split_once('='));
    let own = config.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let mut merged: std::collections::BTreeMap<_, _> = defaults.chain(from_image).chain(own).collect();
    // An empty HOME is filled in from the image's /etc/passwd.
    merged.retain(|name, value| *name != "HOME" || !value.is_empty());
    let entry = |(name, value): (&str, &str)| {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(Error::Invalid(format!(
                "the environment variable {name:?} has a bad name or a NUL in its value"
            )));
        }
        Ok(format!("{name}={value}"))
    };
    merged.into_iter().map(entry).collect()
}

pub fn working_dir(config: &ContainerConfig, image: &RunSettings) -> PathBuf {
    let own = Some(config.working_dir.as_str()).filter(|dir| !dir.is_empty());
    Path::new("/").join(own.or(image.working_dir.as_deref()).unwrap_or_default())
}

pub fn user(security: &Security, image: &RunSettings) -> User {
    let named = security.user.map(|uid| uid.to_string()).or(image.user.clone()).unwrap_or_default();
    let (user, group) = named.split_once(':').unwrap_or((&named, ""));
    User {
        user: user.to_owned(),
        group: security.group.map_or_else(|| group.to_owned(), |gid| gid.to_string()),
        more_groups: security.supplemental_groups.clone(),
        with_image_groups: !security.strict_supplemental_groups,
    }
}

pub fn stop_signal(config: &ContainerConfig, image: &RunSettings) -> Result<i32> {
    let name = config.stop_signal.as_deref().or(image.stop_signal.as_deref()).filter(|name| !name.is_empty());
    let Some(name) = name else { return Ok(libc::SIGTERM) };
    let upper = name.to_ascii_uppercase();
    let short = upper.trim_start_matches("SIG");
    let real_time = |base: &str, first: i32| match short.strip_prefix(base)? {
        "" => Some(first),
        offset => first.checked_add(offset.parse().ok()?),
    };
    let named = || SIGNALS.split_whitespace().zip(1..).find(|(name, _)| *name == short).map(|(_, number)| number);
    let number =
        short.parse().ok().or_else(|| real_time("RTMIN", 34)).or_else(|| real_time("RTMAX", 64)).or_else(named);
    number.filter(|number| (1..=64).contains(number)).ok_or_else(|| Error::Invalid(format!("{name:?} is not a signal")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_command_replaces_the_image_s_arguments_too() {
        let image = RunSettings { entrypoint: Some(words("entry")), cmd: Some(words("cmd")), ..Default::default() };
        for (own, args, expected) in [("", "", "entry cmd"), ("", "a", "entry a"), ("c", "", "c"), ("c", "a", "c a")] {
            let config = ContainerConfig { command: words(own), args: words(args), ..Default::default() };
            assert_eq!(command(&config, &image).unwrap(), words(expected));
        }
        assert!(command(&Default::default(), &Default::default()).is_err());
    }

    #[test]
    fn reads_stop_signals() {
        for (name, number) in [
            ("", Some(15)),
            ("SIGQUIT", Some(3)),
            ("usr1", Some(10)),
            ("9", Some(9)),
            ("SIGRTMIN+3", Some(37)),
            ("0", None),
            ("X", None),
        ] {
            let image = RunSettings { stop_signal: Some(name.into()), ..Default::default() };
            assert_eq!(stop_signal(&Default::default(), &image).ok(), number, "{name}");
        }
    }
}
