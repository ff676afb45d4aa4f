//! Gives each pod a service account, that account's pull secrets, and the volume with its token.

use std::sync::LazyLock;

use keelson_api::core::v1::{Pod, PodSpec, ServiceAccount, Volume, VolumeMount};
use keelson_api::{ApiResult, Object, Str, names, yaml};

use super::{MIRROR_POD, Plugin};
use crate::Request;

const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const VOLUME_PREFIX: &str = "kube-api-access-";
const ONLY_LISTED_SECRETS: &str = "kubernetes.io/enforce-mountable-secrets";

static ACCESS_VOLUME: LazyLock<Volume> = LazyLock::new(|| {
    let text = "
        projected:
          defaultMode: 0644
          sources:
          - serviceAccountToken: {path: token, expirationSeconds: 3607}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}";
    yaml::parse(text).expect("the text is a volume")
});

pub(super) struct ServiceAccounts;

impl Plugin for ServiceAccounts {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { metadata, spec, .. }) = request.created_mut(object) else { return Ok(()) };
        if metadata.annotations.contains_key(MIRROR_POD) {
            let has_credentials = !spec.service_account_name.is_empty() || spec.secrets().next().is_some();
            let refusal = || request.forbidden("a mirror pod may not use a service account or secrets");
            return if has_credentials { Err(refusal()) } else { Ok(()) };
        }
        if spec.service_account_name.is_empty() {
            spec.service_account_name = "default".into();
        }
        spec.service_account = spec.service_account_name.clone();
        let (namespace, name) = (request.namespace, &spec.service_account_name);
        let account = request.get::<ServiceAccount>(namespace, name).ok_or_else(|| {
            request.forbidden(format_args!(
                "error looking up service account {namespace}/{name}: serviceaccount {name:?} not found"
            ))
        })?;
        if spec.automount_service_account_token.or(account.automount_service_account_token) != Some(false) {
            mount_token(spec);
        }
        if spec.image_pull_secrets.is_empty() {
            spec.image_pull_secrets = account.image_pull_secrets.clone();
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let adds_containers = request.creates() || request.subresource == "ephemeralcontainers";
        let Some(Pod { spec, .. }) = object.downcast_ref().filter(|_| adds_containers) else { return Ok(()) };
        let account = request.get::<ServiceAccount>(request.namespace, &spec.service_account_name);
        let is_strict = |account: &ServiceAccount| {
            matches!(account.metadata.annotations.text(ONLY_LISTED_SECRETS), "1" | "t" | "T" | "true" | "True" | "TRUE")
        };
        let Some(account) = account.filter(|account| is_strict(account)) else { return Ok(()) };
        let mounted = spec.mounted_secrets().filter(|&name| !account.secrets.iter().any(|own| own.name == name));
        let pulled = spec.image_pull_secrets.iter().filter(|secret| !account.image_pull_secrets.contains(secret));
        match mounted.chain(pulled.map(|secret| &secret.name)).next() {
            Some(name) => Err(request.forbidden(format_args!(
                "the service account {} allows only the secrets that it lists, and {name} is not among them",
                account.metadata.name
            ))),
            None => Ok(()),
        }
    }
}

fn mount_token(spec: &mut PodSpec) {
    let existing = spec.volumes.iter().map(|volume| &volume.name).find(|name| name.starts_with(VOLUME_PREFIX)).cloned();
    let name = existing.clone().unwrap_or_else(|| names::generate(VOLUME_PREFIX));
    let mut needed = false;
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        if !container.volume_mounts.iter().any(|mount| mount.mount_path == MOUNT_PATH) {
            let mount_path = Str::const_new(MOUNT_PATH);
            container.volume_mounts.push(VolumeMount {
                name: name.clone(),
                read_only: true,
                mount_path,
                ..Default::default()
            });
            needed = true;
        }
    }
    if needed && existing.is_none() {
        spec.volumes.push(Volume { name, ..ACCESS_VOLUME.clone() });
    }
}
