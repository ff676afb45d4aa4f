//! `keelson rollback`.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use http::Method;
use keelson_explain::history::{Action, Rollback};
use keelson_explain::printable;

use super::Subject;

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    subject: Subject,

    /// One that `keelson history` shows.
    #[arg(long, value_name = "REVISION")]
    to: u64,

    /// Show what would change, as admission would have it, and change nothing.
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first, even at a terminal.
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(Request { subject, to, dry_run, yes }: Request) -> anyhow::Result<()> {
    let (object, revision) = (subject.locate().await?, to.to_string());
    let send = async |dry_run: bool| {
        let query =
            [("to", &*revision), ("fieldManager", "keelson-rollback"), ("dryRun", if dry_run { "All" } else { "" })];
        object.ask::<Rollback>("rollback", Method::PUT, &query).await
    };
    let mut shown = String::new();
    if !dry_run && !yes && io::stdin().is_terminal() {
        shown = send(true).await?.diff;
        if !shown.is_empty() {
            eprint!("{}Go ahead? [y/N] ", printable(&shown));
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
        }
    }
    subject.print(&send(dry_run).await?, |Rollback { action, diff, warnings }| {
        let outcome = match (diff.is_empty(), dry_run, *action == Action::Created) {
            (true, ..) => "is already as it was",
            (_, true, true) => "would be made anew as it was",
            (_, true, false) => "would be as it was",
            (_, false, true) => "has been made anew as it was",
            (_, false, false) => "is now as it was",
        };
        let (diff, warnings) = (
            if *diff == shown { "" } else { diff },
            String::from_iter(warnings.iter().map(|text| format!("Warning: {text}\n"))),
        );
        printable(&format!("{diff}{warnings}{} {} {outcome} at revision {to}\n", object.resource.kind, object.name))
    })
}
