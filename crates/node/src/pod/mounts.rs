//! What is mounted in a container: its volumes, its hosts file and the file for its last words.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::{io, path::Path};

use keelson_api::Str;
use keelson_api::core::v1::Container;
use keelson_api::core::v1::VolumeDevice;
use keelson_runtime::{Device, Mount};
use keelson_volumes::must_be_read_only;

use super::Why;
use super::effects::Effects;
use super::start::Launch;
use crate::config::env::{self, Variables};
use crate::config::{self, dns};

const HOSTS: &str = "/etc/hosts";

/// The ids of images, by the names of their volumes.
pub type VolumeImages = BTreeMap<Str, String>;

impl Effects {
    pub async fn volume_images(&self, container: &Container) -> Result<VolumeImages, Why> {
        let mut images = VolumeImages::new();
        for volume in self
            .pod
            .spec
            .volumes
            .iter()
            .filter(|own| container.volume_mounts.iter().any(|mount| mount.name == own.name))
        {
            if let Some(source) = &volume.volume_source.image {
                let (image, image_pull_policy) = (source.reference.clone(), source.pull_policy.clone());
                let stand_in =
                    Container { name: container.name.clone(), image, image_pull_policy, ..Container::default() };
                images.insert(volume.name.clone(), self.image(&stand_in).await?.id);
            }
        }
        Ok(images)
    }

    pub fn devices(&self, container: &Container) -> Result<Vec<Device>, String> {
        let device = |wanted: &VolumeDevice| {
            let place = self
                .pod
                .spec
                .volumes
                .iter()
                .find(|own| own.name == wanted.name)
                .and_then(|own| self.volumes.place(own));
            let place = place
                .filter(|own| own.is_block)
                .ok_or_else(|| format!("the volume {:?} does not have the volumeMode Block", wanted.name))?;
            let permissions = if place.is_read_only { "r" } else { "rw" }.into();
            Ok(Device { host_path: place.path, container_path: Path::new("/").join(&*wanted.device_path), permissions })
        };
        container.volume_devices.iter().map(device).collect()
    }

    /// Blocks.
    pub fn mounts(&self, launch: &Launch, variables: &Variables, images: &VolumeImages) -> Result<Vec<Mount>, String> {
        let (container, runtime, mut mounts) = (&launch.container, &self.context.runtime_info, Vec::new());
        for (index, wanted) in container.volume_mounts.iter().enumerate() {
            let volume = self.pod.spec.volumes.iter().find(|volume| volume.name == wanted.name);
            let volume = volume.ok_or_else(|| format!("the pod has no volume {:?}", wanted.name))?;
            let part = env::expand_fully(&wanted.sub_path_expr, variables)? + &wanted.sub_path;
            if let Some(id) = images.get(&volume.name) {
                mounts.push(Mount { image: Some(id.clone()), ..config::mount(wanted, part.into(), true, runtime) });
                continue;
            }
            let path = if part.is_empty() {
                self.volumes.path(volume)
            } else {
                self.volumes.bind_sub_path(volume, &part, &container.name, index)
            };
            mounts.push(config::mount(
                wanted,
                path.map_err(|error| error.to_string())?,
                must_be_read_only(volume) || self.volumes.place(volume).is_some_and(|place| place.is_read_only),
                runtime,
            ));
        }
        let mut add_file = |host_path: std::path::PathBuf, at: &str, content: &str, mode: u32| {
            let container_path = Path::new("/").join(at);
            if !at.is_empty() && mounts.iter().all(|mount| mount.container_path != container_path) {
                put(&host_path, content, mode)
                    .map_err(|error| format!("cannot write {}: {error}", host_path.display()))?;
                mounts.push(Mount { host_path, container_path, ..Mount::default() });
            }
            Ok::<(), String>(())
        };
        let of_host =
            if self.pod.spec.host_network { fs::read_to_string(HOSTS).unwrap_or_default() } else { String::new() };
        add_file(self.folders.hosts_file(), HOSTS, &dns::hosts_file(&self.pod, &launch.sandbox.ips, &of_host), 0o644)?;
        let termination_file = self.folders.termination_file(&container.name, launch.attempt);
        add_file(termination_file, &container.termination_message_path, "", 0o666)?;
        Ok(mounts)
    }
}

/// Leaves a file that already begins with the content, as a running container may have added to it.
fn put(path: &Path, content: &str, mode: u32) -> io::Result<()> {
    let mut held = vec![0; content.len()];
    if fs::File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut held)).is_ok()
        && held == content.as_bytes()
    {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}
