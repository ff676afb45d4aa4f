//! `--apply`: reads manifests before the cluster starts, and applies them once it is up.

use std::path::{Path, PathBuf};
use std::{fs, time::Duration};

use anyhow::{Context, bail, ensure};
use keelson_api::{ApiError, BuiltIn, ObjectKey, Resource, json, yaml};
use keelson_client::{Client, Patch, Target};
use serde_json::Value;

/// An object may need one that comes later, or that a controller makes, such as a namespace's service account.
const RETRY_PAUSES_MS: [u64; 7] = [0, 20, 50, 100, 300, 1000, 3000];

pub struct Manifest {
    file: PathBuf,
    resource: &'static Resource,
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
    for (index, text) in yaml::documents(&fs::read(file)?)?.iter().enumerate() {
        let mut document: Value = serde_json::from_str(text)?;
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let items = document.get_mut("items").filter(|_| is_list).and_then(Value::as_array_mut).map(std::mem::take);
        for object in items.unwrap_or_else(|| vec![document]) {
            manifests.push(manifest(file, object).with_context(|| format!("in object {}", index + 1))?);
        }
    }
    Ok(())
}

fn manifest(file: &Path, mut configuration: Value) -> anyhow::Result<Manifest> {
    let (Some(api_version), Some(kind)) = (configuration["apiVersion"].as_str(), configuration["kind"].as_str()) else {
        bail!("apiVersion or kind is missing");
    };
    let built_in = BuiltIn::of_kind(api_version, kind).filter(|built_in| built_in.verbs.contains(&"patch"));
    let built_in = built_in.with_context(|| format!("{api_version} has no kind {kind} that can be applied"))?;
    let mut object = (built_in.create)();
    let remarks = json::read_value(&mut *object, &configuration)?;
    ensure!(remarks.is_empty(), "{}", remarks.join(", "));

    let (resource, mut key) = (&built_in.resource, object.meta().key());
    ensure!(!key.name.is_empty(), "metadata.name is missing");
    if !resource.namespaced {
        key.namespace.clear();
    } else if key.namespace.is_empty() {
        key.namespace = "default".into();
    }
    // A manifest that was saved from a cluster still has these.
    if let Some(metadata) = configuration["metadata"].as_object_mut() {
        metadata.retain(|name, _| !matches!(name.as_str(), "uid" | "resourceVersion" | "managedFields"));
    }
    Ok(Manifest { file: file.into(), resource, key, configuration })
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
        for manifest in std::mem::take(&mut waiting) {
            let target = Target::collection(manifest.resource, &manifest.key.namespace).named(&manifest.key.name);
            let patch = Patch::Apply { configuration: manifest.configuration.clone(), force: true };
            match client.transport().patch(target, patch).await {
                Ok(_) => {}
                Err(error) if matches!(error.code(), 403 | 404) && round + 1 < RETRY_PAUSES_MS.len() => {
                    waiting.push(manifest)
                }
                Err(error) => refused.push((manifest, error)),
            }
        }
    }
    for (Manifest { file, resource, key, .. }, error) in &refused {
        tracing::error!("cannot apply {} {key} from {}: {error}", resource.kind, file.display());
    }
    if total > 0 {
        tracing::info!("applied {} of {total} objects", total - refused.len());
    }
}
