//! Device plugins.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use keelson_grpc::{Peer, Replies, Status, decode, reply};
use keelson_runtime::Labels;
use prost::Message;
use tokio::{net::UnixListener, runtime::Runtime, sync::watch};

use super::*;

const RESOURCE: &str = "a.test/loop";

keelson_grpc::messages! {
    Registration { 1 version: String as (string), 2 endpoint: String as (string), 3 resource: String as (string) }
    Info { 1 kind: String as (string), 2 name: String as (string), 4 versions: Vec<String> as (string, repeated) }
    Device { 1 id: String as (string), 2 health: String as (string) }
    Devices { 1 devices: Vec<Device> as (message, repeated) }
    Ids { 1 ids: Vec<String> as (string, repeated) }
    Allocate { 1 containers: Vec<Ids> as (message, repeated) }
    File { 1 container_path: String as (string), 2 host_path: String as (string), 3 permissions: String as (string) }
    Equipment { 1 variables: Labels as (btree_map = "string, string"), 3 devices: Vec<File> as (message, repeated) }
    Allocated { 1 containers: Vec<Equipment> as (message, repeated) }
}

/// Offers the devices `a` and `b`, of which the second is as healthy as the channel says.
fn start_plugin(socket: &str, health: watch::Receiver<&'static str>) -> Runtime {
    let answer = move |method: &str, question| -> Result<Replies, Status> {
        Ok(match method.rsplit('/').next().unwrap() {
            "GetInfo" => {
                reply(Info { kind: "DevicePlugin".into(), name: RESOURCE.into(), versions: vec!["v1beta1".into()] })
            }
            "ListAndWatch" => {
                let mut health = health.clone();
                health.mark_changed();
                let next = async |mut health: watch::Receiver<&'static str>| {
                    health.changed().await.ok()?;
                    let devices = [("a", "Healthy"), ("b", *health.borrow())]
                        .map(|(id, health)| Device { id: id.into(), health: health.into() });
                    Some((Ok(Devices { devices: devices.into() }.encode_to_vec().into()), health))
                };
                stream::unfold(health, next).boxed()
            }
            "Allocate" => {
                let variables = [("GIVEN".into(), decode::<Allocate>(question)?.containers[0].ids.join(","))].into();
                let file = File {
                    container_path: "/dev/given".into(),
                    host_path: "/dev/loop-control".into(),
                    permissions: "r".into(),
                };
                reply(Allocated { containers: vec![Equipment { variables, devices: vec![file] }] })
            }
            _ => reply(()),
        })
    };
    let (runtime, answer) = (Runtime::new().unwrap(), Arc::new(answer));
    let listener = runtime.block_on(async { UnixListener::bind(socket).unwrap() });
    runtime.spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(keelson_grpc::serve(connection, answer.clone()));
        }
    });
    runtime
}

#[test]
fn a_plugins_devices_are_offered_and_each_goes_to_one_container() {
    with_node(&[], |node| {
        let offers = |node: &Node, expected: [&str; 2]| {
            wait_until(&format!("{expected:?}"), || {
                ["capacity", "allocatable"].map(|list| node.api.get(NODE)["status"][list][RESOURCE].take()) == expected
            });
        };
        let (health, kubelet) = (watch::Sender::new("Unhealthy"), "/var/lib/kubelet/device-plugins/kubelet.sock");
        wait_until("the node's socket", || std::fs::exists(kubelet).unwrap());
        let plugin = start_plugin("/var/lib/kubelet/device-plugins/loop.sock", health.subscribe());
        let own = Registration { version: "v1beta1".into(), endpoint: "loop.sock".into(), resource: RESOURCE.into() };
        let register = async {
            Peer::at_socket(kubelet.as_ref())?
                .call::<()>("/v1beta1.Registration/Register", own, Duration::from_secs(60))
                .await
        };
        plugin.block_on(register).unwrap();
        offers(node, ["2", "1"]);

        let user = idle(&format!("resources: {{limits: {{{RESOURCE}: 1}}}}"));
        node.run("first", &user, "");
        let script = "echo $GIVEN; (: </dev/given) && echo read; (: >/dev/given) 2>/dev/null || echo only";
        assert_eq!(node.exec("first", script), "a\nread\nonly\n");

        drop(plugin);
        offers(node, ["2", "0"]);
        node.restart();
        offers(node, ["0", "0"]);
        health.send_replace("Healthy");
        let _plugin = start_plugin("/var/lib/kubelet/plugins_registry/loop.sock", health.subscribe());
        node.run("second", &user, "");
        assert_eq!(node.exec("second", "echo $GIVEN"), "b\n");
    });
}
