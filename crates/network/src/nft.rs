//! Runs nftables transactions.

use std::io::{ErrorKind, Seek, Write};
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{Context, Error};

/// Applies all of `script` or none of it.
pub fn apply(script: &str) -> Result<(), Error> {
    // Through a pipe, nft would apply the first half of a script if we died while writing it.
    let mut input = std::fs::File::from(memfd_create("rules", MemfdFlags::CLOEXEC).doing("hand rules to nft")?);
    input.write_all(script.as_bytes()).and_then(|()| input.rewind()).doing("hand rules to nft")?;
    let output = match Command::new("nft").args(["-f", "-"]).stdin(input).stdout(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NftMissing),
        output => output.doing("run nft")?,
    };
    if output.status.success() {
        return Ok(());
    }
    // The first complaint and the line that it is about; the rest follow from it.
    let complaint = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = complaint.lines().take(2).map(str::trim).collect();
    Err(Error::NftRefused(format!("{:.400} ({})", lines.join(" in: "), output.status)))
}

/// Commands that remove a table whether or not it exists.
pub fn remove_table(table: &str) -> String {
    format!("add table {table}\ndelete table {table}\n")
}
