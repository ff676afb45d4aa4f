//! Removes images that no container uses when their disk runs low, the longest unused first.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use keelson_api::core::v1::ContainerImage;
use keelson_runtime::{Image, Result};

use crate::agent::Context;

const MOST_REPORTED: usize = 50;

/// When each was last in use, or else first seen, by id.
#[derive(Default)]
pub struct Images(HashMap<String, Instant>);

impl Images {
    /// Removes images that add up to `bytes`, or as many as may go. With none, it only notes which are in use.
    pub async fn free(&mut self, context: &Context, mut bytes: u64, minimum_age: Duration) -> Result<()> {
        let (runtime, now) = (&context.runtime, Instant::now());
        let mut images = runtime.list_images().await?;
        let in_use: HashSet<String> =
            runtime.list_containers(None).await?.into_iter().map(|own| own.image_id).collect();
        let last_use = |id: &String| self.0.get(id).copied().filter(|_| !in_use.contains(id)).unwrap_or(now);
        self.0 = images.iter().map(|image| (image.id.clone(), last_use(&image.id))).collect();
        images.retain(|image| !image.pinned && !in_use.contains(&image.id) && now - self.0[&image.id] >= minimum_age);
        images.sort_by_key(|image| self.0[&image.id]);
        for image in images {
            if bytes == 0 {
                break;
            }
            tracing::info!("removing the unused image {} to free disk space", image.tags.first().unwrap_or(&image.id));
            runtime.remove_image(&image.id).await?;
            context.images_changed.store(true, Ordering::Relaxed);
            bytes = bytes.saturating_sub(image.size);
        }
        Ok(())
    }
}

/// The largest, for the scheduler.
pub async fn reported(context: &Context) -> Result<Vec<ContainerImage>> {
    let mut images = context.runtime.list_images().await?;
    images.sort_by(|a, b| (b.size, &a.id).cmp(&(a.size, &b.id)));
    let describe = |own: Image| ContainerImage {
        names: own.digests.iter().chain(&own.tags).map(Into::into).collect(),
        size_bytes: own.size as i64,
    };
    Ok(images.into_iter().take(MOST_REPORTED).map(describe).collect())
}
