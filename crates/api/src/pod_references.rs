//! The objects of its namespace that a pod names.

use crate::Str;
use crate::core::v1::{EnvFromSource, EnvVar, EnvVarSource, Pod, PodSpec, VolumeProjection, VolumeSource};

/// On a workload that restarts when its configuration changes: what its ConfigMaps and Secrets held when last seen.
pub const CONFIG_DIGESTS: &str = "keelson.internal/config-digests";

impl PodSpec {
    /// The Secrets that its volumes and variables read. Pull secrets are apart.
    pub fn mounted_secrets(&self) -> impl Iterator<Item = &Str> {
        let projected = self.projections().flat_map(|part| &part.secret).map(|all| &all.local_object_reference.name);
        let keys = self.variable_sources().flat_map(|from| &from.secret_key_ref);
        let whole = self.whole_sources().flat_map(|source| &source.secret_ref);
        (self.volume_sources().flat_map(|source| &source.secret).map(|secret| &secret.secret_name))
            .chain(projected)
            .chain(keys.map(|key| &key.local_object_reference.name))
            .chain(whole.map(|all| &all.local_object_reference.name))
    }

    /// Every Secret that a node needs in order to run it.
    pub fn secrets(&self) -> impl Iterator<Item = &Str> {
        let for_drivers = self.volume_sources().flat_map(|source| {
            let csi = source.csi.iter().flat_map(|csi| &csi.node_publish_secret_ref);
            csi.chain(source.iscsi.iter().flat_map(|iscsi| &iscsi.secret_ref)).map(|secret| &secret.name)
        });
        self.mounted_secrets().chain(for_drivers).chain(self.image_pull_secrets.iter().map(|secret| &secret.name))
    }

    pub fn config_maps(&self) -> impl Iterator<Item = &Str> {
        let mounted =
            self.volume_sources().flat_map(|source| &source.config_map).map(|all| &all.local_object_reference);
        let projected = self.projections().flat_map(|part| &part.config_map).map(|all| &all.local_object_reference);
        let keys =
            self.variable_sources().flat_map(|from| &from.config_map_key_ref).map(|key| &key.local_object_reference);
        let whole =
            self.whole_sources().flat_map(|source| &source.config_map_ref).map(|all| &all.local_object_reference);
        mounted.chain(projected).chain(keys).chain(whole).map(|reference| &reference.name)
    }

    pub fn projections(&self) -> impl Iterator<Item = &VolumeProjection> {
        self.volume_sources().flat_map(|source| &source.projected).flat_map(|projected| &projected.sources)
    }

    fn volume_sources(&self) -> impl Iterator<Item = &VolumeSource> {
        self.volumes.iter().map(|volume| &volume.volume_source)
    }

    fn environments(&self) -> impl Iterator<Item = (&Vec<EnvVar>, &Vec<EnvFromSource>)> {
        let ephemeral = self.ephemeral_containers.iter().map(|container| &container.ephemeral_container_common);
        let ordinary = self.all_containers().map(|container| (&container.env, &container.env_from));
        ordinary.chain(ephemeral.map(|container| (&container.env, &container.env_from)))
    }

    fn variable_sources(&self) -> impl Iterator<Item = &EnvVarSource> {
        self.environments().flat_map(|(variables, _)| variables).filter_map(|variable| variable.value_from.as_deref())
    }

    fn whole_sources(&self) -> impl Iterator<Item = &EnvFromSource> {
        self.environments().flat_map(|(_, sources)| sources)
    }
}

impl Pod {
    /// The claims that it mounts, with those that are made for its ephemeral volumes.
    pub fn claims(&self) -> impl Iterator<Item = Str> {
        self.spec.volumes.iter().filter_map(|volume| self.claim_for(volume))
    }

    pub fn claim_for(&self, volume: &crate::core::v1::Volume) -> Option<Str> {
        match &volume.volume_source {
            VolumeSource { persistent_volume_claim: Some(claim), .. } => Some(claim.claim_name.clone()),
            VolumeSource { ephemeral: Some(_), .. } => {
                Some(crate::format_str!("{}-{}", self.metadata.name, volume.name))
            }
            _ => None,
        }
    }
}
