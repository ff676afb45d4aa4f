use std::net::IpAddr;

use super::Digest;
use crate::{Error, Result};

/// An image name in full, completed the way Docker does it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Version {
    Tag(String),
    /// Overrides a tag written next to it.
    Digest(Digest),
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self> {
        Self::try_parse(text)
            .map_err(|reason| Error::InvalidImageName { reference: text.to_owned(), reason: reason.to_owned() })
    }

    fn try_parse(text: &str) -> Result<Self, &'static str> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Digest::try_from(digest.to_owned())?)),
            None => (text, None),
        };
        let (name, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let (registry, repository) = match name.split_once('/') {
            Some(("index.docker.io", rest)) => ("docker.io", rest),
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => ("docker.io", name),
        };
        if name.len() > 255 {
            return Err("a name has at most 255 characters");
        } else if !is_registry(registry) {
            return Err("the registry must be a host name or address, with an optional port");
        } else if !repository.split('/').all(is_path_part) {
            return Err("a repository is lower-case letters and digits, joined by '.', '_', '-' or '/'");
        } else if !is_tag(tag) {
            return Err("a tag is 1 to 128 letters, digits, '_', '.' and '-', and starts with neither of the last two");
        }
        let library = if registry == "docker.io" && !repository.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: registry.to_owned(),
            repository: format!("{library}{repository}"),
            version: digest.map_or_else(|| Version::Tag(tag.to_owned()), Version::Digest),
        })
    }

    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { version: Version::Digest(digest), ..self.clone() }
    }

    pub fn host(&self) -> &str {
        split_port(&self.registry).0.trim_matches(['[', ']'])
    }

    pub fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.version {
            Version::Tag(tag) => write!(f, "{}/{}:{tag}", self.registry, self.repository),
            Version::Digest(digest) => write!(f, "{}/{}@{digest}", self.registry, self.repository),
        }
    }
}

fn split_port(registry: &str) -> (&str, Option<&str>) {
    match registry.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (registry, None),
    }
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = split_port(registry);
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let host_ok = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    host_ok && port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
}

fn is_path_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= 128 && tag.starts_with(word) && tag.chars().all(|c| word(c) || c == '.' || c == '-')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn completes_names() {
        let digest = Digest::of(b"");
        for (short, full, loopback) in [
            ("nginx", "docker.io/library/nginx:latest", false),
            ("index.docker.io/nginx:1.27", "docker.io/library/nginx:1.27", false),
            ("team/a__b--c:V_1", "docker.io/team/a__b--c:V_1", false),
            ("localhost:5000", "docker.io/library/localhost:5000", false),
            ("localhost/app", "localhost/app:latest", true),
            ("[::1]:5000/app", "[::1]:5000/app:latest", true),
            ("127.0.0.1.example.test/app", "127.0.0.1.example.test/app:latest", false),
            (&format!("127.0.0.1:5000/a/b:1@{digest}"), &format!("127.0.0.1:5000/a/b@{digest}"), true),
        ] {
            let reference = Reference::parse(short).unwrap();
            assert_eq!((reference.to_string().as_str(), reference.is_loopback()), (full, loopback));
        }
    }

    #[test]
    fn refuses_malformed_names() {
        for name in ["", "Nginx", "a:", "a:-1", "a//b", "a/../b", "a b", "a@sha256:12", "x.test:http/a", "x.test?/a"] {
            assert!(matches!(Reference::parse(name), Err(Error::InvalidImageName { .. })), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn a_full_name_parses_to_itself(text in "[ab1]{1,2}([./:_@é\\[-]?[ab1]{0,2}){0,5}") {
            if let Ok(reference) = Reference::parse(&text) {
                prop_assert_eq!(Reference::parse(&reference.to_string()).unwrap(), reference);
            }
        }
    }
}
