//! Mirrors, and how to reach and trust each registry. The form is that of k3s's `registries.yaml`.

use std::{collections::BTreeMap, fs, path::PathBuf};

use reqwest::Certificate;
use serde::Deserialize;

use super::reference::Reference;
use crate::error::Context;
use crate::{Credentials, Error, Result};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registries {
    /// By registry, or `*` for any other.
    mirrors: BTreeMap<String, Option<Mirror>>,
    configs: BTreeMap<String, Config>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mirror {
    endpoint: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    auth: Option<Login>,
    tls: Tls,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Login {
    username: String,
    password: String,
    token: String,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Login(..)")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tls {
    ca_file: Option<PathBuf>,
    insecure_skip_verify: bool,
}

/// One place to ask for an image.
pub(super) struct Route {
    pub reference: Reference,
    is_plain: bool,
    pub credentials: Option<Credentials>,
    pub skips_verification: bool,
    ca_file: Option<PathBuf>,
}

/// Whether it is plain HTTP, the host, and what goes before a repository's name.
fn split(endpoint: &str) -> Result<(bool, &str, &str)> {
    let (scheme, rest) = endpoint.split_once("://").unwrap_or(("https", endpoint));
    let (host, path) = rest.split_once('/').unwrap_or((rest, "v2"));
    let prefix = path.trim_end_matches('/').strip_prefix("v2").or(path.is_empty().then_some(""));
    match prefix.filter(|_| matches!(scheme, "http" | "https") && !host.is_empty()) {
        Some(prefix) => Ok((scheme == "http", host, prefix.trim_start_matches('/'))),
        None => Err(Error::Invalid(format!("the endpoint {endpoint:?} must be http[s]://HOST[:PORT][/v2/PREFIX]"))),
    }
}

impl Registries {
    pub fn check(&self) -> Result<()> {
        let mut endpoints = self.mirrors.values().flatten().flat_map(|mirror| &mirror.endpoint);
        endpoints.try_for_each(|endpoint| split(endpoint).map(drop))?;
        let mut files = self.configs.values().flat_map(|config| &config.tls.ca_file);
        files.try_for_each(|file| fs::metadata(file).map(drop).context_at("read", file))
    }

    /// The mirrors in order, and then the registry itself. A pod's `credentials` go only to the registry that it names.
    pub(super) fn routes(&self, wanted: &Reference, credentials: Option<Credentials>) -> Result<Vec<Route>> {
        let route = |reference: Reference, is_plain: bool| {
            let config = self.configs.get(&reference.registry).or(self.configs.get("*")).cloned().unwrap_or_default();
            let configured = config.auth.map(|Login { username, password, token }| match token.is_empty() {
                true => Credentials::Password { username, password },
                false => Credentials::Bearer(token),
            });
            let credentials = credentials.clone().filter(|_| reference.registry == wanted.registry).or(configured);
            let Tls { ca_file, insecure_skip_verify: skips_verification } = config.tls;
            Route { reference, is_plain, credentials, skips_verification, ca_file }
        };
        let (mirror, mut routes) = (self.mirrors.get(&wanted.registry).or(self.mirrors.get("*")), Vec::new());
        for endpoint in mirror.into_iter().flatten().flat_map(|mirror| &mirror.endpoint) {
            let (is_plain, host, prefix) = split(endpoint)?;
            let repository = format!("{prefix}/{}", wanted.repository).trim_start_matches('/').into();
            routes.push(route(Reference { registry: host.into(), repository, ..wanted.clone() }, is_plain));
        }
        if routes.iter().all(|route| route.reference.registry != wanted.registry) {
            let mut own = route(wanted.clone(), false);
            own.is_plain = wanted.is_loopback() && own.ca_file.is_none() && !own.skips_verification;
            routes.push(own);
        }
        Ok(routes)
    }
}

impl Route {
    pub fn authorities(&self) -> Result<Vec<Certificate>> {
        let Some(file) = &self.ca_file else { return Ok(Vec::new()) };
        Certificate::from_pem_bundle(&fs::read(file).context_at("read", file)?).context_at("read", file)
    }

    /// Where the repository's manifests and blobs are.
    pub fn url(&self) -> String {
        let Reference { registry, repository, .. } = &self.reference;
        // The host in Docker's image names is not the one that serves them.
        let host = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
        format!("{}://{host}/v2/{repository}/", if self.is_plain { "http" } else { "https" })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mirrors_come_first_and_never_see_a_pods_login() {
        let mirrors = json!({
            "docker.io": {"endpoint": ["https://cache.test/v2/hub/", "http://plain.test:5000"]},
            "own.test": {"endpoint": ["http://own.test"]},
        });
        let registries: Registries = serde_json::from_value(json!({"mirrors": mirrors})).unwrap();
        for (image, expected) in [
            (
                "nginx",
                "https://cache.test/v2/hub/library/nginx/, http://plain.test:5000/v2/library/nginx/, https://registry-1.docker.io/v2/library/nginx/ login",
            ),
            ("own.test/a:1", "http://own.test/v2/a/ login"),
            ("localhost:5000/a:1", "http://localhost:5000/v2/a/ login"),
        ] {
            let routes =
                registries.routes(&Reference::parse(image).unwrap(), Some(Credentials::Bearer("a".into()))).unwrap();
            let describe = |own: &Route| own.url() + if own.credentials.is_some() { " login" } else { "" };
            assert_eq!(routes.iter().map(describe).collect::<Vec<_>>().join(", "), expected);
        }
        assert!(split("ftp://a").is_err() && split("https://a/other").is_err());
    }
}
