//! `keelson up`: starts the chosen roles.

use std::convert::Infallible;

use futures_util::FutureExt;
use keelson_admission::Chain;
use keelson_api::addresses::{Family, node_server_name};
use keelson_api::gates::{FeatureGates, Switch};
use keelson_api::user::{MASTERS, User};
use keelson_client::{Caches, contained};
use keelson_store::DataFolder;

use crate::api_role::{self, ApiRole};
use crate::connection::Connection;
use crate::leading::Leading;
use crate::node_role::{self, Machine, Membership};
use crate::service::{Service, Tasks};
use crate::settings::{Role, Settings};
use crate::{manifests, snapshot};

pub async fn serve(settings: &Settings) -> anyhow::Result<Infallible> {
    settings.check()?;
    let gates = settings.host.gates()?;
    let admission = Chain::new(&settings.enable_admission_plugins, &settings.disable_admission_plugins)?;
    let manifests = manifests::read(&settings.apply)?;
    let scheduler = settings.scheduler(&gates)?;
    settings.host.node.check(&gates)?;

    let machine = settings.has(Role::Node).then(Machine::claim).transpose()?;
    let (folder, mut tasks) = (DataFolder::claim(&settings.host.data_dir.path)?, Tasks::default());
    let connection = match &settings.kubeconfig {
        Some(kubeconfig) => Connection::through(kubeconfig)?,
        None => {
            snapshot::require_finished(folder.path())?;
            folder.require(settings.store.purpose())?;
            Connection::Local(
                api_role::start(settings, &folder, gates.clone(), admission, scheduler.clone(), &mut tasks)
                    .await?
                    .into(),
            )
        }
    };
    let (caches, has_rivals) = (connection.new_caches(), settings.store.is_shared() || settings.kubeconfig.is_some());
    let instance = has_rivals.then(|| settings.instance(&folder)).transpose()?;
    let leading = Leading { connection: connection.clone(), caches: caches.clone(), instance };

    if settings.has(Role::Controllers) {
        let (config, connection) = (controller_config(settings, &connection), connection.clone());
        let work = move |caches| {
            let connection = connection.clone();
            let connect = move |name: &str| {
                connection.client(User::service_account("kube-system", name), "kube-controller-manager")
            };
            keelson_controllers::run(config.clone(), connect, caches).map(Ok).boxed()
        };
        tasks.spawn_fallible("the controllers", leading.clone().run("kube-controller-manager", Box::new(work)));
    }
    if settings.has(Role::Scheduler) {
        let client = connection.client(User::authenticated("system:kube-scheduler", &[]), "kube-scheduler");
        let work = move |caches: Caches| {
            let (scheduler, client) = (scheduler.clone(), client.clone());
            let start = move || {
                let (setup, client, caches) = (scheduler.build(), client.clone(), caches.clone());
                async { keelson_scheduler::run(setup?, Default::default(), client, caches).map(Ok).await }
            };
            contained("the scheduler", start).boxed()
        };
        tasks.spawn_fallible("the scheduler", leading.run("kube-scheduler", Box::new(work)));
    }
    if let (Some(machine), Connection::Local(api)) = (machine, &connection) {
        let (command, membership) = (Service::Up(settings.clone().into()), own_node(settings, &gates, api, caches)?);
        let agent = node_role::start(command, gates, machine, folder.path(), membership, &mut tasks).await?;
        api.server.attach_node(&settings.host.node_name()?, node_role::access(agent));
    }
    let author = User::authenticated("system:keelson:manifests", &[MASTERS]);
    tokio::spawn(manifests::apply(connection.client(author, "keelson"), manifests));
    Err(tasks.announce_and_supervise().await)
}

fn controller_config(settings: &Settings, connection: &Connection) -> keelson_controllers::Config {
    let (longest_seconds, own_ports) =
        (settings.access.cluster_signing_duration, [settings.listen.port(), settings.host.node.kubelet_port]);
    keelson_controllers::Config {
        network: settings.network.settings(),
        load_balancer: settings.network.service_load_balancer.then(|| own_ports.into()),
        has_local_class: settings.local_storage_class,
        root_ca_pem: connection.root_ca_pem().into(),
        signer: connection.authority().map(|authority| keelson_controllers::Signer { authority, longest_seconds }),
        sign_token: connection.token_signer(),
        node_monitor_grace_period: settings.node_monitor_grace_period,
    }
}

fn own_node(settings: &Settings, gates: &FeatureGates, api: &ApiRole, caches: Caches) -> anyhow::Result<Membership> {
    let name = settings.host.node_name()?;
    let names = vec![node_server_name(&name), name.clone(), settings.host.node_address(Family::V4)?.to_string()];
    // One that is not renewed lasts as long as its authority.
    let is_renewed = gates.is_on(Switch::RotateKubeletServerCertificate);
    let seconds = if is_renewed { settings.access.certificate_duration } else { i32::MAX.into() };
    Ok(Membership {
        agent: api.server.client(User::node(&name), "kubelet"),
        proxy: api.server.client(User::authenticated("system:kube-proxy", &[]), "kube-proxy"),
        caches,
        network: Some(settings.network.settings()),
        authority_pem: api.authority.certificate_pem().into(),
        serving: api.authority.clone().serving(names, seconds)?,
    })
}
