//! The objects that every cluster has.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::{try_join_all, try_join3};
use ipnet::IpNet;
use keelson_api::addresses::gateway;
use keelson_api::apiextensions::v1::CustomResourceDefinition;
use keelson_api::apiregistration::v1::APIService;
use keelson_api::coordination::v1::Lease;
use keelson_api::core::v1::{ConfigMap, Endpoints, Namespace, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use keelson_api::networking::v1::ServiceCIDR;
use keelson_api::user::{MASTERS, User};
use keelson_api::{ApiError, ApiResult, BuiltIn, Served, Str, Time};
use keelson_client::{Caches, Client, Patch, Selection, Target, WorkQueue};
use serde_json::{Value, json};

use crate::aggregation::{availability, registration};
use crate::fairness::upkeep;
use crate::{Server, custom, default_policy, policy_status, presence};

pub(crate) const IDENTITY: &str = "system:apiserver";

/// Servers that start together on an empty store get in each other's way.
const SHARED_ATTEMPTS: usize = 20;

pub(crate) fn identity() -> User {
    User::authenticated(IDENTITY, &[MASTERS])
}

/// A set of built-in objects that is put right as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Chore {
    Fixed,
    Fairness,
    Registration,
}

impl Chore {
    async fn perform(self, client: &Client, fixed: &Fixed) -> ApiResult<()> {
        match self {
            Self::Fixed => fixed.apply(client).await,
            Self::Fairness => upkeep::reconcile(client).await,
            Self::Registration => registration::reconcile(client).await,
        }
    }
}

struct Fixed {
    ranges: Vec<IpNet>,
    trust: Value,
    /// Where the one server is, or `None` if there may be several.
    sole_server: Option<Vec<SocketAddr>>,
}

impl Fixed {
    async fn apply(&self, client: &Client) -> ApiResult<()> {
        let servers = match &self.sole_server {
            Some(addresses) => addresses.clone(),
            None => presence::addresses(client).await?,
        };
        let mut in_namespaces = api_service(self.ranges[0], &servers);
        in_namespaces.push(self.trust.clone());
        apply(client, &[cluster_wide(&self.ranges), in_namespaces]).await
    }
}

/// What the built-in objects say about this server.
pub struct Bootstrap {
    /// Where pods reach the API, if they can.
    pub advertised: Option<SocketAddr>,
    /// The components of the control plane that run in this process.
    pub components: Vec<&'static str>,
    /// Tells this server from the others that share its store.
    pub instance: Str,
}

impl Server {
    /// Makes the built-in objects, and puts them back whenever they change. Call it before serving.
    pub async fn bootstrap(&self, bootstrap: Bootstrap) -> ApiResult<()> {
        let client = self.client(identity(), "kube-apiserver");
        let parts = &self.pipeline.parts;
        check_ranges(&client, &parts.service_ranges).await?;
        let fixed = Arc::new(Fixed {
            ranges: parts.service_ranges.clone(),
            trust: registration::trust(parts.authority.certificate_pem(), parts.front_proxy.certificate_pem()),
            sole_server: (!parts.store.is_shared()).then(|| Vec::from_iter(bootstrap.advertised)),
        });
        let mut retries = 0..if parts.store.is_shared() { SHARED_ATTEMPTS } else { 0 };
        while let Err(error) = self.make_built_ins(&client, &fixed, &bootstrap.components).await {
            retries.next().ok_or(error)?;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(100..500))).await;
        }
        self.pipeline.begin_admission();

        let (queue, caches) = (WorkQueue::default(), Caches::new(client.clone()));
        let named = |name: &str| Selection { fields: format!("metadata.name={name}"), ..Selection::default() };
        watch::<Service>(&caches, named("kubernetes"), &queue, Chore::Fixed);
        watch::<Endpoints>(&caches, named("kubernetes"), &queue, Chore::Fixed);
        watch::<EndpointSlice>(&caches, named("kubernetes"), &queue, Chore::Fixed);
        watch::<Namespace>(&caches, named("kube-node-lease"), &queue, Chore::Fixed);
        watch::<ConfigMap>(&caches, named(registration::TRUST), &queue, Chore::Fixed);
        watch::<FlowSchema>(&caches, Selection::default(), &queue, Chore::Fairness);
        watch::<PriorityLevelConfiguration>(&caches, Selection::default(), &queue, Chore::Fairness);
        watch::<APIService>(&caches, Selection::default(), &queue, Chore::Registration);
        watch::<CustomResourceDefinition>(&caches, Selection::default(), &queue, Chore::Registration);
        if let Some(address) = bootstrap.advertised.filter(|_| parts.store.is_shared()) {
            tokio::spawn(presence::announce(client.clone(), bootstrap.instance, address));
            let queue = queue.clone();
            caches.selected::<Lease>(presence::of_servers()).on_change(move |old, new| {
                if old.and_then(|lease| presence::address(lease)) != new.and_then(|lease| presence::address(lease)) {
                    queue.add(Chore::Fixed);
                }
            });
        }
        tokio::spawn(custom::upkeep::run(self.pipeline.clone(), client.clone(), caches.of()));
        tokio::spawn(policy_status::run(self.pipeline.clone(), client.clone(), caches.of()));
        tokio::spawn(availability::run(self.pipeline.clone(), client.clone(), caches));
        let restore = move |chore: Chore| {
            let (client, fixed) = (client.clone(), fixed.clone());
            async move { chore.perform(&client, &fixed).await }
        };
        tokio::spawn(async move { queue.run("bootstrap", 1, restore).await });
        Ok(())
    }

    async fn make_built_ins(&self, client: &Client, fixed: &Fixed, components: &[&str]) -> ApiResult<()> {
        self.pipeline.repair_claims(IDENTITY).await?;
        self.pipeline.report_components(IDENTITY, components).await?;
        let perform = |chore: Chore| chore.perform(client, fixed);
        let policy = async {
            perform(Chore::Fixed).await?;
            default_policy::ensure(client).await
        };
        try_join3(policy, perform(Chore::Fairness), perform(Chore::Registration)).await?;
        mark_range_ready(client).await
    }
}

/// An IPv6 range may be added, but none that Services have addresses in may go.
async fn check_ranges(client: &Client, wanted: &[IpNet]) -> ApiResult<()> {
    let Ok(held) = client.get::<ServiceCIDR>("", "kubernetes").await else { return Ok(()) };
    if wanted.starts_with(&Vec::from_iter(held.spec.cidrs.iter().flat_map(|range| range.parse()))) {
        return Ok(());
    }
    let held = held.spec.cidrs.join(",");
    Err(ApiError::bad_request(format_args!(
        "this cluster's Services have addresses in {held}; start with --service-cluster-ip-range {held}"
    )))
}

fn watch<T: Served>(caches: &Caches, selection: Selection, queue: &WorkQueue<Chore>, chore: Chore) {
    let queue = queue.clone();
    caches.selected::<T>(selection).on_change(move |_, _| queue.add(chore));
}

/// The objects of a stage are written together, and so share a commit.
async fn apply(client: &Client, stages: &[Vec<Value>]) -> ApiResult<()> {
    for stage in stages {
        try_join_all(stage.iter().map(|object| apply_one(client, object))).await?;
    }
    Ok(())
}

async fn apply_one(client: &Client, object: &Value) -> ApiResult<()> {
    let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let built_in = BuiltIn::of_kind(text("/apiVersion"), text("/kind")).ok_or_else(ApiError::no_such_path)?;
    let target = Target::collection(&built_in.resource, text("/metadata/namespace")).named(text("/metadata/name"));
    client.transport().patch(target, Patch::Apply { configuration: object.clone(), force: true }).await.map(drop)
}

async fn mark_range_ready(client: &Client) -> ApiResult<()> {
    let range = client.get::<ServiceCIDR>("", "kubernetes").await?;
    if range.status.conditions.is_empty() {
        let (now, message) = (Time::now().to_string(), "Services get their addresses from this range");
        let ready = json!({"type": "Ready", "status": "True", "reason": "Default", "message": message, "lastTransitionTime": now});
        client
            .patch::<ServiceCIDR>(&range.metadata, "status", Patch::Merge(json!({"status": {"conditions": [ready]}})))
            .await?;
    }
    Ok(())
}

fn cluster_wide(ranges: &[IpNet]) -> Vec<Value> {
    // An apply that owns no field leaves no record, and the next start would write one.
    let namespace = |name: &str| {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    };
    let priority = |name: &str, value: i32, whose: &str| {
        json!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value,
            "description": format!("For pods that {whose} cannot work without."),
        })
    };
    let mut objects = Vec::from(["default", "kube-system", "kube-public", "kube-node-lease"].map(namespace));
    objects.push(priority("system-cluster-critical", 2_000_000_000, "the cluster"));
    objects.push(priority("system-node-critical", 2_000_001_000, "their node"));
    objects.push(json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "kubernetes"},
        "spec": {"cidrs": ranges.iter().map(IpNet::to_string).collect::<Value>()},
    }));
    objects
}

/// `default/kubernetes`, by which pods find the API.
fn api_service(range: IpNet, servers: &[SocketAddr]) -> Vec<Value> {
    let metadata = |labels: Value| json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    let port = servers.first().map_or(443, |address| address.port());
    let ports = json!([{"name": "https", "protocol": "TCP", "port": port}]);
    // A slice has one port for all of its endpoints.
    let addresses: Vec<String> =
        servers.iter().filter(|own| own.port() == port).map(|own| own.ip().to_string()).collect();
    let listed: Value = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    let subsets = addresses.first().into_iter().map(|_| json!({"addresses": listed, "ports": ports}));
    let endpoints = addresses.iter().map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}}));
    vec![
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
            "spec": {
                "clusterIP": gateway(range).to_string(),
                "ports": [{"name": "https", "protocol": "TCP", "port": 443, "targetPort": port}],
            },
        }),
        json!({
            "apiVersion": "v1", "kind": "Endpoints",
            "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
            "subsets": subsets.collect::<Value>(),
        }),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
            "addressType": "IPv4", "endpoints": endpoints.collect::<Value>(), "ports": ports,
        }),
    ]
}
