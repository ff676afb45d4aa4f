//! What the node says of its disks in its Node object, and what it reads there.

use std::collections::BTreeSet;

use keelson_api::core::v1::Node;
use keelson_api::volumes::{DISCARD, DISCARD_DONE, DISCARD_DUE, LOCAL_DRIVER, csi_disk_name};
use keelson_api::{Served, Str};
use keelson_client::Target;

use super::disk::{Disk, id_of, staging_path};
use super::{Setback, Storage, image};

impl Storage {
    /// Returns once one version of the Node shows the disk both as attached and as in use. From then on, no controller
    /// takes it away.
    pub(super) async fn take_custody(&self, disk: &Disk) -> Result<(), Setback> {
        let _alone = self.node_writes.lock().await;
        loop {
            // Never from a cache: what was true before the node was cut off may not be now.
            let found = self.client.transport().get(Target::collection(Node::resource(), "").named(&self.node)).await?;
            let mut node = found.downcast_ref::<Node>().cloned().unwrap_or_default();
            if node.status.volumes_attached.iter().all(|own| own.name != disk.name) {
                return Err(Setback::waiting("it is not attached to this node yet"));
            } else if node.status.volumes_in_use.contains(&disk.name) {
                return Ok(());
            }
            node.status.volumes_in_use.push(disk.name.clone());
            match self.client.update_status(node).await {
                Err(error) if error.is_conflict() => {}
                written => return Ok(written.map(drop)?),
            }
        }
    }

    /// In doubt, a disk that is listed stays listed.
    pub fn in_use(&self, listed: &[Str]) -> Vec<Str> {
        let may_be_held = |name: &&Str| {
            [self.ledger.folder(&id_of(name)), staging_path(name)].iter().any(|own| own.try_exists().unwrap_or(true))
        };
        let recorded = self.ledger.disks().filter(|disk| disk.needs_attaching).map(|disk| disk.name);
        Vec::from_iter(listed.iter().filter(may_be_held).cloned().chain(recorded).collect::<BTreeSet<_>>())
    }

    /// For after a start: tells of disks that are still mounted, though the ledger has lost them.
    pub fn report_strays(&self, node: &Node) {
        for name in
            self.in_use(&node.status.volumes_in_use).iter().filter(|name| !self.ledger.folder(&id_of(name)).exists())
        {
            let remedy = format!(
                "unless a pod uses it, unmount and remove {}, disconnect it, and restart Keelson",
                staging_path(name).display()
            );
            self.warn(
                "FailedReconstruction",
                &format_args!("The volume {name} has no record, and stays claimed by this node; {remedy}"),
            );
        }
    }

    /// Deletes the built-in volumes that are due, and gives the Node with the answer if there were any.
    pub async fn discard_due(&self, node: &Node) -> Option<Node> {
        let mut answered = None;
        for (mark, _) in node.metadata.annotations.iter().filter(|(_, state)| *state == DISCARD_DUE) {
            let Some(handle) = mark.strip_prefix(DISCARD).map(String::from) else { continue };
            if self.ledger.folder(&id_of(&csi_disk_name(LOCAL_DRIVER, &handle))).exists() {
                continue;
            }
            match self.in_ledger(move |ledger| image::discard(&ledger.images(), &handle)).await {
                Ok(()) => drop(
                    answered
                        .get_or_insert_with(|| node.clone())
                        .metadata
                        .annotations
                        .insert(mark.clone(), DISCARD_DONE),
                ),
                Err(error) => self.warn("VolumeFailedDelete", &error),
            }
        }
        answered
    }
}
