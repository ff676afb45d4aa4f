//! Fills a cluster, and then replaces its pods at a steady rate.

use std::path::PathBuf;
use std::sync::{Arc, atomic::Ordering};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use keelson_api::apps::v1::Deployment;
use keelson_api::core::v1::{Namespace, Node, Pod};
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{Served, yaml};
use keelson_client::{Cache, Caches, Client, Selection, remote::Connector};
use tokio::task::JoinSet;

use crate::nodes::{MARK, Simulation};
use crate::timings::Timings;

const REPLICAS: u64 = 30;
const DEPLOYMENTS_IN_A_NAMESPACE: u64 = 100;
const CALLS_IN_FLIGHT: usize = 32;
/// How far the Deployments may get ahead of the pods that run.
const MOST_WAITING_PODS: u64 = 3000;
const GLANCE: Duration = Duration::from_millis(50);
const LONGEST_STANDSTILL: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Settings {
    /// An administrator's, of a cluster that runs its controllers and scheduler.
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: PathBuf,
    #[arg(long, default_value_t = 500)]
    nodes: u64,
    /// They belong to Deployments of 30.
    #[arg(long, default_value_t = 15_000)]
    pods: u64,
    /// How many pods are deleted each second once all run. As many are read.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..100_000))]
    changes_per_second: u32,
    /// For how long.
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Leave the nodes and namespaces in the cluster.
    #[arg(long)]
    keep: bool,
}

fn progress(title: &'static str, length: u64) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix:8} {wide_bar} {pos}/{len} {per_sec}")?;
    Ok(ProgressBar::new(length).with_style(style).with_prefix(title))
}

fn marked() -> Selection {
    Selection { labels: MARK.into(), ..Selection::default() }
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let client = Connector::load(&settings.kubeconfig)?.client("keelson-bench");
    let simulation = Arc::new(Simulation { client: client.clone(), timings: Timings::default(), running: 0.into() });
    let pods = Caches::new(client.clone()).selected(Selection { fields: "spec.nodeName!=".into(), ..marked() });
    tokio::spawn(simulation.clone().run_pods(pods.clone()));
    let measure = async {
        let began = Instant::now();
        fill(&settings, &simulation).await?;
        simulation
            .timings
            .report(&format!("Making {} nodes and {} running pods", settings.nodes, settings.pods), began.elapsed());
        let began = Instant::now();
        churn(&settings, &simulation, &pods).await?;
        simulation.timings.report(&format!("Replacing {} pods a second", settings.changes_per_second), began.elapsed());
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        outcome = measure => outcome,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    };
    if settings.keep {
        return outcome;
    }
    outcome.and(remove_all::<Namespace>(&client).await).and(remove_all::<Node>(&client).await)
}

async fn remove_all<T: Served>(client: &Client) -> anyhow::Result<()> {
    let remove = async |object: Arc<T>| client.delete::<T>(object.meta(), DeleteOptions::default()).await.map(drop);
    Ok(stream::iter(client.list::<T>("", &marked()).await?)
        .map(Ok)
        .try_for_each_concurrent(CALLS_IN_FLIGHT, remove)
        .await?)
}

async fn fill(settings: &Settings, simulation: &Arc<Simulation>) -> anyhow::Result<()> {
    let (bar, run) = (progress("nodes", settings.nodes)?, format!("bench-{:06x}", fastrand::u32(..1 << 24)));
    let add_node = async |number| simulation.clone().add_node(format!("{run}-{number}")).await.inspect(|()| bar.inc(1));
    stream::iter(0..settings.nodes).map(Ok).try_for_each_concurrent(CALLS_IN_FLIGHT, add_node).await?;
    bar.finish_and_clear();

    let (bar, Simulation { client, timings, running }) = (progress("pods", settings.pods)?, &**simulation);
    let until_running = async |wanted: u64| {
        let mut last_advance = Instant::now();
        while bar.position() < wanted {
            anyhow::ensure!(
                last_advance.elapsed() < LONGEST_STANDSTILL,
                "no more than {} pods come to run",
                bar.position()
            );
            tokio::time::sleep(GLANCE).await;
            let now = running.load(Ordering::Relaxed);
            last_advance = if now > bar.position() { Instant::now() } else { last_advance };
            bar.set_position(now);
        }
        Ok(())
    };
    for number in 0..settings.pods.div_ceil(REPLICAS) {
        let (namespace, made) = (format!("{run}-{}", number / DEPLOYMENTS_IN_A_NAMESPACE), number * REPLICAS);
        if number % DEPLOYMENTS_IN_A_NAMESPACE == 0 {
            client
                .create(yaml::parse::<Namespace>(&format!(
                    "metadata: {{name: {namespace}, labels: {{{MARK}: 'true'}}}}"
                ))?)
                .await?;
        }
        until_running(made.saturating_sub(MOST_WAITING_PODS)).await?;
        let deployment = deployment(&namespace, number, REPLICAS.min(settings.pods - made))?;
        timings.time("create workload", client.create(deployment)).await?;
    }
    until_running(settings.pods).await.inspect(|()| bar.finish_and_clear())
}

fn deployment(namespace: &str, number: u64, replicas: u64) -> anyhow::Result<Deployment> {
    let labels = format!("{{app: app-{number}, {MARK}: 'true'}}");
    let container = "{name: app, image: 'localhost/app:1', ports: [{containerPort: 80}], resources: {requests: {cpu: 10m, memory: 16Mi}}}";
    let pod =
        format!("{{nodeSelector: {{{MARK}: 'true'}}, tolerations: [{{key: {MARK}}}], containers: [{container}]}}");
    Ok(yaml::parse(&format!(
        "{{metadata: {{namespace: {namespace}, name: app-{number}}},
          spec: {{replicas: {replicas}, selector: {{matchLabels: {labels}}}, template: {{metadata: {{labels: {labels}}}, spec: {pod}}}}}}}"
    ))?)
}

/// Calls go out on time whether or not earlier ones have been answered, so a slow server cannot slow the test down.
async fn churn(settings: &Settings, simulation: &Arc<Simulation>, pods: &Cache<Pod>) -> anyhow::Result<()> {
    let changes = u64::from(settings.seconds) * u64::from(settings.changes_per_second);
    let (bar, mut ticks) =
        (progress("changes", changes)?, tokio::time::interval(Duration::from_secs(1) / settings.changes_per_second));
    let (mut victims, mut calls) = (Vec::new(), JoinSet::new());
    for _ in bar.wrap_iter(0..changes) {
        ticks.tick().await;
        if victims.is_empty() {
            victims = pods.all();
            fastrand::shuffle(&mut victims);
        }
        let (Some(pod), simulation) = (victims.pop(), simulation.clone()) else { continue };
        calls.spawn(async move {
            let (Simulation { client, timings, .. }, meta) = (&*simulation, &pod.metadata);
            // The timings count failures.
            let _ = timings.time("read pod", client.get::<Pod>(&meta.namespace, &meta.name)).await;
            let _ = timings.time("delete pod", client.delete::<Pod>(meta, DeleteOptions::default())).await;
        });
        while calls.try_join_next().is_some() {}
    }
    calls.join_all().await;
    bar.finish_and_clear();
    Ok(())
}
