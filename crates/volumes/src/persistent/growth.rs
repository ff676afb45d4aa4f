//! The node's part in expanding a volume.

use keelson_api::volumes::RESIZE_PENDING;

use super::{Place, Request, Storage};
use crate::{Error, Result};

impl Storage {
    pub(super) async fn grow(&self, request: &Request<'_>, place: &Place) -> Result<()> {
        let Some(claim) = request.claim.as_deref().filter(|_| request.has_grown() && !request.disk.spec.is_read_only())
        else {
            return Ok(());
        };
        let (disk, status) = (&request.disk, &claim.status);
        if disk.csi().is_none() {
            self.on_host(disk, |host| host.grow()).await.map_err(|why| {
                Error(format!("it cannot grow while it is in use, and will when it is next mounted: {why}"))
            })?;
        } else if status.conditions.iter().any(|own| own.type_ == RESIZE_PENDING)
            || status.allocated_resource_statuses.text("storage").starts_with("Node")
        {
            self.expand(request, place).await.map_err(|why| Error(format!("it cannot grow: {why}")))?;
        } else {
            // The driver's resizer has yet to say whether the node has anything to do.
            return Ok(());
        }
        let mut told = claim.clone();
        told.status.capacity = disk.spec.capacity.clone();
        told.status.conditions.retain(|own| !own.type_.contains("Resiz"));
        told.status.allocated_resource_statuses.remove("storage");
        self.client.update_status(told).await.map_err(Error::new)?;
        self.recorder.normal(
            claim,
            "FileSystemResizeSuccessful",
            format_args!("The volume has grown to {}", disk.spec.size()),
        );
        Ok(())
    }
}
