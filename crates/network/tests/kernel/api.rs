//! The proxy from API objects to packets, with the test playing the API server.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keelson_api::core::v1::{Event, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ApiError, ApiResult, Object, Shared, yaml};
use keelson_client::{
    Caches, Client, Discovered, Listing, Patch, Recorder, Selection, Target, Transport, Watch, WatchEvent,
};
use keelson_network::ClusterNetwork;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::world::*;

/// Lists are empty, and watches replay the log.
#[derive(Default)]
struct Api {
    log: watch::Sender<Vec<(&'static str, WatchEvent)>>,
    events: Mutex<Vec<String>>,
}

struct Replay {
    log: watch::Receiver<Vec<(&'static str, WatchEvent)>>,
    kind: String,
    seen: usize,
}

#[async_trait]
impl Watch for Replay {
    async fn next(&mut self) -> ApiResult<Vec<WatchEvent>> {
        let unseen = |log: &[(&str, WatchEvent)]| -> Vec<_> {
            log.iter().filter(|(kind, _)| *kind == self.kind).skip(self.seen).map(|(_, event)| event.clone()).collect()
        };
        let events = unseen(&self.log.wait_for(|log| !unseen(log).is_empty()).await.map_err(ApiError::internal)?);
        self.seen += events.len();
        Ok(events)
    }
}

impl Api {
    /// Notes a call that only a repeated event would cause.
    fn unexpected<T>(&self) -> ApiResult<T> {
        self.events.lock().push("unexpected call".into());
        Err(ApiError::internal("unexpected call"))
    }

    fn publish(&self, kind: &'static str, event: WatchEvent) {
        self.log.send_modify(|log| log.push((kind, event)));
    }
}

#[async_trait]
impl Transport for Api {
    async fn list(&self, _: Target<'_>, _: &Selection) -> ApiResult<Listing> {
        Ok(Listing { items: Vec::new(), revision: 1 })
    }
    async fn watch(&self, target: Target<'_>, _: &Selection, _: u64) -> ApiResult<Box<dyn Watch>> {
        Ok(Box::new(Replay { log: self.log.subscribe(), kind: target.resource.kind.to_string(), seen: 0 }))
    }
    async fn create(&self, _: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        let event = object.downcast_ref::<Event>().expect("the proxy creates only events");
        self.events.lock().push(format!("{} {} {}", event.type_, event.involved_object.name, event.message));
        Ok(object.into())
    }
    async fn get(&self, _: Target<'_>) -> ApiResult<Shared> {
        self.unexpected()
    }
    async fn update(&self, _: Target<'_>, _: Box<dyn Object>) -> ApiResult<Shared> {
        self.unexpected()
    }
    async fn patch(&self, _: Target<'_>, _: Patch) -> ApiResult<Shared> {
        self.unexpected()
    }
    async fn delete(&self, _: Target<'_>, _: DeleteOptions) -> ApiResult<Option<Shared>> {
        self.unexpected()
    }
    async fn discover(&self) -> ApiResult<Vec<Discovered>> {
        self.unexpected()
    }
}

fn slice(service: &str, endpoint: &str) -> WatchEvent {
    let text = format!(
        "{{metadata: {{namespace: ns, name: slice, labels: {{kubernetes.io/service-name: {service}}}}}, \
          addressType: IPv4, ports: [{{port: 8080}}], endpoints: [{{addresses: [{endpoint}]}}]}}"
    );
    WatchEvent::Modified(Arc::new(yaml::parse::<EndpointSlice>(&text).expect("a slice")))
}

async fn eventually(answer: Result<&str, ErrorKind>) {
    let matches = async {
        while tcp("10.43.0.9:80").as_deref().map_err(|error| error.kind()) != answer {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, matches).await.is_ok(), "never got {answer:?}");
}

#[tokio::test]
async fn the_proxy_follows_services_and_slices_and_warns_once() {
    let host = Host::new().await;
    let _pods = (host.pod("a").await, host.pod("b").await);
    let api = Arc::new(Api::default());
    let client = Client::new(api.clone());
    let (caches, recorder) = (Caches::new(client.clone()), Recorder::new(client, "proxy", "node-1"));
    let network =
        ClusterNetwork::new(host.config.clone(), &host.network, caches.clone(), caches.of(), recorder).unwrap();
    tokio::spawn(async move { network.run().await.unwrap() });
    let web = "{metadata: {namespace: ns, name: web}, spec: {clusterIP: 10.43.0.9, clusterIPs: [10.43.0.9, 'fd00::9'], ports: [{port: 80}]}}";
    let web: Shared = Arc::new(yaml::parse::<Service>(web).unwrap());

    let refused = Err(ErrorKind::ConnectionRefused);
    api.publish("EndpointSlice", slice("web", "10.42.0.2"));
    for (kind, event, answer) in [
        ("Service", WatchEvent::Added(web.clone()), Ok("a sees 10.42.0.1")),
        ("EndpointSlice", slice("web", "10.42.0.3"), Ok("b sees 10.42.0.1")),
        ("EndpointSlice", slice("other", "10.42.0.3"), refused),
        ("EndpointSlice", slice("web", "10.42.0.2"), Ok("a sees 10.42.0.1")),
        ("Service", WatchEvent::Deleted(web), refused),
    ] {
        api.publish(kind, event);
        eventually(answer).await;
        for damage in ["flush ruleset", "flush table ip keelson-services"].iter().filter(|_| answer.is_ok()) {
            run(&format!("nft {damage}"));
            eventually(answer).await;
        }
    }
    assert_eq!(
        *api.events.lock(),
        ["Warning web Node node-1 does not serve all of this Service: \
          its cluster IP fd00::9 is outside the ranges of Services that the node serves"]
    );
}
