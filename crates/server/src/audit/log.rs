//! The audit log's file, and its rotation.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use keelson_api::MicroTime;

pub struct LogSettings {
    /// `-` is the standard output.
    pub path: PathBuf,
    pub largest_bytes: u64,
    /// Of the files that were rotated out.
    pub most_kept: Option<usize>,
    pub longest_kept: Option<Duration>,
}

pub(super) struct Log {
    settings: LogSettings,
    /// With its length. There is none for the standard output.
    file: Option<(File, u64)>,
}

impl Log {
    pub(super) fn open(settings: LogSettings) -> io::Result<Self> {
        let mut log = Self { settings, file: None };
        if log.settings.path != *"-" {
            log.settings.path = std::path::absolute(&log.settings.path)?;
            log.settings.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            log.reopen()?;
        }
        Ok(log)
    }

    fn reopen(&mut self) -> io::Result<()> {
        let file = File::options().append(true).create(true).mode(0o600).open(&self.settings.path)?;
        let length = file.metadata()?.len();
        self.file = Some((file, length));
        Ok(())
    }

    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let overflows = |length: u64| length > 0 && length + line.len() as u64 > self.settings.largest_bytes;
        // A line is never lost for a rotation that fails.
        let rotated =
            if self.file.as_ref().is_some_and(|(_, length)| overflows(*length)) { self.rotate() } else { Ok(()) };
        let Some((file, length)) = &mut self.file else { return io::stdout().write_all(line) };
        *length += line.len() as u64;
        file.write_all(line).and(rotated)
    }

    /// `audit.log` becomes `audit-TIME.log`.
    fn rotate(&mut self) -> io::Result<()> {
        let path = self.settings.path.clone();
        let prefix = format!("{}-", path.file_stem().unwrap_or_default().display());
        let suffix = path.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
        let now = MicroTime::now().to_string().replace(':', "-");
        let renamed = fs::rename(&path, path.with_file_name(format!("{prefix}{now}{suffix}")));
        self.reopen().and(renamed)?;

        let is_ours = |name: &str| {
            let time = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(&suffix)?.split_once('T'));
            time.is_some_and(|(day, hour)| format!("{day}T{}", hour.replace('-', ":")).parse::<MicroTime>().is_ok())
        };
        let mut kept = fs::read_dir(path.with_file_name("."))?.collect::<io::Result<Vec<_>>>()?;
        kept.retain(|entry| entry.file_name().to_str().is_some_and(is_ours));
        kept.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
        for (newer, entry) in kept.iter().enumerate() {
            let age = entry.metadata()?.modified()?.elapsed().unwrap_or_default();
            if self.settings.most_kept.is_some_and(|most| newer >= most)
                || self.settings.longest_kept.is_some_and(|longest| age > longest)
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_keeps_the_newest_files_and_touches_no_other() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("audit-Tools.log"), "other\n").unwrap();
        let path = folder.path().join("audit.log");
        let mut log =
            Log::open(LogSettings { path, largest_bytes: 5, most_kept: Some(2), longest_kept: None }).unwrap();
        (1..=9).for_each(|number| log.append(format!("{number}\n").as_bytes()).unwrap());
        let mut contents: Vec<_> =
            fs::read_dir(&folder).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
        contents.sort();
        assert_eq!(contents, ["5\n6\n", "7\n8\n", "9\n", "other\n"]);
    }
}
