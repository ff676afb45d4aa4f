//! Reads the file of `--config`.

use std::path::Path;

use anyhow::Context;
use keelson_api::yaml;
use serde_json::{Map, Value};

/// Makes the file's settings the defaults of a subcommand, which gives them their rank and the same checks as flags.
pub fn with_defaults_from(definition: clap::Command, command: &str, file: &Path) -> anyhow::Result<clap::Command> {
    let read = || {
        let mut own = definition.find_subcommand(command).context("there is no such command")?.clone();
        for document in yaml::documents(&std::fs::read(file)?)? {
            let settings: Map<String, Value> = serde_json::from_str(&document).ok().context("it must be a mapping")?;
            for (name, value) in settings {
                let flag = own.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config");
                let id =
                    flag.with_context(|| format!("{name:?} is not a flag of `keelson {command}`"))?.get_id().clone();
                let words = words(&value).with_context(|| format!("{name} must be a value or a list of values"))?;
                own = own.mut_arg(id, |flag| flag.default_values(words));
            }
        }
        own.clone().try_get_matches_from([command]).map_err(|error| anyhow::anyhow!(first_line(&error)))?;
        anyhow::Ok(own)
    };
    let own = read().with_context(|| format!("cannot use the config file {}", file.display()))?;
    Ok(definition.mut_subcommand(command, |_| own))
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
