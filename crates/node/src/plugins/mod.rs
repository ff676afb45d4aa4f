//! Device plugins: what they offer, and what they add to the containers that get it.

mod messages;
mod registration;

use std::collections::BTreeMap;
use std::{fs, path::Path, sync::Arc, time::Duration};

use keelson_api::Str;
use keelson_grpc::{Peer, Status};
use keelson_runtime::{ContainerConfig, Device, Mount};
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::messages::{Allocate, Allocated, Devices, Ids, Nothing, Options};
pub use self::registration::remove_files;
use crate::allotment::Allotment;

/// The names of the resources that plugins have offered. After a restart they count as none until the plugin is back.
const KNOWN: &str = "/var/lib/kubelet/device-plugins/keelson-resources";
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Plugins {
    /// By resource.
    offers: Mutex<BTreeMap<Str, Offer>>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct Offer {
    plugin: Option<Arc<Plugin>>,
    /// Whether each is healthy, by id.
    devices: BTreeMap<String, bool>,
}

struct Plugin(Peer);

fn method(name: &str) -> String {
    format!("/v1beta1.DevicePlugin/{name}")
}

impl Plugins {
    pub fn new(changed: Arc<Notify>) -> Arc<Self> {
        let offers =
            fs::read_to_string(KNOWN).unwrap_or_default().lines().map(|name| (name.into(), Offer::default())).collect();
        Arc::new(Self { offers: Mutex::new(offers), changed })
    }

    pub fn healthy(&self) -> BTreeMap<Str, Vec<String>> {
        let ids = |offer: &Offer| {
            offer.devices.iter().filter(|(_, is_healthy)| **is_healthy).map(|(id, _)| id.clone()).collect()
        };
        self.offers.lock().iter().map(|(name, offer)| (name.clone(), ids(offer))).collect()
    }

    /// For each resource, how many devices there are and how many of them are healthy.
    pub fn counts(&self) -> Vec<(Str, usize, usize)> {
        let healthy = |offer: &Offer| offer.devices.values().filter(|is_healthy| **is_healthy).count();
        self.offers.lock().iter().map(|(name, offer)| (name.clone(), offer.devices.len(), healthy(offer))).collect()
    }

    /// Takes the plugin at the socket as the one for the resource, in place of any other.
    fn adopt(self: &Arc<Self>, resource: &str, socket: &Path) -> Result<(), Status> {
        let is_extended = resource.split_once('/').is_some_and(|(domain, _)| !domain.ends_with("kubernetes.io"));
        if !is_extended || keelson_api::names::qualified_name(resource).is_err() {
            return Err(Status::invalid_argument(format!("{resource:?} must be a name such as example.com/device")));
        }
        let (this, name, plugin) = (self.clone(), Str::from(resource), Arc::new(Plugin(Peer::at_socket(socket)?)));
        let mut offers = self.offers.lock();
        offers.entry(name.clone()).or_default().plugin = Some(plugin.clone());
        fs::write(KNOWN, offers.keys().map(Str::as_str).collect::<Vec<_>>().join("\n"))?;
        tokio::spawn(async move {
            let why =
                this.follow(&name, &plugin).await.err().map_or("it has left".into(), |own| own.message().to_owned());
            this.amend(&name, &plugin, |offer| {
                tracing::warn!("lost the device plugin of {name}: {why}");
                offer.plugin = None;
                offer.devices.values_mut().for_each(|is_healthy| *is_healthy = false);
            });
        });
        Ok(())
    }

    async fn follow(&self, name: &str, plugin: &Arc<Plugin>) -> Result<(), Status> {
        let mut lists = plugin.0.follow(&method("ListAndWatch"), Nothing {}).await?;
        while let Some(Devices { devices }) = lists.next().await? {
            let devices = devices.into_iter().map(|own| (own.id, own.health == "Healthy")).collect();
            self.amend(name, plugin, |offer| offer.devices = devices);
        }
        Ok(())
    }

    /// Does nothing for a plugin that has been replaced.
    fn amend(&self, name: &str, plugin: &Arc<Plugin>, change: impl FnOnce(&mut Offer)) {
        let is_current = |offer: &&mut Offer| offer.plugin.as_ref().is_some_and(|own| Arc::ptr_eq(own, plugin));
        self.offers.lock().get_mut(name).filter(is_current).map(change);
        self.changed.notify_one();
    }

    /// Adds what the plugins say that the container needs for its devices.
    pub async fn equip(&self, allotment: &Allotment, config: &mut ContainerConfig) -> Result<(), String> {
        for (resource, dealt) in &allotment.devices {
            let Some(ids) = dealt.get(config.name.as_str()) else { continue };
            let plugin = self.offers.lock().get(resource).and_then(|offer| offer.plugin.clone());
            let plugin = plugin.ok_or_else(|| format!("the device plugin of {resource} is not running"))?;
            let equipped = plugin.equip(Ids { ids: ids.clone() }, config).await;
            equipped.map_err(|status| format!("the device plugin of {resource} failed: {}", status.message()))?;
        }
        Ok(())
    }
}

impl Plugin {
    async fn equip(&self, ids: Ids, config: &mut ContainerConfig) -> Result<(), Status> {
        let Allocated { containers } =
            self.0.call(&method("Allocate"), Allocate { containers: vec![ids.clone()] }, PATIENCE).await?;
        let own = containers.into_iter().next().ok_or_else(|| Status::internal("its answer is empty"))?;
        if !own.cdi_devices.is_empty() {
            return Err(Status::unimplemented("it names CDI devices, which are not supported yet"));
        }
        // The container's own variables come later, and so win.
        config.env.splice(..0, own.variables);
        config.annotations = own.annotations.into_iter().chain(std::mem::take(&mut config.annotations)).collect();
        config.mounts.extend(own.mounts.into_iter().map(|own| Mount {
            host_path: own.host_path.into(),
            container_path: own.container_path.into(),
            read_only: own.read_only,
            ..Mount::default()
        }));
        config.devices.extend(own.devices.into_iter().map(|own| Device {
            host_path: own.host_path.into(),
            container_path: own.container_path.into(),
            permissions: own.permissions,
        }));
        let Options { pre_start_required } =
            self.0.call(&method("GetDevicePluginOptions"), Nothing {}, PATIENCE).await?;
        if pre_start_required {
            self.0.call::<Nothing>(&method("PreStartContainer"), ids, PATIENCE).await?;
        }
        Ok(())
    }
}
