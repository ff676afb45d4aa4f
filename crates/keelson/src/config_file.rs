//! Reads the file of `--config`.

use std::path::Path;

use anyhow::Context;
use keelson_api::yaml::{self, Outline};
use serde_json::{Map, Value};

/// Makes the file's settings the defaults of a subcommand, which gives them their rank and the same checks as flags.
pub fn with_defaults_from(definition: clap::Command, command: &str, file: &Path) -> anyhow::Result<clap::Command> {
    let read = || {
        let mut own = definition.find_subcommand(command).context("there is no such command")?.clone();
        let text = std::fs::read(file)?;
        for (document, outline) in yaml::documents(&text)?.iter().zip(Outline::of_documents(&text)) {
            let settings: Map<String, Value> = serde_json::from_str(document).ok().with_context(|| {
                format!("line {}: it must be a mapping of flags' names to their values", outline.line)
            })?;
            for (name, value) in settings {
                let line = outline.part(&name).unwrap_or(&outline).line;
                own = with_default(own, &name, &value).with_context(|| format!("line {line}"))?;
            }
        }
        anyhow::Ok(own)
    };
    let own = read().with_context(|| format!("cannot use the config file {}", file.display()))?;
    Ok(definition.mut_subcommand(command, |_| own))
}

fn with_default(command: clap::Command, name: &str, value: &Value) -> anyhow::Result<clap::Command> {
    let flag = command.get_arguments().find(|flag| flag.get_long() == Some(name) && name != "config");
    let flag = flag.with_context(|| format!("{name:?} is not a flag of `keelson {}`", command.get_name()))?;
    let words = words(value).with_context(|| format!("{name} must be a value or a list of values"))?;
    // Alone, and without its environment variable, so that a fault is this setting's.
    let alone = clap::Arg::new("value").long(name.to_owned()).value_parser(flag.get_value_parser().clone());
    let alone = alone.value_delimiter(flag.get_value_delimiter()).action(flag.get_action().clone());
    let given = words.iter().map(|word| format!("--{name}={word}"));
    let checked = clap::Command::new("keelson").no_binary_name(true).arg(alone).try_get_matches_from(given);
    checked.map_err(|error| anyhow::anyhow!(first_line(&error)))?;
    let id = flag.get_id().clone();
    Ok(if value.is_null() { command } else { command.mut_arg(id, |flag| flag.default_values(words)) })
}

fn first_line(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").lines().next().unwrap_or_default().to_owned()
}

/// A mapping, which suits feature gates, gives `key=value` words.
fn words(value: &Value) -> Option<Vec<String>> {
    let word = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    match value {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(word).collect(),
        Value::Object(entries) => entries.iter().map(|(key, value)| Some(format!("{key}={}", word(value)?))).collect(),
        single => Some(vec![word(single)?]),
    }
}
