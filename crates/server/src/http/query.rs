//! A request's options, from its query string.

use std::{borrow::Cow, str::FromStr};

use keelson_api::meta::v1::DeleteOptions;
use keelson_api::{ApiError, ApiResult, Str};

use crate::pipeline::{FieldValidation, ListQuery, WriteOptions, invalid_options};

const MAX_MANAGER_BYTES: usize = 128;

pub(super) struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).collect())
    }

    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| &*pair.1)
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.0.iter().find(|pair| pair.0 == name).map_or("", |pair| &pair.1)
    }

    /// Any value is true but `0` and `false`.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(super) fn value<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> ApiResult<Option<T>> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        let parse =
            |text: &str| text.parse().map_err(|why| ApiError::bad_request(format!("invalid {name} {text:?}: {why}")));
        text.map(parse).transpose()
    }

    pub(super) fn list(&self) -> ApiResult<ListQuery> {
        Ok(ListQuery {
            labels: self.text("labelSelector").parse()?,
            fields: self.text("fieldSelector").parse()?,
            version: self.value("resourceVersion")?,
            version_match: self.text("resourceVersionMatch").into(),
            limit: self.value::<i64>("limit")?.and_then(|limit| limit.try_into().ok()).unwrap_or(0),
            continue_token: self.text("continue").into(),
            send_initial_events: self.flag("sendInitialEvents"),
        })
    }

    pub(super) fn delete(&self) -> ApiResult<DeleteOptions> {
        Ok(DeleteOptions {
            grace_period_seconds: self.value("gracePeriodSeconds")?,
            propagation_policy: self.value("propagationPolicy")?,
            orphan_dependents: self.flag("orphanDependents"),
            ..DeleteOptions::default()
        })
    }

    /// `kind` names the options in a refusal, such as `CreateOptions`.
    pub(super) fn write(&self, kind: &str, user_agent: &str) -> ApiResult<WriteOptions> {
        let refuse = |field, reason, message| Err(invalid_options(kind, field, reason, message));
        let validation = match self.text("fieldValidation") {
            "" | "Warn" => FieldValidation::Warn,
            "Ignore" => FieldValidation::Ignore,
            "Strict" => FieldValidation::Strict,
            _ => {
                return refuse(
                    "fieldValidation",
                    "FieldValueNotSupported",
                    "Unsupported value: use Ignore, Warn or Strict",
                );
            }
        };
        let manager = match self.text("fieldManager") {
            "" => manager_of(user_agent),
            long if long.len() > MAX_MANAGER_BYTES => {
                return refuse("fieldManager", "FieldValueTooLong", "Too long: may not be more than 128 bytes");
            }
            odd if odd.contains(char::is_control) => {
                return refuse(
                    "fieldManager",
                    "FieldValueInvalid",
                    "Invalid value: must have only printable characters",
                );
            }
            named => named.into(),
        };
        Ok(WriteOptions { dry_run: is_dry_run(kind, self.all("dryRun"))?, manager, validation })
    }
}

pub(super) fn is_dry_run<'a>(kind: &str, mut values: impl Iterator<Item = &'a str>) -> ApiResult<bool> {
    values.try_fold(false, |_, value| match value {
        "All" => Ok(true),
        _ => Err(invalid_options(kind, "dryRun", "FieldValueNotSupported", "Unsupported value: use All")),
    })
}

/// The program's name, as in `kubectl/v1.34.3`.
fn manager_of(user_agent: &str) -> Str {
    let program = user_agent.split('/').next().unwrap_or_default();
    let name: Str = program.chars().filter(|letter| !letter.is_control()).take(MAX_MANAGER_BYTES).collect();
    if name.is_empty() { "unknown".into() } else { name }
}
