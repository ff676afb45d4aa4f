//! Chooses and opens the store, and moves a cluster from one to the other.

use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

use anyhow::{Context, ensure};
use keelson_grpc::Trust;
use keelson_store::{DataFolder, EtcdSettings, Purpose, Store};

use crate::credentials;
use crate::settings::DataDir;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Backend {
    Sqlite,
    Etcd,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreSettings {
    /// Where objects are kept: in the data folder, or in an etcd that several servers can share.
    #[arg(long, env = "KEELSON_STORE", default_value = "sqlite")]
    store: Backend,

    #[command(flatten)]
    etcd: EtcdFlags,
}

#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct EtcdFlags {
    /// The members of the etcd cluster. The first that works is used.
    #[arg(long, env = "KEELSON_ETCD_SERVERS", value_name = "URL", value_delimiter = ',')]
    etcd_servers: Vec<String>,

    /// The authority of the members' certificates.
    #[arg(long, env = "KEELSON_ETCD_CAFILE", value_name = "FILE")]
    etcd_cafile: Option<PathBuf>,

    /// The certificate to show to etcd.
    #[arg(long, env = "KEELSON_ETCD_CERTFILE", value_name = "FILE")]
    etcd_certfile: Option<PathBuf>,

    /// Its key.
    #[arg(long, env = "KEELSON_ETCD_KEYFILE", value_name = "FILE")]
    etcd_keyfile: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Migration {
    #[command(flatten)]
    data_dir: DataDir,

    #[command(flatten)]
    etcd: EtcdFlags,
}

impl EtcdFlags {
    fn trust(&self) -> anyhow::Result<Trust> {
        ensure!(!self.etcd_servers.is_empty(), "--etcd-servers must name the members of the etcd cluster");
        let scheme = if self.etcd_cafile.is_some() { "https://" } else { "http://" };
        ensure!(
            self.etcd_servers.iter().all(|url| url.starts_with(scheme)),
            "--etcd-servers must all start with https:// and have --etcd-cafile, or all with http:// and not have it"
        );
        ensure!(
            self.etcd_certfile.is_some() == self.etcd_keyfile.is_some(),
            "--etcd-certfile and --etcd-keyfile need each other"
        );
        ensure!(self.etcd_certfile.is_none() || self.etcd_cafile.is_some(), "--etcd-certfile needs --etcd-cafile");
        let read = |flag: &str, file: &Option<PathBuf>, parse: fn(&[u8]) -> Result<String, keelson_auth::KeyError>| {
            let Some(file) = file else { return Ok(None) };
            let pem = fs::read(file).map_err(anyhow::Error::from).and_then(|pem| Ok(parse(&pem)?.into_bytes()));
            pem.map(Some).with_context(|| format!("cannot use {flag} {}", file.display()))
        };
        let certificate = read("--etcd-certfile", &self.etcd_certfile, keelson_auth::certificates_in)?;
        Ok(Trust {
            authorities: read("--etcd-cafile", &self.etcd_cafile, keelson_auth::certificates_in)?.unwrap_or_default(),
            identity: certificate.zip(read("--etcd-keyfile", &self.etcd_keyfile, keelson_auth::key_in)?),
        })
    }

    pub fn settings(&self, data_dir: &Path) -> anyhow::Result<EtcdSettings> {
        keelson_auth::install_crypto_provider();
        let keys_fingerprint = credentials::keys_fingerprint(data_dir)?;
        Ok(EtcdSettings { servers: self.etcd_servers.clone(), trust: self.trust()?, keys_fingerprint })
    }
}

impl StoreSettings {
    pub fn is_shared(&self) -> bool {
        self.store == Backend::Etcd
    }

    pub fn purpose(&self) -> Purpose {
        if self.is_shared() { Purpose::Etcd } else { Purpose::Sqlite }
    }

    pub fn check(&self, has_api: bool) -> anyhow::Result<()> {
        let EtcdFlags { etcd_servers, etcd_cafile, etcd_certfile, etcd_keyfile } = &self.etcd;
        if self.is_shared() {
            ensure!(has_api, "--store needs api among --roles");
            return self.etcd.trust().map(drop);
        }
        let is_unset =
            etcd_servers.is_empty() && [etcd_cafile, etcd_certfile, etcd_keyfile].iter().all(|own| own.is_none());
        ensure!(is_unset, "--etcd-servers and etcd's files need --store etcd");
        Ok(())
    }

    pub fn etcd(&self, data_dir: &Path) -> anyhow::Result<Option<EtcdSettings>> {
        self.is_shared().then(|| self.etcd.settings(data_dir)).transpose()
    }

    pub async fn open(&self, folder: &DataFolder) -> anyhow::Result<Store> {
        let codec = Arc::new(credentials::codec(folder.path())?);
        if self.is_shared() && self.etcd.etcd_cafile.is_none() {
            tracing::warn!("etcd is used without TLS, so whoever reaches it controls the cluster");
        }
        let store = match self.etcd(folder.path())? {
            None => Store::open_sqlite(folder, codec)?,
            Some(etcd) => Store::open_etcd(&etcd, codec).await?,
        };
        Ok(folder.dedicate(self.purpose()).map(|()| store)?)
    }
}

/// `keelson migrate`.
pub async fn migrate(Migration { data_dir, etcd }: Migration) -> anyhow::Result<()> {
    let path = data_dir.existing()?;
    let folder = DataFolder::claim(path)?;
    ensure!(folder.purpose()? == Some(Purpose::Sqlite), "{} holds no cluster in SQLite", path.display());
    let store = Store::open_sqlite(&folder, Arc::new(credentials::codec(folder.path())?))?;
    let count = store.copy_to_etcd(&etcd.settings(folder.path())?).await.context("the cluster stays in SQLite")?;
    folder.dedicate(Purpose::Etcd)?;
    println!("moved {count} objects to etcd; from now on, run `keelson up --store etcd` with the same etcd flags");
    Ok(())
}
