//! `--apply`: reads manifests before the cluster starts, and applies them once it is up.

use std::path::{Path, PathBuf};
use std::{fs, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use keelson_api::meta::v1::TypeMeta;
use keelson_api::yaml::{self, Outline};
use keelson_api::{ApiError, ApiResult, BuiltIn, Custom, ObjectKey, Resource, json};
use keelson_client::{Client, Patch, Target};
use serde_json::Value;

/// An object may need one that comes later, or that a controller makes, such as a namespace's service account.
const RETRY_PAUSES_MS: [u64; 7] = [0, 20, 50, 100, 300, 1000, 3000];

pub struct Manifest {
    file: PathBuf,
    outline: Outline,
    type_meta: TypeMeta,
    key: ObjectKey,
    configuration: Value,
}

/// A folder gives its `.yaml`, `.yml` and `.json` files in the order of their names, those of inner folders too.
pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        let before = manifests.len();
        read_path(path, &mut manifests)?;
        ensure!(manifests.len() > before, "--apply {} holds no objects", path.display());
    }
    Ok(manifests)
}

fn read_path(path: &Path, manifests: &mut Vec<Manifest>) -> anyhow::Result<()> {
    let context = || format!("cannot apply {}", path.display());
    if !path.is_dir() {
        return read_file(path, manifests).with_context(context);
    }
    let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>).with_context(context)?;
    let is_wanted = |entry: &fs::DirEntry| {
        let is_manifest = entry
            .path()
            .extension()
            .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end.eq_ignore_ascii_case(known)));
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        !is_hidden && (is_manifest || entry.file_type().is_ok_and(|kind| kind.is_dir()))
    };
    let mut inner: Vec<PathBuf> = entries.into_iter().filter(is_wanted).map(|entry| entry.path()).collect();
    inner.sort();
    inner.iter().try_for_each(|path| read_path(path, manifests))
}

fn read_file(file: &Path, manifests: &mut Vec<Manifest>) -> anyhow::Result<()> {
    let text = fs::read(file)?;
    for (document, outline) in yaml::documents(&text)?.iter().zip(Outline::of_documents(&text)) {
        let mut document: Value = serde_json::from_str(document)?;
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = document.get_mut("items").filter(|_| is_list).and_then(Value::as_array_mut).map(std::mem::take);
        let listed = outline.part("items").filter(|_| is_list);
        for (index, object) in items.unwrap_or_else(|| vec![document]).into_iter().enumerate() {
            let own = listed.and_then(|items| items.part(&format!("[{index}]"))).unwrap_or(&outline);
            let placed = |error: anyhow::Error| anyhow!("line {}: {error}", own.line_for(&error.to_string()));
            manifests.push(manifest(file, own, object).map_err(placed)?);
        }
    }
    Ok(())
}

fn manifest(file: &Path, outline: &Outline, mut configuration: Value) -> anyhow::Result<Manifest> {
    let (Some(api_version), Some(kind)) = (configuration["apiVersion"].as_str(), configuration["kind"].as_str()) else {
        bail!("an object needs both an `apiVersion` and a `kind`");
    };
    let (type_meta, group) = (TypeMeta::new(api_version, kind), group_of(api_version));
    let mut object = match BuiltIn::of_kind(api_version, kind).filter(|built_in| built_in.verbs.contains(&"patch")) {
        Some(built_in) => (built_in.create)(),
        None if group.contains('.') && BuiltIn::known().all(|own| own.resource.group != group) => {
            Box::<Custom>::default()
        }
        None => bail!("{api_version} has no kind {kind} that can be applied"),
    };
    let remarks = json::read_value(&mut *object, &configuration)?;
    ensure!(remarks.is_empty(), "{}", remarks.join(", "));
    let key = object.meta().key();
    ensure!(!key.name.is_empty(), "metadata.name is missing");
    // A manifest that was saved from a cluster still has these.
    if let Some(metadata) = configuration["metadata"].as_object_mut() {
        metadata.retain(|name, _| !matches!(name.as_str(), "uid" | "resourceVersion" | "managedFields"));
    }
    Ok(Manifest { file: file.into(), outline: outline.clone(), type_meta, key, configuration })
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Manifest {
    async fn resource(&self, client: &Client) -> ApiResult<Resource> {
        let TypeMeta { api_version, kind } = &self.type_meta;
        if let Some(built_in) = BuiltIn::of_kind(api_version, kind) {
            return Ok(built_in.resource.clone());
        }
        let (group, version) = api_version.split_once('/').unwrap_or_default();
        let mut served = client.transport().discover().await?.into_iter().map(|found| found.resource);
        let undefined = || ApiError::new(404, "NotFound", "no CustomResourceDefinition defines its kind");
        let found = served.find(|own| own.group == group && own.kind == kind).ok_or_else(undefined)?;
        Ok(Resource { version: version.into(), ..found })
    }

    async fn apply(&mut self, client: &Client) -> ApiResult<()> {
        let resource = self.resource(client).await?;
        if !resource.namespaced {
            self.key.namespace.clear();
        } else if self.key.namespace.is_empty() {
            self.key.namespace = "default".into();
        }
        let target = Target::collection(&resource, &self.key.namespace).named(&self.key.name);
        let patch = Patch::Apply { configuration: self.configuration.clone(), force: true };
        client.transport().patch(target, patch).await.map(drop)
    }
}

/// A refusal is logged, and stops neither the other objects nor the cluster.
pub async fn apply(client: Client, manifests: Vec<Manifest>) {
    let (total, mut waiting) = (manifests.len(), manifests);
    let mut refused: Vec<(Manifest, ApiError)> = Vec::new();
    for (round, pause) in RETRY_PAUSES_MS.into_iter().enumerate() {
        if waiting.is_empty() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        for mut manifest in std::mem::take(&mut waiting) {
            match manifest.apply(&client).await {
                Ok(()) => {}
                Err(error) if matches!(error.code(), 403 | 404) && round + 1 < RETRY_PAUSES_MS.len() => {
                    waiting.push(manifest)
                }
                Err(error) => refused.push((manifest, error)),
            }
        }
    }
    for (Manifest { file, outline, type_meta, key, .. }, error) in &refused {
        let line = outline.line_for(&error.to_string());
        tracing::error!("cannot apply {} {key} from {}, line {line}: {error}", type_meta.kind, file.display());
    }
    if total > 0 {
        tracing::info!("applied {} of {total} objects", total - refused.len());
    }
}
