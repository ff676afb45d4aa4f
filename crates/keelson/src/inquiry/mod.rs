//! The commands that ask a running cluster about itself, with the rights of a kubeconfig's user.

pub mod dashboard;
pub mod history;
pub mod rollback;

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use http::Method;
use keelson_api::Resource;
use keelson_client::Target;
use keelson_client::remote::{Call, Connector};
use keelson_explain::Explanation;
use serde::{Serialize, de::DeserializeOwned};

use crate::settings::default_data_dir;

#[derive(clap::Args)]
pub struct Access {
    /// The cluster and the user [default: $KUBECONFIG, ~/.kube/config, or the one in the data folder].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// [default: that of the kubeconfig's context]
    #[arg(short, long)]
    namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Subject {
    /// Such as deployment/web. Kinds go by the same names as in kubectl.
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,

    #[command(flatten)]
    access: Access,

    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Access {
    fn connect(&self) -> anyhow::Result<Connector> {
        if let Some(file) = &self.kubeconfig {
            return Ok(Connector::load(file)?);
        }
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<PathBuf> = env::split_paths(&listed).filter(|path| *path != *"").collect();
        if let Some(first) = listed.first() {
            // Missing files are passed over, but never in favour of some other cluster's kubeconfig.
            let present: Vec<&Path> = listed.iter().map(PathBuf::as_path).filter(|path| path.exists()).collect();
            return Ok(if present.is_empty() { Connector::load(first) } else { Connector::load_merged(&present) }?);
        }
        let data_dir = env::var_os("KEELSON_DATA_DIR").map_or_else(default_data_dir, PathBuf::from);
        let usual =
            env::home_dir().map(|home| home.join(".kube/config")).into_iter().chain([data_dir.join("kubeconfig")]);
        let file = usual.into_iter().find(|file| file.exists());
        Ok(Connector::load(&file.context("there is no kubeconfig; name one with --kubeconfig")?)?)
    }
}

/// One object of one cluster.
struct Located {
    connector: Connector,
    resource: Resource,
    namespace: String,
    name: String,
}

impl Subject {
    async fn locate(&self) -> anyhow::Result<Located> {
        let words = self.words.join("/");
        let Some((kind, name)) = words.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
        else {
            bail!("{words:?} must be a kind and a name, such as deployment/web");
        };
        let connector = self.access.connect()?;
        let resource = connector.resource_called(kind).await?;
        let resource =
            resource.with_context(|| format!("the cluster has no kind {kind:?}; see `kubectl api-resources`"))?;
        let namespace = self.access.namespace.as_deref().unwrap_or(connector.namespace()).into();
        Ok(Located { connector, resource, namespace, name: name.into() })
    }

    fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text =
            if self.output == Format::Json { serde_json::to_string_pretty(answer)? + "\n" } else { text(answer) };
        match io::stdout().write_all(text.as_bytes()) {
            // The reader, such as `head`, has had enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

impl Located {
    async fn ask<T: DeserializeOwned>(
        &self,
        question: &str,
        method: Method,
        query: &[(&str, &str)],
    ) -> anyhow::Result<T> {
        let call =
            Call::about(question, method, Target::collection(&self.resource, &self.namespace).named(&self.name))?;
        let call = query.iter().fold(call, |call, (name, value)| call.query(name, value));
        Ok(serde_json::from_slice(&self.connector.fetch(&call).await?)?)
    }
}

pub async fn why(subject: Subject) -> anyhow::Result<()> {
    let explanation: Explanation = subject.locate().await?.ask("why", Method::GET, &[]).await?;
    subject.print(&explanation, Explanation::to_string)
}
