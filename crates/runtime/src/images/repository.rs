//! Reads one repository of a registry over HTTP, and logs in whenever an answer asks for that.

use std::time::Duration;

use http_auth::{ChallengeParser, ChallengeRef};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use super::Digest;
use super::format::{MANIFEST_TYPES, MAX_DOCUMENT_BYTES};
use super::reference::Version;
use super::registries::Route;
use crate::error::Context;
use crate::{Credentials, Error, Result};

/// How much of a registry's own words goes into an error.
const MAX_REASON_CHARS: usize = 300;

/// Lasts for one pull, so that no login outlives its pull and an idle node holds no TLS state.
pub(super) struct Repository {
    client: Client,
    /// Such as `https://HOST/v2/NAME/`.
    base: Url,
    name: String,
    credentials: Option<Credentials>,
    /// What answered the latest challenge.
    login: Mutex<Option<Credentials>>,
}

impl Repository {
    pub fn new(route: Route) -> Result<Self> {
        // Fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring is the one provider of this project")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(Duration::from_secs(120))
            .user_agent(concat!("keelson/", env!("CARGO_PKG_VERSION")))
            .tls_danger_accept_invalid_certs(route.skips_verification)
            .tls_certs_merge(route.authorities()?);
        let client = if route.reference.is_loopback() { client.no_proxy() } else { client };
        Ok(Self {
            client: client.build().context("set up HTTPS")?,
            base: route.url().parse().context("read the registry's address")?,
            name: route.reference.repository,
            // A password waits for a challenge, which may send it to a token server instead.
            login: route.credentials.clone().filter(|given| matches!(given, Credentials::Bearer(_))).into(),
            credentials: route.credentials,
        })
    }

    pub async fn manifest(&self, version: &Version) -> Result<Vec<u8>> {
        let path = match version {
            Version::Tag(tag) => format!("manifests/{tag}"),
            Version::Digest(digest) => format!("manifests/{digest}"),
        };
        document(self.get(&path, &MANIFEST_TYPES.join(", ")).await?).await
    }

    pub async fn blob(&self, digest: &Digest) -> Result<Response> {
        self.get(&format!("blobs/{digest}"), "*/*").await
    }

    async fn get(&self, path: &str, accepted: &str) -> Result<Response> {
        let request = |url: &str| self.client.get(url).header(ACCEPT, accepted);
        let login = self.login.lock().clone();
        let mut answer = send(request(&format!("{}{path}", self.base)), login.as_ref()).await?;
        // The registry may ask for a login, and then a host that it redirects to, which gets no credentials.
        for is_own in [true, false] {
            if answer.status() == StatusCode::UNAUTHORIZED
                && (answer.url().origin() == self.base.origin()) == is_own
                && let Some(login) = self.meet_challenge(&answer, self.credentials.as_ref().filter(|_| is_own)).await?
            {
                answer = send(request(answer.url().as_str()), Some(&login)).await?;
                if is_own {
                    *self.login.lock() = Some(login);
                }
            }
        }
        successful(answer).await
    }

    /// What to repeat a refused request with, if anything could help.
    async fn meet_challenge(&self, refusal: &Response, given: Option<&Credentials>) -> Result<Option<Credentials>> {
        if let Some(Credentials::Bearer(_)) = given {
            return Ok(None);
        }
        match bearer_challenge(refusal) {
            Some(challenge) => self.token(&challenge, given).await.map(Some).context("log in"),
            None => Ok(given.cloned()),
        }
    }

    async fn token(&self, challenge: &ChallengeRef<'_>, given: Option<&Credentials>) -> Result<Credentials> {
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let mut server: Url = parameter("realm").unwrap_or_default().parse().context("read the challenge's realm")?;
        let scopes = parameter("scope").unwrap_or_else(|| format!("repository:{}:pull", self.name));
        server
            .query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .extend_pairs(scopes.split_whitespace().map(|scope| ("scope", scope)));
        let answer = document(successful(send(self.client.get(server), given).await?).await?).await?;
        let grant: Value = serde_json::from_slice(&answer).context("read the token")?;
        let token = ["token", "access_token"].iter().find_map(|key| grant[key].as_str().filter(|own| !own.is_empty()));
        let token = token.ok_or_else(|| Error::Failed("the token server's answer holds no token".into()))?;
        Ok(Credentials::Bearer(token.into()))
    }
}

fn bearer_challenge(refusal: &Response) -> Option<ChallengeRef<'_>> {
    let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
    let mut challenges = headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok));
    challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
}

async fn send(request: RequestBuilder, login: Option<&Credentials>) -> Result<Response> {
    let request = match login {
        None => request,
        Some(Credentials::Password { username, password }) => request.basic_auth(username, Some(password)),
        Some(Credentials::Bearer(token)) => request.bearer_auth(token),
    };
    request.send().await.context("get an answer")
}

async fn successful(answer: Response) -> Result<Response> {
    let status = answer.status();
    if status.is_success() {
        return Ok(answer);
    }
    let body: Value = serde_json::from_slice(&document(answer).await.unwrap_or_default()).unwrap_or_default();
    let reason = body["errors"][0]["message"].as_str().map(|reason| format!(": {reason:.MAX_REASON_CHARS$}"));
    Err(Error::Failed(format!("the answer is {status}{}", reason.unwrap_or_default())))
}

async fn document(mut answer: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = answer.chunk().await.context("read the answer")? {
        bytes.extend(chunk);
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(Error::Invalid("the answer is larger than 8 MiB".into()));
        }
    }
    Ok(bytes)
}
