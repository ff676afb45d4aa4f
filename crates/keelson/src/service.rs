//! What `keelson up` and `keelson join` share: they stay in the foreground until a signal or a failure.

use std::{io, path::Path};

use anyhow::{anyhow, bail};
use clap::{CommandFactory, FromArgMatches};
use futures_util::FutureExt;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::join::{self, JoinSettings};
use crate::settings::{HostSettings, Role, Settings};
use crate::{Command, config_file, up};

/// Room for the deepest input that is allowed, also in a debug build. Only the pages that are touched take memory.
const STACK_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, clap::Subcommand)]
pub enum Service {
    /// Run a cluster in the foreground.
    Up(Box<Settings>),
    /// Run a node of another machine's cluster in the foreground.
    Join(Box<JoinSettings>),
}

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

    /// Tells a service manager that the process is ready, and waits for a failure.
    pub async fn announce_and_supervise(&mut self) -> anyhow::Error {
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
            tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
        }
        let Some(ended) = self.0.join_next().await else { return std::future::pending().await };
        ended.unwrap_or_else(anyhow::Error::from)
    }
}

pub fn new_runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

impl Service {
    pub fn host(&self) -> &HostSettings {
        match self {
            Self::Up(settings) => &settings.host,
            Self::Join(settings) => &settings.host,
        }
    }

    pub fn host_mut(&mut self) -> &mut HostSettings {
        match self {
            Self::Up(settings) => &mut settings.host,
            Self::Join(settings) => &mut settings.host,
        }
    }

    /// The command line once more, over the settings in the file.
    pub fn with_config(&self, file: &Path) -> anyhow::Result<Self> {
        let name = if matches!(self, Self::Up(_)) { "up" } else { "join" };
        let definition = config_file::with_defaults_from(Command::command(), name, file)?;
        let Command::Service(service) = Command::from_arg_matches(&definition.try_get_matches()?)? else {
            bail!("the command has changed");
        };
        Ok(service)
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        if let Some(file) = &self.host().config {
            self = self.with_config(file)?;
        }
        let levels = Targets::new().with_default(Level::ERROR).with_target("keelson", self.host().log_level);
        let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        tracing_subscriber::registry().with(format).with(levels).init();
        std::panic::set_hook(Box::new(|panic| {
            let (why, place) = (panic.payload_as_str().unwrap_or_default(), panic.location().map(ToString::to_string));
            tracing::error!("a bug in Keelson has caused a panic at {}: {why}", place.unwrap_or_default());
        }));

        let runtime = new_runtime()?;
        runtime.spawn(keelson_client::clock::watch_for_jumps());
        let outcome = runtime.block_on(self.until_a_signal());
        // Every acknowledged write is on disk, and containers are meant to stay: there is nothing to wait for.
        runtime.shutdown_background();
        outcome
    }

    async fn until_a_signal(&self) -> anyhow::Result<()> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let serve = async {
            match self {
                Self::Up(settings) => up::serve(settings).await,
                Self::Join(settings) => join::serve(settings).await,
            }
        };
        tokio::select! {
            failure = serve => match failure? {},
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        if !matches!(self, Self::Up(settings) if !settings.has(Role::Node)) {
            tracing::info!("stopping; containers keep running, and `keelson reset` removes them");
        }
        Ok(())
    }
}
