//! What is made from the definition of the command line: shell completions and manual pages.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;

use crate::Command;

pub fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The library panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "keelson", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn write_pages(folder: &Path) -> anyhow::Result<()> {
    clap_mangen::generate_to(Command::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}
