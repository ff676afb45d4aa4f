//! Gets a container's image, as its pull policy says.

use std::collections::BTreeMap;
use std::{sync::atomic::Ordering, time::Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_api::core::v1::{Container, Secret};
use keelson_runtime::{Credentials, Error as RuntimeError, Image};
use serde::Deserialize;

use super::Why;
use super::effects::Effects;

impl Effects {
    pub async fn image(&self, container: &Container) -> Result<Image, Why> {
        let (name, policy) = (&container.image, container.image_pull_policy.as_str());
        let present = self.context.runtime.image_status(name).await.map_err(|error| {
            self.warning(Some(container), "InspectFailed", &error);
            let invalid = matches!(error, RuntimeError::InvalidImageName { .. });
            Why::new(if invalid { "InvalidImageName" } else { "ImageInspectError" }, error)
        })?;
        let image = match present {
            Some(image) if policy != "Always" => {
                self.normal(
                    Some(container),
                    "Pulled",
                    &format_args!("Container image {name:?} already present on machine"),
                );
                Ok(image)
            }
            None if policy == "Never" => {
                let message = format!("Container image {name:?} is not present with pull policy of Never");
                self.warning(Some(container), "ErrImageNeverPull", &message);
                Err(Why::new("ErrImageNeverPull", message))
            }
            _ => self.pull(container).await,
        };
        // Even one that was present may be news, if it was imported.
        self.context.images_changed.store(true, Ordering::Relaxed);
        image
    }

    async fn pull(&self, container: &Container) -> Result<Image, Why> {
        let (name, began) = (&container.image, Instant::now());
        self.normal(Some(container), "Pulling", &format_args!("Pulling image {name:?}"));
        let mut logins = self.logins(name).await.into_iter();
        let mut pulled = self.context.runtime.pull_image(name, logins.next()).await;
        while let (Err(_), Some(login)) = (&pulled, logins.next()) {
            pulled = self.context.runtime.pull_image(name, Some(login)).await;
        }
        let image = pulled.map_err(|error| {
            self.warning(Some(container), "Failed", &format_args!("Failed to pull image {name:?}: {error}"));
            Why::new("ErrImagePull", error)
        })?;
        let message =
            format!("Successfully pulled image {name:?} in {:.0?}. Image size: {} bytes.", began.elapsed(), image.size);
        self.normal(Some(container), "Pulled", &message);
        Ok(image)
    }

    async fn logins(&self, image: &str) -> Vec<Credentials> {
        let mut logins = Vec::new();
        for wanted in self.pod.spec.image_pull_secrets.iter().filter(|wanted| !wanted.name.is_empty()) {
            let secret = self.context.client.get::<Secret>(&self.pod.metadata.namespace, &wanted.name).await;
            match secret.map_err(|error| error.to_string()).and_then(|secret| logins_in(&secret, image)) {
                Ok(found) => logins.extend(found),
                Err(why) => {
                    let message = format!("Pulling without the secret {:?}: {why}", wanted.name);
                    self.warning(None, "FailedToRetrieveImagePullSecret", &message);
                }
            }
        }
        logins
    }
}

/// The name of an image as a status shows it: in full, and by the tag that the spec uses if it has that one.
pub fn shown_name<'a>(image: &'a Image, spec_name: &'a str) -> &'a str {
    let named = |tag: &&String| tag.ends_with(spec_name) || tag.trim_end_matches(":latest").ends_with(spec_name);
    image.tags.iter().find(named).or(image.tags.first()).map_or(spec_name, String::as_str)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
    auth: String,
    registrytoken: String,
}

impl Login {
    fn credentials(self) -> Credentials {
        if !self.registrytoken.is_empty() {
            return Credentials::Bearer(self.registrytoken);
        }
        let joined = BASE64_STANDARD.decode(&self.auth).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair = joined.as_deref().and_then(|joined| joined.split_once(':'));
        let (username, password) = pair.unwrap_or((&self.username, &self.password));
        Credentials::Password { username: username.into(), password: password.into() }
    }
}

/// The secret's logins that cover the image, the most specific first.
fn logins_in(secret: &Secret, image: &str) -> Result<Vec<Credentials>, String> {
    let entries = match (secret.data.get(".dockerconfigjson"), secret.data.get(".dockercfg")) {
        (Some(json), _) => serde_json::from_slice::<DockerConfig>(&json.0).map(|config| config.auths),
        (_, Some(json)) => serde_json::from_slice(&json.0),
        _ => return Err("it has no .dockerconfigjson".into()),
    };
    // The parser's own message could quote a password.
    let entries = entries.map_err(|_| "it does not hold a Docker configuration")?;
    Ok(entries
        .into_iter()
        .rev()
        .filter(|(scope, _)| covers(scope, image))
        .map(|(_, login)| login.credentials())
        .collect())
}

fn covers(scope: &str, image: &str) -> bool {
    let canonical = |host| if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host };
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest);
    let (pattern, prefix) = scope.split_once('/').unwrap_or((scope, ""));
    let prefix = match prefix.split_once('/').unwrap_or((prefix, "")) {
        ("v1" | "v2", rest) => rest,
        _ => prefix,
    };
    let named = image.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
    let (host, repository) = named.unwrap_or(("docker.io", image));
    let [(pattern, pattern_port), (host, port)] =
        [pattern, host].map(canonical).map(|address| address.rsplit_once(':').unwrap_or((address, "")));
    let fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((before, after)) => label.strip_prefix(before).is_some_and(|rest| rest.ends_with(after)),
        None => pattern == label,
    };
    pattern_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(fits)
        && repository.starts_with(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_registry() {
        for (scope, image, expected) in [
            ("https://index.docker.io/v1/", "nginx", true),
            ("docker.io", "team/app:1", true),
            ("docker.io", "reg.example/app", false),
            ("reg.example", "reg.example.org/app", false),
            ("reg.example", "reg.example:5000/app", false),
            ("*.example:5000", "reg.example:5000/app", true),
            ("*.example", "a.b.example/app", false),
            ("reg.example/team", "reg.example/team/app", true),
            ("reg.example/team", "reg.example/other/app", false),
        ] {
            assert_eq!(covers(scope, image), expected, "{scope} {image}");
        }
    }

    #[test]
    fn the_most_specific_login_comes_first() {
        let json =
            r#"{"auths": {"r.example": {"username": "all", "password": "x"}, "r.example/a": {"auth": "bWU6cDp3"}}}"#;
        let secret = Secret { data: [(".dockerconfigjson", json)].into(), ..Secret::default() };
        let login = |username: &str, password: &str| Credentials::Password {
            username: username.into(),
            password: password.into(),
        };
        assert_eq!(logins_in(&secret, "r.example/a/b").unwrap(), [login("me", "p:w"), login("all", "x")]);
    }
}
