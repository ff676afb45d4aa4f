//! The objects that every cluster has.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::future::{try_join_all, try_join3};
use ipnet::Ipv4Net;
use keelson_api::apiextensions::v1::CustomResourceDefinition;
use keelson_api::apiregistration::v1::APIService;
use keelson_api::core::v1::{ConfigMap, Endpoints, Namespace, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use keelson_api::networking::v1::ServiceCIDR;
use keelson_api::user::{MASTERS, User};
use keelson_api::{ApiError, ApiResult, BuiltIn, Served, Time};
use keelson_client::{Caches, Client, Patch, Selection, Target, WorkQueue};
use serde_json::{Value, json};

use crate::aggregation::{availability, registration};
use crate::fairness::upkeep;
use crate::{Server, custom, default_policy, policy_status};

pub(crate) const IDENTITY: &str = "system:apiserver";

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
    async fn perform(self, client: &Client, fixed: &[Vec<Value>]) -> ApiResult<()> {
        match self {
            Self::Fixed => apply(client, fixed).await,
            Self::Fairness => upkeep::reconcile(client).await,
            Self::Registration => registration::reconcile(client).await,
        }
    }
}

/// What the built-in objects say about this server.
pub struct Bootstrap {
    /// Where pods reach the API, if they can.
    pub advertised: Option<SocketAddr>,
    /// The components of the control plane that run in this process.
    pub components: Vec<&'static str>,
    /// The authority of clients' certificates, in PEM.
    pub client_authority: String,
}

impl Server {
    /// Makes the built-in objects, and puts them back whenever they change. Call it before serving.
    pub async fn bootstrap(&self, bootstrap: Bootstrap) -> ApiResult<()> {
        let client = self.client(identity(), "kube-apiserver");
        let range = self.pipeline.parts.service_range;
        if let Ok(held) = client.get::<ServiceCIDR>("", "kubernetes").await
            && let Some(held) = held.spec.cidrs.first().filter(|&held| *held != range.to_string())
        {
            return Err(ApiError::bad_request(format_args!(
                "this cluster's Services have addresses in {held}; start with --service-cluster-ip-range {held}"
            )));
        }
        self.pipeline.repair_claims(IDENTITY).await?;
        self.pipeline.report_components(IDENTITY, &bootstrap.components).await?;
        let mut in_namespaces = api_service(range, bootstrap.advertised);
        in_namespaces
            .push(registration::trust(&bootstrap.client_authority, self.pipeline.parts.front_proxy.certificate_pem()));
        let fixed = Arc::new([cluster_wide(range), in_namespaces]);
        let perform = |chore: Chore| chore.perform(&client, &*fixed);
        let policy = async {
            perform(Chore::Fixed).await?;
            default_policy::ensure(&client).await
        };
        try_join3(policy, perform(Chore::Fairness), perform(Chore::Registration)).await?;
        mark_range_ready(&client).await?;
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
        tokio::spawn(custom::upkeep::run(self.pipeline.clone(), client.clone(), caches.of()));
        tokio::spawn(policy_status::run(self.pipeline.clone(), client.clone(), caches.of()));
        tokio::spawn(availability::run(self.pipeline.clone(), client.clone(), caches));
        let restore = move |chore: Chore| {
            let (client, fixed) = (client.clone(), fixed.clone());
            async move { chore.perform(&client, &*fixed).await }
        };
        tokio::spawn(async move { queue.run("bootstrap", 1, restore).await });
        Ok(())
    }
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

fn cluster_wide(range: Ipv4Net) -> Vec<Value> {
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
        "spec": {"cidrs": [range.to_string()]},
    }));
    objects
}

/// `default/kubernetes`, by which pods find the API.
fn api_service(range: Ipv4Net, advertised: Option<SocketAddr>) -> Vec<Value> {
    let metadata = |labels: Value| json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    let port = advertised.map_or(443, |address| address.port());
    let ports = json!([{"name": "https", "protocol": "TCP", "port": port}]);
    let addresses: Vec<String> = advertised.iter().map(|address| address.ip().to_string()).collect();
    let subsets = addresses.iter().map(|ip| json!({"addresses": [{"ip": ip}], "ports": ports}));
    let endpoints = addresses.iter().map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}}));
    vec![
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
            "spec": {
                "clusterIP": Ipv4Addr::from(range.network().to_bits() + 1).to_string(),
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
