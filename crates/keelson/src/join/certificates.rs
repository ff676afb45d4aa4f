//! A joined node's certificates. It makes their keys itself, and has them signed through the API.

use std::path::{Path, PathBuf};
use std::{fs, io::ErrorKind, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use keelson_api::certificates::v1::CertificateSigningRequest;
use keelson_api::user::{NODES, User};
use keelson_api::{ByteString, Served, Time, addresses::node_server_name};
use keelson_auth::{Credentials, SigningRequest};
use keelson_client::{Client, Selection, Target, WatchEvent};
use keelson_store::write_atomically;

use crate::credentials::until_due;

const SIGNING_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Use {
    Client,
    Serving,
}

pub struct Certificate {
    file: PathBuf,
    node: String,
    purpose: Use,
}

pub fn is_valid(credentials: &Credentials) -> bool {
    credentials.describe().is_ok_and(|(_, validity)| Time::now() < validity.issued.plus_seconds(validity.seconds))
}

impl Certificate {
    pub fn new(folder: &Path, node: &str, purpose: Use) -> Self {
        let file = folder.join(if matches!(purpose, Use::Client) { "client.pem" } else { "serving.pem" });
        Self { file, node: node.into(), purpose }
    }

    pub fn load(&self) -> anyhow::Result<Option<Credentials>> {
        let read = || {
            let held = match fs::read_to_string(&self.file) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                text => Credentials::from_pem(&text?)?,
            };
            let (user, _) = held.describe()?;
            ensure!(user == User::node(&self.node).username, "it is for {user}; go back to that --node-name");
            Ok(Some(held))
        };
        read().with_context(|| format!("cannot use {}", self.file.display()))
    }

    pub fn save(&self, credentials: &Credentials) -> anyhow::Result<()> {
        write_atomically(&self.file, credentials.joined().as_bytes())
            .with_context(|| format!("cannot write {}", self.file.display()))
    }

    pub async fn request(&self, client: &Client) -> anyhow::Result<Credentials> {
        let (signer, usage, hosts) = match self.purpose {
            Use::Client => ("kubernetes.io/kube-apiserver-client-kubelet", "client auth", Vec::new()),
            Use::Serving => ("kubernetes.io/kubelet-serving", "server auth", vec![node_server_name(&self.node)]),
        };
        let (request, key) = SigningRequest::draft(&User::node(&self.node).username, NODES, hosts)?;
        let mut asked = CertificateSigningRequest::default();
        (asked.metadata.generate_name, asked.spec.request) = ("node-".into(), ByteString(request.into_bytes()));
        (asked.spec.signer_name, asked.spec.usages) = (signer.into(), vec!["digital signature".into(), usage.into()]);
        let asked = client.create(asked).await.map_err(|error| match error.code() {
            401 => anyhow!(
                "it does not accept the token or the certificate, which may have expired; join with a new token"
            ),
            _ => error.into(),
        })?;
        let late =
            || format!("nobody has signed the request {}; a server must run the controllers", asked.metadata.name);
        let certificate =
            tokio::time::timeout(SIGNING_PATIENCE, signed(client, &asked)).await.ok().with_context(late)??;
        Ok(Credentials { certificate, key })
    }

    /// Runs for ever, and calls `install` with each new certificate.
    pub async fn keep(
        self,
        client: Client,
        mut held: Option<Credentials>,
        install: impl Fn(&Credentials) -> anyhow::Result<()>,
    ) {
        let mut pause = FIRST_RETRY;
        loop {
            if let Some((_, validity)) = held.as_ref().and_then(|own| own.describe().ok()) {
                until_due(validity).await;
            }
            match self.request(&client).await.and_then(|new| self.save(&new).and_then(|()| install(&new)).map(|()| new))
            {
                Ok(new) => (held, pause) = (Some(new), FIRST_RETRY),
                Err(error) => {
                    tracing::warn!("cannot renew {}, and will try again: {error:#}", self.file.display());
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(SLOWEST_RETRY);
                }
            }
        }
    }
}

async fn signed(client: &Client, asked: &CertificateSigningRequest) -> anyhow::Result<String> {
    let (meta, target) = (&asked.metadata, Target::collection(CertificateSigningRequest::resource(), ""));
    let selection = Selection { fields: format!("metadata.name={}", meta.name), ..Selection::default() };
    let mut watch = client.transport().watch(target, &selection, meta.revision()).await?;
    loop {
        let events = watch.next().await?;
        ensure!(!events.is_empty(), "the server stopped telling of the request {}", meta.name);
        for event in events {
            let WatchEvent::Modified(object) = event else { continue };
            let Some(CertificateSigningRequest { status, .. }) = object.downcast_ref() else { continue };
            if let Some(refusal) = status.conditions.iter().find(|own| own.type_ == "Denied" || own.type_ == "Failed") {
                bail!("the request {} was refused: {}", meta.name, refusal.message);
            }
            if !status.certificate.0.is_empty() {
                return Ok(String::from_utf8(status.certificate.0.clone())?);
            }
        }
    }
}
