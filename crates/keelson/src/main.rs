//! The command line, and the wiring of the roles.

mod access;
mod api_role;
mod connection;
mod credentials;
mod features;
mod images;
mod manifests;
mod node_role;
mod node_runtime;
mod node_settings;
mod reload;
mod settings;
mod up;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::images::ImageCommand;
use crate::settings::{DataDir, Settings};

/// Kubernetes 1.34 in one small binary.
#[derive(Parser)]
#[command(name = "keelson", version)]
enum Command {
    /// Run a cluster in the foreground.
    Up(Box<Settings>),
    /// Import, list or remove container images.
    #[command(subcommand)]
    Image(ImageCommand),
    /// Remove the containers, mounts, links and rules of a stopped cluster. Its objects and images stay.
    Reset(DataDir),
    /// List the feature gates and what each does here.
    Features,
}

impl Command {
    /// The command line once more, over the settings in the file.
    fn with_config(file: &Path) -> anyhow::Result<Self> {
        let definition = settings::with_defaults_from(Self::command(), file)?;
        Ok(Self::from_arg_matches(&definition.try_get_matches()?)?)
    }
}

fn main() -> ExitCode {
    keelson_runtime::run_helper_if_invoked();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keelson: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let mut command = Command::parse();
    if let Command::Up(settings) = &command
        && let Some(file) = &settings.config
    {
        command = Command::with_config(file)?;
    }
    match command {
        Command::Up(settings) => up::run(*settings),
        Command::Image(command) => images::run(command),
        Command::Reset(data_dir) => node_role::reset(&data_dir.path),
        Command::Features => features::print(),
    }
}
