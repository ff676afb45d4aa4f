//! The loop that each part of the network runs: something changes, and the part brings the kernel in line.

use std::convert::Infallible;
use std::sync::Arc;

use keelson_api::ApiError;
use keelson_api::core::v1::Pod;
use keelson_client::{Cache, Caches, Recorder, WorkQueue};
use parking_lot::Mutex;

use crate::config::Stack;
use crate::{Error, NetworkConfig, blocking};

/// What all parts work from.
pub struct Surroundings {
    pub config: NetworkConfig,
    pub stack: Stack,
    pub caches: Caches,
    /// Those of this node.
    pub pods: Cache<Pod>,
    pub recorder: Recorder,
}

/// What happened outside the API since the last pass that succeeded. All of it holds for the first.
#[derive(Clone, Copy, Default)]
pub struct Causes {
    /// Its addresses or routes.
    pub host_changed: bool,
    pub rules_damaged: bool,
}

impl Causes {
    const ALL: Self = Self { host_changed: true, rules_damaged: true };
}

/// Whatever changes during one pass shares the next.
#[derive(Clone, Default)]
pub struct Upkeep {
    queue: WorkQueue<()>,
    causes: Arc<Mutex<Causes>>,
}

impl Upkeep {
    pub fn wake(&self) {
        self.queue.add(());
    }

    pub fn wake_for(&self, causes: Causes) {
        self.note(causes);
        self.wake();
    }

    fn note(&self, causes: Causes) {
        let mut noted = self.causes.lock();
        noted.host_changed |= causes.host_changed;
        noted.rules_damaged |= causes.rules_damaged;
    }

    /// Returns only if the first pass fails. Later failures are logged and retried.
    pub async fn run(
        &self,
        name: &'static str,
        pass: impl FnMut(Causes) -> Result<(), Error> + Send + 'static,
    ) -> Result<Infallible, Error> {
        let pass = Arc::new(Mutex::new(pass));
        let once = || {
            let (upkeep, pass) = (self.clone(), pass.clone());
            blocking(move || {
                let causes = std::mem::take(&mut *upkeep.causes.lock());
                pass.lock()(causes).inspect_err(|_| upkeep.note(causes))
            })
        };
        self.note(Causes::ALL);
        once().await?;
        let again = |()| {
            let outcome = once();
            async { outcome.await.map_err(ApiError::internal) }
        };
        self.queue.run(name, 1, again).await;
        std::future::pending().await
    }
}
