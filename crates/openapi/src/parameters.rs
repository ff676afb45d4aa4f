//! The parameters that operations take.

pub struct Parameter {
    pub name: &'static str,
    pub json_type: &'static str,
    pub description: &'static str,
}

pub type Parameters = &'static [Parameter];

const fn text(name: &'static str, description: &'static str) -> Parameter {
    Parameter { name, json_type: "string", description }
}

const fn flag(name: &'static str, description: &'static str) -> Parameter {
    Parameter { name, json_type: "boolean", description }
}

const fn number(name: &'static str, description: &'static str) -> Parameter {
    Parameter { name, json_type: "integer", description }
}

/// Those that stand in a path, between braces.
pub const IN_PATH: Parameters = &[
    text("name", "The name of the object."),
    text("namespace", "The namespace of the object."),
    text("path", "The path to ask the target for."),
];

pub const SELECT: Parameters = &[
    text("continue", "The token from the previous page."),
    text("fieldSelector", "Only objects whose fields match."),
    text("labelSelector", "Only objects whose labels match."),
    number("limit", "The most objects in one page."),
    text("resourceVersion", "The revision to read at, or to watch from."),
    text("resourceVersionMatch", "How resourceVersion applies: Exact or NotOlderThan."),
    number("timeoutSeconds", "End the request after this long."),
];

pub const WATCH: Parameters = &[
    flag("allowWatchBookmarks", "Send BOOKMARK events that report the watch's progress."),
    flag("sendInitialEvents", "Begin the watch with the current objects, then a bookmark."),
    flag("watch", "Stream changes instead of listing."),
];

pub const DRY_RUN: Parameters = &[text("dryRun", "All: check the request and answer it, but store nothing.")];

pub const WRITE: Parameters = &[
    text("fieldManager", "The owner to record for the fields that change."),
    text("fieldValidation", "What to do about unknown and repeated fields: Ignore, Warn or Strict."),
];

pub const FORCE: Parameters = &[flag("force", "In an apply, take conflicting fields from their owners.")];

pub const DELETE: Parameters = &[
    number("gracePeriodSeconds", "How long the object has to shut down."),
    flag("orphanDependents", "Keep the dependents. Deprecated: use propagationPolicy."),
    text("propagationPolicy", "What happens to dependents: Orphan, Background or Foreground."),
];

pub const CONTAINER: Parameters = &[text("container", "The container; optional if the pod has one.")];

pub const LOG: Parameters = &[
    flag("follow", "Keep sending new lines."),
    number("limitBytes", "Stop after this many bytes."),
    flag("previous", "Read the log of the container's previous run."),
    number("sinceSeconds", "Only lines newer than this."),
    number("tailLines", "Only this many lines from the end."),
    flag("timestamps", "Put the time before each line."),
];

pub const STREAMS: Parameters = &[
    flag("stderr", "Connect standard error."),
    flag("stdin", "Connect standard input."),
    flag("stdout", "Connect standard output."),
    flag("tty", "Use a terminal."),
];

pub const COMMAND: Parameters = &[text("command", "The program and its arguments, one in each repetition.")];

pub const PORTS: Parameters = &[number("ports", "The ports to forward.")];
