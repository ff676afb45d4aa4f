//! ConfigMaps and Secrets. No fault here quotes a value.

use std::mem;

use keelson_api::ByteString;
use keelson_api::core::v1::{ConfigMap, Secret};

use crate::prelude::*;

const MOST_BYTES: usize = 1024 * 1024;

/// `fields` pairs each field that `immutable: true` freezes with whether it changed.
fn frozen(at: At<'_>, new: Option<bool>, old: Option<bool>, fields: &[(&str, bool)]) {
    if old == Some(true) {
        for (field, _) in [("immutable", new != old)].iter().chain(fields).filter(|(_, changed)| *changed) {
            at.forbidden(field, "field is immutable when `immutable` is set");
        }
    }
}

impl Strategy for ConfigMap {
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        integer("Data", "How many keys it holds.", |own| count(own.data.len() + own.binary_data.len())),
        age(),
    ];

    fn validate(&self, at: At<'_>) {
        for key in self.data.keys() {
            at.key("data", key).syntax("", key, syntax::data_key);
            if self.binary_data.contains_key(key) {
                at.key("data", key).invalid("", key, "is in binaryData too");
            }
        }
        for key in self.binary_data.keys() {
            at.key("binaryData", key).syntax("", key, syntax::data_key);
        }
        let sizes = self.data.values().map(Str::len).chain(self.binary_data.values().map(|value| value.0.len()));
        at.max_bytes("[]", sizes.sum(), MOST_BYTES);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let fields = [("data", self.data != old.data), ("binaryData", self.binary_data != old.binary_data)];
        frozen(at, self.immutable, old.immutable, &fields);
    }
}

impl Strategy for Secret {
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Type", "What the Secret is for.", |own| own.type_.to_string()),
        integer("Data", "How many keys it holds.", |own| count(own.data.len())),
        age(),
    ];

    fn set_defaults(&mut self) {
        self.type_.default_to("Opaque");
        let written = mem::take(&mut self.string_data);
        self.data.extend(written.into_iter().map(|(key, text)| (key, ByteString::from(text.as_str()))));
    }

    fn validate(&self, at: At<'_>) {
        for key in self.data.keys() {
            at.key("data", key).syntax("", key, syntax::data_key);
        }
        at.max_bytes("data", self.data.values().map(|value| value.0.len()).sum(), MOST_BYTES);
        let missing = |key: &str| at.key("data", key).missing("");
        let json = |key: &str| match self.data.get(key) {
            None => missing(key),
            Some(value) if serde_json::from_slice::<Option<serde_json::Map<_, _>>>(&value.0).is_ok() => {}
            Some(_) => at.key("data", key).invalid("", "<secret contents redacted>", "must be a JSON object"),
        };
        match self.type_.as_str() {
            "kubernetes.io/service-account-token" => {
                const ACCOUNT: &str = "kubernetes.io/service-account.name";
                at.key("metadata.annotations", ACCOUNT).present("", self.metadata.annotations.text(ACCOUNT));
            }
            "kubernetes.io/dockercfg" => json(".dockercfg"),
            "kubernetes.io/dockerconfigjson" => json(".dockerconfigjson"),
            "kubernetes.io/basic-auth"
                if !self.data.contains_key("username") && !self.data.contains_key("password") =>
            {
                missing("username");
                missing("password");
            }
            "kubernetes.io/ssh-auth" if self.data.get("ssh-privatekey").is_none_or(|key| key.0.is_empty()) => {
                missing("ssh-privatekey");
            }
            "kubernetes.io/tls" => {
                ["tls.crt", "tls.key"].into_iter().filter(|key| !self.data.contains_key(key)).for_each(missing)
            }
            _ => {}
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("type", &self.type_, &old.type_);
        frozen(at, self.immutable, old.immutable, &[("data", self.data != old.data)]);
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        (field == "type").then(|| self.type_.clone())
    }
}
