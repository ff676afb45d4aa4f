//! Carries out plans. It makes no decisions and knows no kind.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt::Debug, hash::Hash, sync::Arc, time::Duration};

use keelson_api::{ApiError, ApiResult, Resource, Shared, Str};
use keelson_client::{Caches, Client, Patch, Recorder, Target, WorkQueue};
use tokio::task::JoinSet;

use crate::plan::{Action, Plan, Step};

/// Keys that one controller reconciles at once.
pub const WORKERS: usize = 16;
/// Writes of one stage that are in flight at once. The store commits them in groups.
const WRITES_IN_FLIGHT: usize = 128;
/// A cache that has not shown a write by then has lost its server, or its resource.
const CACHE_PATIENCE: Duration = Duration::from_secs(300);
const CATCH_UP_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Executor {
    pub name: &'static str,
    pub client: Client,
    pub caches: Caches,
    pub events: Recorder,
}

/// What the caches must show before the next plan is made.
#[derive(Default)]
struct Written {
    /// The newest revision, by resource.
    known: BTreeMap<Resource, u64>,
    /// The resources and namespaces of writes that failed in a way which leaves open whether they were stored.
    doubtful: BTreeSet<(Resource, Str)>,
}

impl Executor {
    pub fn new(name: &'static str, client: Client, caches: Caches) -> Self {
        Self { name, events: Recorder::new(client.clone(), name, ""), client, caches }
    }

    /// Plans and executes for each key of the queue, for ever.
    pub async fn drive<K>(&self, queue: &WorkQueue<K>, plan: impl Fn(&K) -> Plan + Send + Sync + 'static)
    where
        K: Clone + Ord + Hash + Debug + Send + 'static,
    {
        let shared = Arc::new((self.clone(), queue.clone(), plan));
        let reconcile = |key: K| {
            let shared = shared.clone();
            async move {
                let (executor, queue, plan) = &*shared;
                let plan = plan(&key);
                executor.execute_for(queue, key, plan).await
            }
        };
        queue.run(self.name, WORKERS, reconcile).await;
    }

    /// Also queues `key` for the time that the plan names.
    pub async fn execute_for<K>(&self, queue: &WorkQueue<K>, key: K, plan: Plan) -> ApiResult<()>
    where
        K: Clone + Ord + Hash + Debug + Send + 'static,
    {
        if let Some(time) = plan.again_at {
            queue.add_after(key, time.remaining());
        }
        self.execute(plan).await
    }

    /// Returns only when the caches show every write that succeeded, so no plan is made from before the last one.
    pub async fn execute(&self, plan: Plan) -> ApiResult<()> {
        let (mut written, mut outcome) = (Written::default(), Ok(()));
        for stage in plan.stages {
            outcome = self.run_stage(stage, &mut written).await;
            if outcome.is_err() {
                break;
            }
        }
        let late = |_| ApiError::unavailable("the caches have fallen behind");
        tokio::time::timeout(CACHE_PATIENCE, self.await_caches(written)).await.map_err(late)?;
        outcome
    }

    async fn await_caches(&self, written: Written) {
        for (resource, revision) in written.known {
            if let Some(cache) = self.caches.started(&resource) {
                cache.reached(revision).await;
            }
        }
        for (resource, namespace) in written.doubtful {
            while self.caches.catch_up(&resource, &namespace).await.is_err_and(|error| !error.is_not_found()) {
                tokio::time::sleep(CATCH_UP_RETRY).await;
            }
        }
    }

    async fn run_stage(&self, stage: Vec<Step>, written: &mut Written) -> ApiResult<()> {
        let (mut steps, mut tasks, mut outcome) = (stage.into_iter(), JoinSet::new(), Ok(()));
        loop {
            for step in steps.by_ref().take(WRITES_IN_FLIGHT - tasks.len()) {
                let (client, events) = (self.client.clone(), self.events.clone());
                let scope = (step.resource.clone(), step.key.namespace.clone());
                tasks.spawn(async move { (scope, perform(client, events, step).await) });
            }
            match tasks.join_next().await {
                None => return outcome,
                Some(Ok((_, Ok(None)))) => {}
                Some(Ok(((resource, _), Ok(Some(revision))))) => {
                    let newest = written.known.entry(resource).or_default();
                    *newest = revision.max(*newest);
                }
                Some(Ok((scope, Err(error)))) => {
                    written.doubtful.extend((error.code() >= 500).then_some(scope));
                    outcome = outcome.and(Err(error));
                }
                Some(Err(panic)) => outcome = outcome.and(Err(ApiError::internal(panic))),
            }
        }
    }
}

/// Gives the revision that the step wrote, if it wrote one.
async fn perform(client: Client, events: Recorder, step: Step) -> ApiResult<Option<u64>> {
    let Step { resource, key, action, event, complaint } = step;
    let creates = matches!(action, Action::Create(_));
    let stored = match call(&client, Target::collection(&resource, &key.namespace).named(&key.name), action).await {
        Ok(stored) => stored,
        // There is nothing left to change, and the caches will say so.
        Err(error) if error.is_not_found() && !creates => return Ok(None),
        Err(error) => {
            if let Some(note) = complaint.filter(|_| !is_routine(&error)) {
                events.record(note.about, note.type_, &note.reason, &format_args!("{}{error}", note.message));
            }
            return Err(error);
        }
    };
    if let Some(note) = event {
        let generated = stored.as_ref().filter(|_| key.name.is_empty()).map_or("", |object| &object.meta().name);
        events.record(note.about, note.type_, &note.reason, &format_args!("{}{generated}", note.message));
    }
    Ok(stored.map(|object| object.meta().revision()))
}

/// Whether a failure is no news to the user: a lost race, or a namespace that is going.
pub fn is_routine(error: &ApiError) -> bool {
    error.is_conflict() || error.has_cause("NamespaceTerminating")
}

async fn call(client: &Client, target: Target<'_>, action: Action) -> ApiResult<Option<Shared>> {
    let transport = client.transport();
    let outdated = || ApiError::conflict(target.resource, target.name, "the cache is out of date");
    match action {
        Action::Create(object) => transport.create(target.named(""), object).await.map(Some),
        Action::Update(subresource, object) => {
            // The steps that follow may count on this one, so an object that has gone is no success.
            let updated = transport.update(target.subresource(subresource), object).await;
            updated.map(Some).map_err(|error| if error.is_not_found() { outdated() } else { error })
        }
        Action::Merge(patch) => transport.patch(target, Patch::Merge(patch)).await.map(Some),
        Action::Strategic(patch) => transport.patch(target, Patch::Strategic(patch)).await.map(Some),
        Action::Delete(options) => transport.delete(target, options).await,
        Action::ConfirmAlive(uid) => {
            let live = read(client, target).await?;
            live.filter(|live| live.meta().uid == uid && !live.meta().is_deleting()).map(|_| None).ok_or_else(outdated)
        }
        Action::ConfirmPresent(uid) => {
            read(client, target).await?.filter(|live| live.meta().uid == uid).map(|_| None).ok_or_else(outdated)
        }
        Action::ConfirmAbsent => read(client, target).await?.map_or(Ok(None), |_| Err(outdated())),
        Action::Nothing => Ok(None),
    }
}

/// A live read. Only an answer that names the object proves its absence: a bare 404 may mean that the path is not
/// served at the moment.
pub async fn read(client: &Client, target: Target<'_>) -> ApiResult<Option<Shared>> {
    match client.transport().get(target).await {
        Ok(object) => Ok(Some(object)),
        Err(error) if !error.is_not_found() => Err(error),
        Err(error) if error.0.details.as_ref().is_some_and(|details| details.name == target.name) => Ok(None),
        Err(error) => Err(ApiError::unavailable(format_args!("cannot read {}: {error}", target.resource))),
    }
}
