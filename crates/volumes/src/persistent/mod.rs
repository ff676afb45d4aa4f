//! Volumes that outlive their pods, and those of CSI drivers.
//!
//! A disk is staged once for the node, and then given to each pod that uses it. The [`ledger`] says what may have been
//! done before it is done, and forgets it only once it is certainly undone. Every step can be repeated, so after a
//! failure or a crash the same steps simply run again.

pub mod csi;
mod custody;
mod disk;
mod file_system;
mod growth;
mod host;
mod image;
mod iscsi;
mod ledger;
mod ownership;
mod request;
mod scsi;
mod tools;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use keelson_api::core::v1::{Node, ObjectReference, Pod, Volume};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiError, Served, Str};
use keelson_client::{Client, Recorder};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};

use self::disk::Disk;
use self::host::Host;
pub use self::host::reset;
pub use self::ledger::Place;
use self::ledger::{Ledger, User};
use self::request::Request;
use crate::tokens::Tokens;
use crate::{Error, Result, blocking};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// How long letting go of a disk may fail before anybody is told.
const QUIET_RETRIES: Duration = Duration::from_secs(60);
/// For a driver that asks to be called again and again.
const REPUBLISH: Duration = Duration::from_secs(60);

pub fn is_persistent(volume: &Volume) -> bool {
    let own = &volume.volume_source;
    own.persistent_volume_claim.is_some()
        || own.ephemeral.is_some()
        || own.csi.is_some()
        || own.nfs.is_some()
        || own.iscsi.is_some()
        || own.fc.is_some()
}

pub(crate) struct Setback {
    pub error: Error,
    pub is_waiting: bool,
}

impl Setback {
    fn waiting(message: impl std::fmt::Display) -> Self {
        Self { error: Error::new(message), is_waiting: true }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { error, is_waiting: false }
    }
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        Error::new(error).into()
    }
}

/// All the persistent volumes of one node.
pub struct Storage {
    node: Str,
    client: Client,
    recorder: Recorder,
    ledger: Arc<Ledger>,
    drivers: csi::Drivers,
    turns: Mutex<HashMap<Str, Weak<tokio::sync::Mutex<()>>>>,
    /// Held from reading the Node to writing it, by all who change its list of volumes in use.
    pub node_writes: tokio::sync::Mutex<()>,
    node_changed: Arc<Notify>,
}

impl Storage {
    /// `node_changed` is told when the Node's status may need a write.
    pub fn open(
        folder: &Path,
        node: &str,
        client: Client,
        recorder: Recorder,
        node_changed: Arc<Notify>,
    ) -> Result<Arc<Self>> {
        let (ledger, node, node_writes) = (Ledger::open(folder)?.into(), node.into(), Default::default());
        Ok(Arc::new(Self {
            node,
            client,
            recorder,
            ledger,
            drivers: Default::default(),
            turns: Mutex::default(),
            node_writes,
            node_changed,
        }))
    }

    /// Finishes letting go of the disks that an earlier run was letting go of.
    pub fn resume(self: &Arc<Self>) {
        self.ledger.unused().into_iter().for_each(|id| drop(tokio::spawn(self.clone().keep_letting_go(id))));
    }

    pub(crate) fn place(&self, uid: &str, volume: &str) -> Option<Place> {
        self.ledger.place(&User::new(uid, volume))
    }

    async fn turn(&self, key: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(key.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    async fn in_ledger<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ledger = self.ledger.clone();
        blocking(move || work(&ledger)).await
    }

    async fn on_host<T: Send + 'static>(
        &self,
        disk: &Arc<Disk>,
        work: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = disk.clone();
        self.in_ledger(move |ledger| work(&Host::new(ledger, &disk)?)).await
    }

    /// Makes the volume ready for the pod, or keeps it so. Gives the time at which to call again.
    pub(crate) async fn provide(
        &self,
        pod: &Pod,
        volume: &Volume,
        pod_folder: &Path,
        tokens: &mut Tokens,
    ) -> Result<Option<SystemTime>, Setback> {
        let (user, request) =
            (User::new(&pod.metadata.uid, &volume.name), self.resolve(pod, volume, pod_folder).await?);
        let (disk, known) = (&request.disk, self.ledger.place(&user));
        let repeats = request.driver.as_ref().is_some_and(|driver| driver.spec.requires_republish == Some(true));
        let _turn = self.turn(&disk.turn()).await;
        let place = match known {
            Some(place) if repeats => self.publish(&request, tokens).await.map(|_| place)?,
            Some(place) => place,
            None => self.set_up(&request, user, tokens).await?,
        };
        self.grow(&request, &place).await?;
        Ok(repeats.then(|| SystemTime::now() + REPUBLISH))
    }

    async fn set_up(&self, request: &Request<'_>, user: User, tokens: &mut Tokens) -> Result<Place, Setback> {
        let (disk, own) = (request.disk.clone(), user.clone());
        self.in_ledger(move |ledger| ledger.enter(&disk, &own)).await?;
        if request.disk.needs_attaching {
            self.take_custody(&request.disk).await?;
        }
        let disk = request.disk.clone();
        self.in_ledger(move |ledger| ledger.record(&disk)).await?;

        let (disk, read_only) = (&request.disk, request.is_read_only);
        let (path, takes_group): (PathBuf, _) = if disk.csi().is_some() {
            self.stage(request).await?;
            self.publish(request, tokens).await?
        } else {
            let _source = match disk.clone_source() {
                Some(source) => Some(self.turn(&source).await),
                None => None,
            };
            let secret = disk.spec.persistent_volume_source.iscsi.as_ref().and_then(|own| own.secret_ref.as_deref());
            let (secrets, must_grow) = (self.secrets(request, secret).await?, request.has_grown());
            (self.on_host(disk, move |host| host.stage(&secrets, must_grow)).await?, disk.takes_group())
        };
        let place = Place { path, is_block: disk.spec.is_block(), is_read_only: read_only };
        let owner = ownership::Owner::of(request.pod).filter(|_| takes_group && !read_only && !place.is_block);
        let ready = move |ledger: &Ledger| {
            owner
                .map_or(Ok(()), |owner| owner.take(&place.path))
                .map_err(Error::at("give the pod's fsGroup to", &place.path))?;
            ledger.mark_ready(&user, &place).map(|()| place)
        };
        Ok(self.in_ledger(ready).await?)
    }

    /// Takes all of a pod's volumes from it. Its containers must have ended.
    pub(crate) async fn withdraw(self: &Arc<Self>, uid: &str, pod_folder: &Path) -> Result<()> {
        for (user, id) in self.ledger.uses_of(uid) {
            if let Ok(Some(disk)) = self.ledger.disk(&id)
                && disk.csi().is_some()
            {
                let _turn = self.turn(&disk.turn()).await;
                self.unpublish(&disk, pod_folder).await?;
            }
            self.in_ledger(move |ledger| ledger.leave(&user)).await?;
            if self.let_go(&id).await.is_err() {
                tokio::spawn(self.clone().keep_letting_go(id));
            }
        }
        Ok(())
    }

    /// Does nothing while a pod uses the disk.
    async fn let_go(&self, id: &Str) -> Result<()> {
        let turn_of = |disk: Option<&Disk>| disk.map_or_else(|| id.clone(), Disk::turn);
        let key = turn_of(self.ledger.disk(id).ok().flatten().as_ref());
        let _turn = self.turn(&key).await;
        let recorded = self.ledger.disk(id);
        if self.ledger.is_used(id) {
            return Ok(());
        }
        match recorded?.map(Arc::new) {
            Some(disk) if turn_of(Some(&disk)) != key => return Err(Error::new("a pod has used it meanwhile")),
            Some(disk) if disk.csi().is_some() => self.unstage(&disk).await?,
            Some(disk) => self.on_host(&disk, |host| host.unstage()).await?,
            None => {}
        }
        let id = id.clone();
        self.in_ledger(move |ledger| ledger.forget(&id)).await?;
        self.node_changed.notify_one();
        Ok(())
    }

    async fn keep_letting_go(self: Arc<Self>, id: Str) {
        let (mut pause, mut quiet_since) = (FIRST_RETRY, Instant::now());
        let mut is_hopeless = self.ledger.disk(&id).is_err();
        while let Err(error) = self.let_go(&id).await {
            if std::mem::take(&mut is_hopeless) || quiet_since.elapsed() > QUIET_RETRIES {
                quiet_since = Instant::now();
                self.warn("FailedUnmount", &format_args!("A volume stays claimed by this node: {error}"));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_RETRY);
        }
    }

    fn warn(&self, reason: &str, message: &dyn std::fmt::Display) {
        tracing::warn!("{message}");
        // Kubernetes' nodes go by their name in events, and kubectl looks for that.
        let meta = ObjectMeta { uid: self.node.clone(), ..ObjectMeta::named("", &self.node) };
        self.recorder.record(ObjectReference::to(Node::resource(), &meta), "Warning", reason, message);
    }
}
