//! Looks at what announces no changes: memory, disks, process ids and the size of logs. It is the node's one timer
//! beside its Lease, and costs an idle node a few reads.

mod images;
mod logs;
mod pressure;

use std::convert::Infallible;
use std::sync::{Arc, atomic::Ordering};
use std::time::{Duration, Instant};

use keelson_api::Served;
use keelson_api::core::v1::{Node, ObjectReference};
use keelson_api::meta::v1::ObjectMeta;

use self::images::Images;
use self::pressure::{Readings, Shortage, Watch};
use crate::admission::is_critical;
use crate::agent::Context;
use crate::blocking;
use crate::folders::ROOT;
use crate::node::PRESSURES;
use crate::pod::{EVICTED, Eviction, Inbox};
use crate::stats::{read_disk, read_memory, read_pids};
use crate::tuning::{Signal, Tuning, bytes};

/// How often images are looked at, in rounds.
const IMAGE_ROUNDS: u64 = 30;
/// A runtime that restarts does not take the node out of service.
const FAULTY_ROUNDS: u32 = 3;
/// Evicting a pod that holds less of the disk would mend nothing.
const LEAST_DISK_GAIN: u64 = 1 << 20;

struct Housekeeper<'a> {
    context: &'a Arc<Context>,
    watch: Watch,
    images: Images,
    /// For how many rounds the runtime has had a fault.
    faulty_rounds: u32,
}

pub async fn run(context: &Arc<Context>) -> Infallible {
    let (mut keeper, mut settings) = (
        Housekeeper { context, watch: Watch::default(), images: Images::default(), faulty_rounds: 0 },
        context.config.tuning.clone(),
    );
    let mut round = 0;
    loop {
        let tuning = settings.borrow_and_update().clone();
        keeper.check_runtime().await;
        if let Err(error) = keeper.make_round(&tuning, round % IMAGE_ROUNDS == 0).await {
            tracing::warn!("cannot look after the node's images: {error}");
        }
        round += 1;
        tokio::select! {
            () = tokio::time::sleep(tuning.housekeeping_interval) => {}
            Ok(()) = settings.changed() => {
                let context = context.clone();
                context.node_changed.notify_one();
                blocking(move || context.balance_tiers()).await;
            }
        }
    }
}

impl Housekeeper<'_> {
    fn read(&self) -> Readings {
        let (node, images) = (read_disk(ROOT.as_ref()), read_disk(&self.context.runtime_info.image_folder));
        Readings::from([
            (Signal::Memory, read_memory()),
            (Signal::NodeSpace, node.bytes),
            (Signal::NodeInodes, node.inodes),
            (Signal::ImageSpace, images.bytes),
            (Signal::ImageInodes, images.inodes),
            (Signal::Pids, read_pids()),
        ])
    }

    async fn check_runtime(&mut self) {
        let fault = self.context.runtime.fault().await;
        self.faulty_rounds = if fault.is_some() { self.faulty_rounds.saturating_add(1) } else { 0 };
        let lasting = fault.filter(|_| self.faulty_rounds >= FAULTY_ROUNDS);
        if std::mem::replace(&mut self.context.findings.lock().runtime_fault, lasting.clone()) != lasting {
            self.context.node_changed.notify_one();
        }
    }

    async fn make_round(&mut self, tuning: &Tuning, with_images: bool) -> keelson_runtime::Result<()> {
        let (context, mut inboxes) = (self.context, self.context.inboxes());
        inboxes.retain(|inbox| !inbox.pod().is_finished() || inbox.is_being_evicted());
        for inbox in &inboxes {
            self.look_after(inbox, tuning).await;
        }
        // Asked before the readings are taken, so that they show what the last eviction has freed.
        let is_evicting = inboxes.iter().any(|inbox| inbox.is_being_evicted());
        let (readings, mut outcome) = (self.read(), Ok(()));
        let (pressures, mut shortage) = self.watch.judge(&readings, tuning, Instant::now());
        self.announce(pressures);
        if shortage.as_ref().is_some_and(|own| own.signal.resource() == "ephemeral-storage") {
            outcome = self.images.free(context, u64::MAX, tuning.image_minimum_age).await;
            shortage = self.watch.judge(&self.read(), tuning, Instant::now()).1;
        } else if with_images {
            let disk = readings[&Signal::ImageSpace];
            let above = |percent: u8| disk.used().saturating_sub(disk.capacity / 100 * u64::from(percent));
            let excess = if above(tuning.image_gc_high_percent) > 0 { above(tuning.image_gc_low_percent) } else { 0 };
            outcome = self.images.free(context, excess, tuning.image_minimum_age).await;
        }
        // One at a time, since the last one may be enough.
        if let Some(shortage) = shortage.filter(|_| !is_evicting) {
            self.evict_for(shortage, &inboxes).await;
        }
        if context.images_changed.swap(false, Ordering::Relaxed) || with_images {
            let images = Some(images::reported(context).await?);
            if std::mem::replace(&mut context.findings.lock().images, images.clone()) != images {
                context.node_changed.notify_one();
            }
        }
        outcome
    }

    async fn look_after(&self, inbox: &Inbox, tuning: &Tuning) {
        let pod = inbox.pod();
        if let Err(error) = logs::rotate(self.context, &pod, tuning).await {
            tracing::warn!("cannot rotate the logs of pod {}: {error}", pod.metadata.key());
        }
        if pressure::has_storage_limits(&pod)
            && !is_critical(&pod)
            && let Some(message) = pressure::excess(&pod, &self.context.storage_of(&pod).await)
        {
            inbox.evict(Eviction { reason: EVICTED, message, grace: Duration::ZERO, is_disruption: false });
        }
    }

    fn announce(&self, pressures: [bool; 3]) {
        let before = std::mem::replace(&mut self.context.findings.lock().pressures, pressures);
        for ((type_, _, reasons), holds) in
            PRESSURES.iter().zip(pressures).zip(before).filter(|((_, now), was)| now != was).map(|own| own.0)
        {
            self.record(
                "Normal",
                &reasons[usize::from(holds)].replace("Kubelet", "Node"),
                &format!("{type_} is now {holds}"),
            );
            self.context.node_changed.notify_one();
        }
    }

    fn record(&self, type_: &'static str, reason: &str, message: &str) {
        let name = &self.context.config.name;
        // kubectl finds a node's events by its name in place of a UID.
        let node =
            ObjectReference::to(Node::resource(), &ObjectMeta { uid: name.into(), ..ObjectMeta::named("", name) });
        self.context.recorder.record(node, type_, reason, &message);
    }

    async fn evict_for(&self, Shortage { signal, available, least, grace }: Shortage, inboxes: &[Arc<Inbox>]) {
        let (resource, mut candidates) = (signal.resource(), Vec::new());
        for (inbox, pod) in
            inboxes.iter().map(|inbox| (inbox, inbox.pod())).filter(|(_, pod)| !is_critical(pod) && pod.is_active())
        {
            let used = match signal {
                Signal::Memory => {
                    self.context.usage_of(&pod).await.iter().map(|(_, usage)| usage.working_set_bytes).sum()
                }
                Signal::Pids => 0,
                _ => self.context.storage_of(&pod).await.total(),
            };
            if used >= LEAST_DISK_GAIN || matches!(signal, Signal::Memory | Signal::Pids) {
                candidates.push((pressure::rank(&pod, resource, used), inbox, used));
            }
        }
        let Some((_, inbox, used)) = candidates.into_iter().min_by(|a, b| a.0.cmp(&b.0)) else { return };
        let cause = format!("{signal} was {}, below the threshold of {}", bytes(available), bytes(least));
        self.record(
            "Warning",
            "EvictionThresholdMet",
            &format!("Evicting pod {}: {cause}", inbox.pod().metadata.key()),
        );
        let share = if used > 0 { format!(", and this pod was using {}", bytes(used)) } else { String::new() };
        let message = format!("The node was low on resource: {resource}. {cause}{share}.");
        inbox.evict(Eviction { reason: EVICTED, message, grace, is_disruption: true });
    }
}
