//! `keelson up`: starts the chosen roles, and runs until a signal or a failure.

use anyhow::anyhow;
use futures_util::FutureExt;
use keelson_admission::Chain;
use keelson_api::gates::FeatureGates;
use keelson_api::user::{MASTERS, User};
use keelson_auth::rbac;
use keelson_client::{Caches, Client};
use keelson_store::DataFolder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::api_role;
use crate::connection::Connection;
use crate::manifests;
use crate::node_role::{self, Machine};
use crate::settings::{Role, Settings};

/// Room for the deepest input that is allowed, also in a debug build. Only the pages that are touched take memory.
const STACK_BYTES: usize = 16 << 20;

/// Work that should never end. If any does, so does the process, so that a service manager starts it afresh.
#[derive(Default)]
pub struct Tasks(JoinSet<anyhow::Error>);

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn_fallible(name, work.map(Ok));
    }

    pub fn spawn_fallible(
        &mut self,
        name: &'static str,
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        self.0.spawn(work.map(move |outcome| outcome.err().unwrap_or_else(|| anyhow!("{name} has stopped"))));
    }
}

pub fn run(settings: Settings) -> anyhow::Result<()> {
    let levels = Targets::new().with_default(Level::ERROR).with_target("keelson", settings.log_level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(format).with(levels).init();

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let outcome = runtime.block_on(serve(settings));
    // Every acknowledged write is on disk, and containers are meant to stay: there is nothing to wait for.
    runtime.shutdown_background();
    outcome
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    settings.check()?;
    let (gates, warnings) = FeatureGates::parse(&settings.feature_gates.join(","))?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let admission = Chain::new(&settings.enable_admission_plugins, &settings.disable_admission_plugins)?;
    let manifests = manifests::read(&settings.apply)?;
    let scheduler = settings.scheduler(&gates)?;
    settings.node.check(&gates)?;

    let machine = settings.has(Role::Node).then(Machine::claim).transpose()?;
    let (folder, mut tasks) = (DataFolder::claim(&settings.data_dir.path)?, Tasks::default());
    let connection = match &settings.kubeconfig {
        Some(kubeconfig) => Connection::through(kubeconfig)?,
        None => {
            Connection::Local(api_role::start(&settings, &folder, gates.clone(), admission, &mut tasks).await?.into())
        }
    };
    let connect = {
        let connection = connection.clone();
        move |user: User, manager: &str| -> Client { connection.client(user, manager) }
    };
    let caches = Caches::new(connect(User::authenticated(rbac::CACHES, &[]), "keelson"));

    if settings.has(Role::Controllers) {
        let config = keelson_controllers::Config {
            cluster_cidr: settings.cluster_cidr.into(),
            root_ca_pem: connection.root_ca_pem().into(),
            signer: connection.authority().map(|authority| keelson_controllers::Signer {
                authority,
                longest_seconds: settings.access.cluster_signing_duration,
            }),
            sign_token: connection.token_signer(),
            node_monitor_grace_period: settings.node_monitor_grace_period,
        };
        let connect = connect.clone();
        let as_controller =
            move |name: &str| connect(User::service_account("kube-system", name), "kube-controller-manager");
        tasks.spawn("the controllers", keelson_controllers::run(config, as_controller, caches.clone()));
    }
    if settings.has(Role::Scheduler) {
        let client = connect(User::authenticated("system:kube-scheduler", &[]), "kube-scheduler");
        tasks.spawn("the scheduler", keelson_scheduler::run(scheduler, Default::default(), client, caches.clone()));
    }
    if let Some(machine) = machine {
        node_role::start(&settings, gates, machine, folder.path(), &connection, caches, &mut tasks).await?;
    }
    tokio::spawn(manifests::apply(
        connect(User::authenticated("system:keelson:manifests", &[MASTERS]), "keelson"),
        manifests,
    ));

    tokio::select! {
        Some(failure) = tasks.0.join_next() => return Err(failure.unwrap_or_else(anyhow::Error::from)),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if settings.has(Role::Node) {
        tracing::info!("stopping; containers keep running, and `keelson reset` removes them");
    }
    Ok(())
}
