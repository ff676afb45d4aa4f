//! Nodes that only say what a kubelet would: that they are alive, and that their pods run and end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use keelson_api::coordination::v1::Lease;
use keelson_api::core::v1::{Node, Pod, PodCondition};
use keelson_api::meta::v1::{DeleteOptions, OwnerReference};
use keelson_api::{ApiResult, MicroTime, ObjectKey, Time, yaml};
use keelson_client::{Cache, Client, WorkQueue};

use crate::timings::Timings;

/// A label of all that the benchmark makes, and a taint that keeps other pods off its nodes.
pub const MARK: &str = "keelson.internal/simulated";
const HEARTBEAT: Duration = Duration::from_secs(10);
const REPORTS_IN_FLIGHT: usize = 64;

pub struct Simulation {
    pub client: Client,
    pub timings: Timings,
    pub running: AtomicU64,
}

impl Simulation {
    pub async fn add_node(self: Arc<Self>, name: String) -> anyhow::Result<()> {
        let (room, now) = ("{cpu: '32', memory: 128Gi, pods: '110'}", Time::now());
        let node: Node = yaml::parse(&format!(
            "{{metadata: {{name: {name}, labels: {{{MARK}: 'true', kubernetes.io/hostname: {name}}}}},
              spec: {{taints: [{{key: {MARK}, effect: NoSchedule}}]}},
              status: {{capacity: {room}, allocatable: {room}, conditions: [{{type: Ready, status: 'True', lastHeartbeatTime: '{now}'}}]}}}}"
        ))?;
        let node = self.timings.time("create node", self.client.create(node)).await?;
        let mut lease: Lease = yaml::parse(&format!(
            "{{metadata: {{namespace: kube-node-lease, name: {name}}}, spec: {{holderIdentity: {name}, leaseDurationSeconds: 40}}}}"
        ))?;
        lease.metadata.owner_references.push(OwnerReference::to_controller(&*node));
        tokio::spawn(self.clone().stay_alive(self.client.create(lease).await?));
        Ok(())
    }

    async fn stay_alive(self: Arc<Self>, mut held: Arc<Lease>) {
        tokio::time::sleep(HEARTBEAT.mul_f64(fastrand::f64())).await;
        loop {
            let mut lease = Lease::clone(&held);
            lease.spec.renew_time = Some(MicroTime::now());
            held = match self.timings.time("renew lease", self.client.update(lease)).await {
                Ok(renewed) => renewed,
                Err(_) => self.client.get(&held.metadata.namespace, &held.metadata.name).await.unwrap_or(held),
            };
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    /// `pods` are the benchmark's own that have a node. One watch serves all the nodes.
    pub async fn run_pods(self: Arc<Self>, pods: Cache<Pod>) {
        let (queue, this) = (WorkQueue::<ObjectKey>::default(), self.clone());
        let keys = queue.clone();
        pods.on_change(move |old, new| {
            let runs = |pod: Option<&Arc<Pod>>| u64::from(pod.is_some_and(|own| own.is_ready()));
            this.running.fetch_add(runs(new).wrapping_sub(runs(old)), Ordering::Relaxed);
            keys.add_all(new.filter(|pod| !pod.is_ready() || pod.metadata.is_deleting()).map(|pod| pod.metadata.key()));
        });
        queue.run("simulated nodes", REPORTS_IN_FLIGHT, |key| self.clone().look_after(pods.get(&key))).await;
    }

    async fn look_after(self: Arc<Self>, pod: Option<Arc<Pod>>) -> ApiResult<()> {
        let outcome = match pod {
            Some(pod) if pod.metadata.is_deleting() => {
                let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
                self.timings.time("remove pod", self.client.delete::<Pod>(&pod.metadata, at_once)).await.map(drop)
            }
            Some(pod) if !pod.is_ready() => {
                let (mut started, now) = (Pod::clone(&pod), Time::now());
                let holds = |type_: &str| PodCondition {
                    type_: type_.into(),
                    status: "True".into(),
                    last_transition_time: now,
                    ..Default::default()
                };
                started.status.conditions =
                    ["PodScheduled", "Initialized", "ContainersReady", "Ready"].map(holds).into();
                (started.status.phase, started.status.start_time) = ("Running".into(), Some(now));
                self.timings.time("report pod", self.client.update_status(started)).await.map(drop)
            }
            _ => Ok(()),
        };
        outcome.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }
}
