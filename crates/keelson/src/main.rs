//! The command line, and the wiring of the roles.

mod access;
mod api_role;
mod config_file;
mod connection;
mod credentials;
mod features;
mod images;
mod join;
mod leading;
mod manifests;
mod network_settings;
mod node_network;
mod node_role;
mod node_runtime;
mod node_settings;
mod reload;
mod service;
mod settings;
mod store_settings;
mod token;
mod up;

use std::process::ExitCode;

use clap::Parser;

use crate::images::ImageCommand;
use crate::service::Service;
use crate::settings::DataDir;
use crate::store_settings::Migration;
use crate::token::TokenCommand;

/// Kubernetes 1.34 in one small binary.
#[derive(Parser)]
#[command(name = "keelson", version)]
enum Command {
    #[command(flatten)]
    Service(Service),
    /// Make a token with which nodes can join.
    #[command(subcommand)]
    Token(TokenCommand),
    /// Move a stopped server's objects from its data folder to etcd.
    Migrate(Migration),
    /// Import, list or remove container images.
    #[command(subcommand)]
    Image(ImageCommand),
    /// Remove the containers, mounts, links and rules of a stopped cluster. Its objects and images stay.
    Reset(DataDir),
    /// List the feature gates and what each does here.
    Features,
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
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Command::parse() {
        Command::Service(service) => service.run(),
        Command::Token(command) => runtime()?.block_on(token::run(command)),
        Command::Migrate(migration) => runtime()?.block_on(store_settings::migrate(migration)),
        Command::Image(command) => images::run(command),
        Command::Reset(data_dir) => runtime()?.block_on(node_role::reset(&data_dir.path)),
        Command::Features => features::print(),
    }
}
