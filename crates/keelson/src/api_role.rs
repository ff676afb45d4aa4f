//! Starts the API server.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use keelson_admission::Chain;
use keelson_api::addresses::{Family, gateway};
use keelson_api::gates::FeatureGates;
use keelson_auth::{Authority, TokenSigner};
use keelson_server::{Bootstrap, Parts, Server, Tls};
use keelson_store::DataFolder;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;

use crate::service::Tasks;
use crate::settings::{Role, SchedulerRecipe, Settings};
use crate::{credentials, memory_limit};

pub struct ApiRole {
    pub server: Server,
    pub authority: Arc<Authority>,
    /// For the Secrets that hold tokens.
    pub tokens: TokenSigner,
}

/// Returns once the API serves and the kubeconfig is written.
pub async fn start(
    settings: &Settings,
    folder: &DataFolder,
    gates: FeatureGates,
    admission: Chain,
    scheduler: SchedulerRecipe,
    tasks: &mut Tasks,
) -> anyhow::Result<ApiRole> {
    // Each client is an open file, and the usual soft limit is only 1,024. If this fails, that limit stays.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let (access, certificate_seconds) = (&settings.access, settings.access.certificate_duration);
    let (identity_provider, auditor) = (access.identity_provider()?, access.auditor()?);
    let listener = TcpListener::bind(settings.listen)
        .await
        .map_err(|error| anyhow!(listening_failure(settings.listen, "--listen", &error)))?;
    let bound = listener.local_addr()?;
    let advertised = advertised_address(settings, bound);

    let (authority, tokens) = (credentials::authority(folder.path())?, credentials::token_signer(folder.path())?);
    let tls = Tls::new(authority.clone(), certificate_names(settings, bound, advertised), certificate_seconds)
        .context("cannot use --tls-san")?;
    let store = settings.store.open(folder).await?;
    let instance = if store.is_shared() { settings.instance(folder)? } else { Default::default() };
    tasks.spawn("history compaction", store.clone().compact_every(settings.etcd_compaction_interval));

    let insight = settings.history.insight(&store, folder, scheduler);
    tasks.spawn("the record of changes", insight.chronicle.clone().keep_up(settings.etcd_compaction_interval / 2));
    if settings.snapshots.snapshot_schedule.is_some() {
        tasks.spawn("the snapshots", settings.snapshots.clone().keep(folder.path().into(), settings.store.clone()));
    }

    let enforces_security_policies = settings.enable_admission_plugins.iter().any(|name| name == "PodSecurityPolicy");
    let server = Server::new(Parts {
        store,
        insight,
        admission,
        gates,
        tokens,
        identity_provider,
        auditor,
        seats: access.seats(),
        memory_bytes: memory_limit::bytes(),
        front_proxy: credentials::front_proxy_authority(folder.path())?,
        certificate_seconds,
        authority: authority.clone(),
        service_ranges: settings.network.service_cluster_ip_range.clone(),
        extra_resources: if enforces_security_policies { &keelson_api::RETIRED } else { &[] },
    });
    let components = [(Role::Api, "store"), (Role::Controllers, "controller-manager"), (Role::Scheduler, "scheduler")];
    let components = components.into_iter().filter(|&(role, _)| settings.has(role)).map(|(_, name)| name).collect();
    server
        .bootstrap(Bootstrap { advertised, components, instance })
        .await
        .context("cannot make the built-in objects")?;
    tasks.spawn("the API server", server.clone().serve(listener, tls));

    let local = if bound.ip().is_unspecified() { SocketAddr::from((Ipv4Addr::LOCALHOST, bound.port())) } else { bound };
    let kubeconfig = folder.path().join("kubeconfig");
    tasks.spawn(
        "the renewal of the kubeconfig",
        credentials::keep_kubeconfig(kubeconfig.clone(), authority.clone(), local, certificate_seconds)?,
    );
    tracing::info!("the API is at https://{local}; use it with: export KUBECONFIG={}", kubeconfig.display());
    let tokens = credentials::token_signer(folder.path())?;
    Ok(ApiRole { server, authority, tokens })
}

pub fn listening_failure(address: SocketAddr, flag: &str, error: &io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "choose an address of this machine",
    };
    format!("cannot listen on {address}: {error}; {remedy} with {flag}")
}

/// Where pods reach the API.
fn advertised_address(settings: &Settings, bound: SocketAddr) -> Option<SocketAddr> {
    let address =
        if bound.ip().is_unspecified() { settings.host.node_address(Family::V4).ok() } else { Some(bound.ip()) };
    let reachable = address.filter(|address| address.is_ipv4() && !address.is_loopback());
    if reachable.is_none() && settings.has(Role::Node) {
        tracing::warn!("pods cannot reach an API that listens on {bound}; use --listen 0.0.0.0:{}", bound.port());
    }
    reachable.map(|address| SocketAddr::new(address, bound.port()))
}

fn certificate_names(settings: &Settings, bound: SocketAddr, advertised: Option<SocketAddr>) -> Vec<String> {
    let fixed = [
        "localhost",
        "127.0.0.1",
        "::1",
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ];
    let service = settings.network.service_cluster_ip_range.first().copied().map(gateway);
    let own = [Some(bound.ip()).filter(|ip| !ip.is_unspecified()), advertised.map(|address| address.ip()), service];
    let mut names = Vec::from(fixed.map(String::from));
    names.extend(
        own.iter().flatten().map(IpAddr::to_string).chain(settings.host.node_name()).chain(settings.tls_san.clone()),
    );
    names
}
