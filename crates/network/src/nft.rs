//! Runs nft.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{ErrorKind, Seek, Write};
use std::process::{Command, Stdio};

use keelson_api::addresses::Family;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::{Context, Error};

/// All of our tables' names start with this.
pub const PREFIX: &str = "keelson";

/// Many more than can run between a change and our hearing of it.
const REMEMBERED_RUNS: usize = 64;
static RECENT_RUNS: Mutex<VecDeque<u32>> = Mutex::new(VecDeque::new());

/// The word for the family in a table's name, and before `saddr` and `daddr`.
pub fn ip(family: Family) -> &'static str {
    if family == Family::V4 { "ip" } else { "ip6" }
}

pub fn address_type(family: Family) -> &'static str {
    if family == Family::V4 { "ipv4_addr" } else { "ipv6_addr" }
}

/// `{ a, b }`, or `None` for no items, which nft has no way to write.
pub fn set(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| format!("{{ {} }}", items.join(", ")))
}

/// Applies all of `script` or none of it.
pub fn apply(script: &str) -> Result<(), Error> {
    // Through a pipe, nft would apply the first half of a script if we died while writing it.
    let mut input = std::fs::File::from(memfd_create("rules", MemfdFlags::CLOEXEC).doing("hand rules to nft")?);
    input.write_all(script.as_bytes()).and_then(|()| input.rewind()).doing("hand rules to nft")?;
    run(Command::new("nft").args(["-f", "-"]).stdin(input)).map(drop)
}

/// The JSON of `nft list WHAT`.
pub fn list(what: &str) -> Result<Vec<u8>, Error> {
    run(Command::new("nft").args(["--json", "list", what]).stdin(Stdio::null()))
}

pub fn was_run_by_us(process: u32) -> bool {
    RECENT_RUNS.lock().contains(&process)
}

fn run(command: &mut Command) -> Result<Vec<u8>, Error> {
    let child = {
        // Held from before the start, so that nobody hears of a change before its author is listed.
        let mut recent = RECENT_RUNS.lock();
        let child = match command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NftMissing),
            child => child.doing("run nft")?,
        };
        recent.truncate(REMEMBERED_RUNS);
        recent.push_front(child.id());
        child
    };
    let output = child.wait_with_output().doing("run nft")?;
    if output.status.success() {
        return Ok(output.stdout);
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

/// Commands that replace a table's rules. Its chains stay hooked, so no packet slips between the old and the new.
pub fn redefine_table(table: &str, body: &str) -> String {
    format!("add table {table}\nflush table {table}\ntable {table} {{\n{body}}}\n")
}
