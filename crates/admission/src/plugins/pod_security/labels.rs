//! The labels by which a namespace chooses its standards.

use std::fmt;

use keelson_api::meta::v1::StatusCause;
use keelson_api::{Map, Str, format_str};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Level {
    #[default]
    Privileged,
    Baseline,
    Restricted,
}

const LEVELS: [(&str, Level); 3] =
    [("privileged", Level::Privileged), ("baseline", Level::Baseline), ("restricted", Level::Restricted)];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standard {
    pub level: Level,
    /// The minor version of Kubernetes whose rules hold, or `None` for the latest.
    pub pinned: Option<u32>,
}

impl fmt::Display for Standard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = LEVELS[self.level as usize].0;
        match self.pinned {
            Some(minor) => write!(formatter, "{level}:v1.{minor}"),
            None => write!(formatter, "{level}:latest"),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Modes {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
}

impl Modes {
    /// Also gives the malformed labels. Such a level is enforced as `restricted`, and such a version is the latest.
    pub fn read(labels: &Map<Str>) -> (Self, Vec<StatusCause>) {
        let mut reader = Reader { labels, faults: Vec::new() };
        let enforce = Standard {
            level: reader.level("enforce").map_or(Level::Privileged, |level| level.unwrap_or(Level::Restricted)),
            pinned: reader.version("enforce").flatten(),
        };
        let audit = Standard {
            level: reader.level("audit").flatten().unwrap_or_default(),
            pinned: reader.version("audit").flatten(),
        };
        // Without a level of its own to warn at, a namespace warns of the workloads whose pods it will refuse.
        let warn = match (reader.level("warn"), reader.version("warn")) {
            (None, version) => Standard { level: enforce.level, pinned: version.unwrap_or(enforce.pinned) },
            (Some(level), version) => Standard { level: level.unwrap_or_default(), pinned: version.flatten() },
        };
        (Self { enforce, audit, warn }, reader.faults)
    }
}

/// Its methods give `None` for a label that is absent.
struct Reader<'a> {
    labels: &'a Map<Str>,
    faults: Vec<StatusCause>,
}

impl Reader<'_> {
    fn level(&mut self, mode: &str) -> Option<Option<Level>> {
        let parse = |text: &str| LEVELS.iter().find(|(name, _)| *name == text).map(|&(_, level)| level);
        self.read(mode, parse, "must be one of privileged, baseline, restricted")
    }

    fn version(&mut self, mode: &str) -> Option<Option<u32>> {
        let minor =
            |text: &str| text.strip_prefix("v1.")?.parse().ok().filter(|minor: &u32| format!("v1.{minor}") == text);
        let parse = |text: &str| if text == "latest" { Some(None) } else { minor(text).map(Some) };
        self.read(&format_str!("{mode}-version"), parse, "must be latest, or a version such as v1.34")
            .map(Option::flatten)
    }

    fn read<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>, rule: &str) -> Option<Option<T>> {
        let key = format_str!("pod-security.kubernetes.io/{name}");
        let text = self.labels.get(&key)?;
        let parsed = parse(text);
        if parsed.is_none() {
            let (field, message) =
                (format_str!("metadata.labels[{key}]"), format_str!("Invalid value: {text:?}: {rule}"));
            self.faults.push(StatusCause { reason: "FieldValueInvalid".into(), field, message });
        }
        Some(parsed)
    }
}
