//! What `why` answers, as JSON and as text.

use std::fmt::{self, Display, Write};

use keelson_api::{Object, Str};
use serde::{Deserialize, Serialize};

use crate::{Health, State};

/// Text names this many of a group.
const NAMED: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Explanation {
    pub kind: Str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Str,
    pub name: Str,
    pub state: State,
    pub summary: String,
    /// Others of its kind that are in the same state.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alike: Vec<Str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// Why each node turns a pod away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeGroup>,
    /// The last lines of a container that has failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Explanation>,
    /// For the server to fill `log` with, if the caller may read it.
    #[serde(skip)]
    pub wanted_log: Option<WantedLog>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeGroup {
    pub names: Vec<Str>,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub struct WantedLog {
    pub node: Str,
    pub container: Str,
    pub is_previous: bool,
}

impl Explanation {
    pub(crate) fn of(object: &dyn Object, Health { state, summary }: Health) -> Self {
        let (kind, meta) = (object.type_meta().kind.clone(), object.meta());
        Self { kind, namespace: meta.namespace.clone(), name: meta.name.clone(), state, summary, ..Self::default() }
    }

    /// Of an object that should exist.
    pub(crate) fn missing(kind: &str, namespace: &str, name: &str, remedy: impl Display) -> Self {
        let (kind, namespace, name, summary) = (kind.into(), namespace.into(), name.into(), "does not exist".into());
        Self {
            kind,
            namespace,
            name,
            state: State::Failing,
            summary,
            remedies: vec![remedy.to_string()],
            ..Self::default()
        }
    }

    pub(crate) fn detail(&mut self, text: impl Display) {
        add_once(&mut self.details, text);
    }

    pub(crate) fn remedy(&mut self, text: impl Display) {
        add_once(&mut self.remedies, text);
    }

    pub(crate) fn fail(&mut self, detail: impl Display, remedy: impl Display) {
        self.state = State::Failing;
        self.detail(detail);
        self.remedy(remedy);
    }

    pub(crate) fn because(&mut self, cause: Self) {
        self.state = self.state.max(cause.state);
        self.causes.push(cause);
    }

    /// Such as `-n shop deployment/web`, for a command.
    pub(crate) fn target(&self) -> String {
        let own = format!("{}/{}", self.kind.to_lowercase(), self.name);
        if self.namespace.is_empty() { own } else { format!("-n {} {own}", self.namespace) }
    }

    fn write(&self, out: &mut String, depth: usize) -> fmt::Result {
        let (indent, alike) = ("  ".repeat(depth), self.alike.len());
        let others = if alike == 0 { String::new() } else { format!(" (and {alike} more like it)") };
        writeln!(out, "{indent}{} {}{others}: {}", self.kind, self.name, self.summary)?;
        self.details.iter().flat_map(|text| text.lines()).try_for_each(|line| writeln!(out, "{indent}  {line}"))?;
        self.nodes
            .iter()
            .try_for_each(|group| writeln!(out, "{indent}  {}: {}", some_of(&group.names), group.reason))?;
        self.log.iter().try_for_each(|line| writeln!(out, "{indent}  | {line}"))?;
        self.causes.iter().try_for_each(|cause| cause.write(out, depth + 1))?;
        self.remedies.iter().try_for_each(|remedy| writeln!(out, "{indent}  Fix: {remedy}"))
    }
}

fn add_once(texts: &mut Vec<String>, text: impl Display) {
    let text = text.to_string();
    if !text.is_empty() && !texts.contains(&text) {
        texts.push(text);
    }
}

/// "a, b, c and 7 more".
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown = if names.len() > NAMED + 1 { NAMED } else { names.len() };
    let listed = Vec::from_iter(names[..shown].iter().map(AsRef::as_ref)).join(", ");
    if shown == names.len() { listed } else { format!("{listed} and {} more", names.len() - shown) }
}

/// Logs and messages are anybody's text, and must not speak to the reader's terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "\u{fffd}")
}

impl Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text, 0)?;
        formatter.write_str(&printable(&text))
    }
}
