//! What it costs to find one Deployment's ReplicaSets, among ever more in the same namespace.

use std::{hint::black_box, sync::Arc, time::Instant};

use async_trait::async_trait;
use keelson_api::apps::v1::ReplicaSet;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{ApiError, ApiResult, Object, Shared, Str, format_str};
use keelson_client::{Caches, Client, Discovered, Listing, Patch, Selection, Target, Transport, Watch};
use keelson_controllers::Dependents;

const SETS_PER_OWNER: usize = 10;
const LOOKUPS: usize = 1_000_000;

/// A server that has so many ReplicaSets, and in which nothing ever happens.
struct Still(usize);

fn owner_uid(index: usize) -> Str {
    format_str!("00000000-0000-0000-0000-{index:012}")
}

fn set(index: usize) -> Shared {
    let owner = OwnerReference { uid: owner_uid(index / SETS_PER_OWNER), controller: Some(true), ..Default::default() };
    let metadata =
        ObjectMeta { owner_references: vec![owner], ..ObjectMeta::named("default", &format!("set-{index}")) };
    Arc::new(ReplicaSet { metadata, ..ReplicaSet::default() })
}

#[async_trait]
impl Transport for Still {
    async fn list(&self, _: Target<'_>, _: &Selection) -> ApiResult<Listing> {
        Ok(Listing { items: (0..self.0).map(set).collect(), revision: 1 })
    }

    async fn watch(&self, _: Target<'_>, _: &Selection, _: u64) -> ApiResult<Box<dyn Watch>> {
        std::future::pending().await
    }

    async fn get(&self, _: Target<'_>) -> ApiResult<Shared> {
        Err(ApiError::no_such_path())
    }

    async fn create(&self, _: Target<'_>, _: Box<dyn Object>) -> ApiResult<Shared> {
        Err(ApiError::no_such_path())
    }

    async fn update(&self, _: Target<'_>, _: Box<dyn Object>) -> ApiResult<Shared> {
        Err(ApiError::no_such_path())
    }

    async fn patch(&self, _: Target<'_>, _: Patch) -> ApiResult<Shared> {
        Err(ApiError::no_such_path())
    }

    async fn delete(&self, _: Target<'_>, _: DeleteOptions) -> ApiResult<Option<Shared>> {
        Err(ApiError::no_such_path())
    }

    async fn discover(&self) -> ApiResult<Vec<Discovered>> {
        Err(ApiError::no_such_path())
    }
}

#[tokio::main]
async fn main() {
    println!("ReplicaSets  ns a lookup");
    for count in [100, 1_000, 10_000, 100_000] {
        let caches = Caches::new(Client::new(Arc::new(Still(count))));
        let sets = caches.of::<ReplicaSet>();
        sets.synced().await;
        // As many owners are busy at each size, so that the processor's caches play the same part.
        let owners: Vec<Str> = (0..10).map(|tenth| owner_uid(count / SETS_PER_OWNER * tenth / 10)).collect();
        let dependents = Dependents::new(&sets);
        let start = Instant::now();
        for owner in owners.iter().cycle().take(LOOKUPS) {
            assert_eq!(black_box(dependents.of_uid("default", owner)).len(), SETS_PER_OWNER);
        }
        println!("{count:>11}  {:>11}", start.elapsed().as_nanos() / LOOKUPS as u128);
    }
}
