//! The command line, and the wiring of the roles.

mod access;
mod api_role;
mod config_file;
mod connection;
mod credentials;
mod doctor;
mod features;
mod images;
mod inquiry;
mod insight;
mod join;
mod leading;
mod manifests;
mod manual;
mod memory_limit;
mod network_settings;
mod node_network;
mod node_role;
mod node_runtime;
mod node_settings;
mod reload;
mod service;
mod settings;
mod snapshot;
mod store_settings;
mod token;
mod up;

use std::process::ExitCode;

use clap::Parser;

use crate::images::ImageCommand;
use crate::service::Service;
use crate::settings::DataDir;
use crate::snapshot::SnapshotCommand;
use crate::store_settings::Migration;
use crate::token::TokenCommand;

/// Kubernetes 1.34 in one small binary.
#[derive(Parser)]
#[command(name = "keelson", version)]
enum Command {
    #[command(flatten)]
    Service(Service),
    /// Explain why an object is not working, and say what to change.
    Why(inquiry::Subject),
    /// Show who changed an object, when and how, even one that has been deleted.
    History(inquiry::Subject),
    /// Bring an object back to a state in its history.
    Rollback(inquiry::rollback::Request),
    /// Serve a live, read-only view of the cluster to this machine's browser.
    Dashboard(inquiry::dashboard::Request),
    /// Make a token with which nodes can join.
    #[command(subcommand)]
    Token(TokenCommand),
    /// Save the cluster to a file, or restore it from one.
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Check this machine and its data folder, and say how to mend what is wrong.
    Doctor(doctor::Examination),
    /// Move a stopped server's objects from its data folder to etcd.
    Migrate(Migration),
    /// Import, list or remove container images.
    #[command(subcommand)]
    Image(ImageCommand),
    /// Remove the containers, mounts, links and rules of a stopped cluster. Its objects and images stay.
    Reset(DataDir),
    /// List the feature gates and what each does here.
    Features,
    /// Print the script with which a shell completes these commands.
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder.
    #[command(hide = true)]
    Manual { folder: std::path::PathBuf },
}

fn main() -> ExitCode {
    keelson_runtime::run_helper_if_invoked();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keelson: {}", keelson_explain::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Command::parse() {
        Command::Service(service) => service.run(),
        Command::Why(subject) => runtime()?.block_on(inquiry::why(subject)),
        Command::History(subject) => runtime()?.block_on(inquiry::history::run(subject)),
        Command::Rollback(request) => runtime()?.block_on(inquiry::rollback::run(request)),
        Command::Dashboard(request) => runtime()?.block_on(inquiry::dashboard::run(request)),
        Command::Token(command) => runtime()?.block_on(token::run(command)),
        Command::Migrate(migration) => runtime()?.block_on(store_settings::migrate(migration)),
        Command::Image(command) => images::run(command),
        Command::Reset(data_dir) => runtime()?.block_on(node_role::reset(&data_dir.path)),
        Command::Snapshot(command) => runtime()?.block_on(snapshot::run(command)),
        Command::Doctor(examination) => doctor::run(&examination),
        Command::Features => features::print(),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Manual { folder } => manual::write_pages(&folder),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_arguments_of_a_command_clash() {
        <super::Command as clap::CommandFactory>::command().debug_assert();
    }
}
