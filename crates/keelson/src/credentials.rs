//! The keys in the data folder, and the administrator's kubeconfig.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use keelson_api::{Str, Time, names, user::MASTERS, yaml};
use keelson_auth::{Authority, KeyError, TokenSigner, Validity};
use keelson_server::StoredProtobuf;
use keelson_store::write_atomically;
use serde_json::json;

const RETRY_SECONDS: i64 = 30;
pub const KEYS: &str = "keys";
pub const KEY_FILES: [&str; 4] = ["ca.pem", "front-proxy-ca.pem", "tokens.pem", "secrets.key"];

pub fn authority(data_dir: &Path) -> anyhow::Result<Arc<Authority>> {
    load_or_make(data_dir, "ca.pem", Authority::generate, Authority::from_pem).map(Arc::new)
}

/// Apart from the cluster's, so that no certificate that a user can get lets them speak for others.
pub fn front_proxy_authority(data_dir: &Path) -> anyhow::Result<Arc<Authority>> {
    load_or_make(data_dir, "front-proxy-ca.pem", Authority::generate, Authority::from_pem).map(Arc::new)
}

pub fn token_signer(data_dir: &Path) -> anyhow::Result<TokenSigner> {
    load_or_make(data_dir, "tokens.pem", TokenSigner::generate, TokenSigner::from_pem)
}

pub fn codec(data_dir: &Path) -> anyhow::Result<StoredProtobuf> {
    load_or_make(data_dir, "secrets.key", StoredProtobuf::generate_key, StoredProtobuf::with_key)
}

/// Tells whether two servers have the same keys, and gives none of them away.
pub fn keys_fingerprint(data_dir: &Path) -> anyhow::Result<String> {
    authority(data_dir).and(front_proxy_authority(data_dir)).and(token_signer(data_dir)).and(codec(data_dir))?;
    let mut all = String::new();
    for name in KEY_FILES {
        all.extend(fs::read_to_string(data_dir.join(KEYS).join(name))?.split_whitespace());
    }
    Ok(names::digest(all.as_bytes()))
}

/// Names whichever process runs on this folder, among all of the cluster's. Only one can at a time.
pub fn instance(data_dir: &Path, node_name: &str) -> anyhow::Result<Str> {
    let path = data_dir.join("instance");
    let load = || {
        if !path.try_exists()? {
            write_atomically(&path, names::generate(&format!("{node_name}-")).as_bytes())?;
        }
        fs::read_to_string(&path)
    };
    Ok(load().with_context(|| format!("cannot use {}", path.display()))?.trim().into())
}

fn load_or_make<T>(
    data_dir: &Path,
    name: &str,
    generate: fn() -> Result<String, KeyError>,
    parse: fn(&str) -> Result<T, KeyError>,
) -> anyhow::Result<T> {
    let (folder, path) = (data_dir.join(KEYS), data_dir.join(KEYS).join(name));
    let load = || {
        if !path.try_exists()? {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            write_atomically(&path, generate()?.as_bytes())?;
        }
        anyhow::Ok(parse(&fs::read_to_string(&path)?)?)
    };
    load().with_context(|| format!("cannot use the key in {}; restore it from a backup", path.display()))
}

/// Writes the kubeconfig now, and gives the work that writes it again whenever its certificate is due.
pub fn keep_kubeconfig(
    path: PathBuf,
    authority: Arc<Authority>,
    server: SocketAddr,
    seconds: i64,
) -> anyhow::Result<impl Future<Output = ()>> {
    let has_one = path.exists();
    let write = move || {
        let validity = Validity::starting_now(seconds);
        write_kubeconfig(&path, &authority, server, validity).map(|()| validity)
    };
    let again_soon = |error: anyhow::Error| {
        tracing::error!("{error:#}");
        Validity::starting_now(RETRY_SECONDS)
    };
    // A full disk must not keep a server from starting, and from serving reads.
    let mut validity = if has_one { write().unwrap_or_else(again_soon) } else { write()? };
    Ok(async move {
        loop {
            until_due(validity).await;
            validity = write().unwrap_or_else(again_soon);
        }
    })
}

/// Takes a second at the least, so that a renewal that keeps failing does not spin.
pub async fn until_due(validity: Validity) {
    let mut jumps = keelson_client::clock::jumps();
    loop {
        let left = if validity.is_fresh(Time::now()) { validity.renewal().remaining() } else { Duration::ZERO };
        tokio::select! {
            () = tokio::time::sleep(left.max(Duration::from_secs(1))) => {}
            _ = jumps.changed() => {}
        }
        if !validity.is_fresh(Time::now()) {
            return;
        }
    }
}

fn write_kubeconfig(path: &Path, authority: &Authority, server: SocketAddr, validity: Validity) -> anyhow::Result<()> {
    let admin = authority.issue_client("admin", MASTERS, validity)?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "keelson",
        "contexts": [{"name": "keelson", "context": {"cluster": "keelson", "user": "keelson-admin"}}],
        "clusters": [{"name": "keelson", "cluster": {
            "server": format!("https://{server}"),
            "certificate-authority-data": BASE64.encode(authority.certificate_pem()),
        }}],
        "users": [{"name": "keelson-admin", "user": {
            "client-certificate-data": BASE64.encode(admin.certificate),
            "client-key-data": BASE64.encode(admin.key),
        }}],
    });
    write_atomically(path, yaml::from_value(&kubeconfig)?.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))
}
