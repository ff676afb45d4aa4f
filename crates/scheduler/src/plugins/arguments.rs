//! How plugins take their arguments from a profile.

use std::ops::RangeInclusive;

use keelson_api::{Str, json, reflect::Struct};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Amounts, Plugin};

/// A plugin that is its own arguments.
pub trait Arguments: Plugin + DeserializeOwned + 'static {
    fn check(&self) -> Result<(), String>;
}

pub fn read<P: Arguments>(arguments: &Value) -> Result<Box<dyn Plugin>, String> {
    let plugin = P::deserialize(arguments).map_err(|error| error.to_string())?;
    plugin.check().map(|()| Box::new(plugin) as _)
}

pub fn none<P: Plugin + Default + 'static>(arguments: &Value) -> Result<Box<dyn Plugin>, String> {
    match arguments.as_object().and_then(|fields| fields.keys().next()) {
        Some(field) => Err(format!("it takes none, and was given {field}")),
        None => Ok(Box::<P>::default()),
    }
}

pub fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

pub fn within(field: &str, value: i64, range: RangeInclusive<i64>) -> Result<(), String> {
    require(range.contains(&value), &format!("{field} must be between {} and {}", range.start(), range.end()))
}

/// A type of the API, which may have no unknown field.
#[derive(Default)]
pub struct Api<T>(pub T);

impl<'de, T: Struct + Default> Deserialize<'de> for Api<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let mut message = T::default();
        let remarks = json::read_value(&mut message, &Value::deserialize(source)?).map_err(Error::custom)?;
        remarks.first().map_or(Ok(Self(message)), |remark| Err(Error::custom(remark)))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weighted {
    pub name: Str,
    #[serde(default)]
    weight: i64,
}

/// The resources that a score goes by.
#[derive(Default, Deserialize)]
pub struct Resources(Option<Vec<Weighted>>);

impl Resources {
    pub fn check(&self, heaviest: i64) -> Result<(), String> {
        self.0
            .iter()
            .flatten()
            .try_for_each(|one| within(&format!("the weight of {}", one.name), one.weight, 0..=heaviest))
    }

    /// With their weights. An extended resource counts only for a pod that requests it.
    pub fn relevant_to(&self, requests: &Amounts) -> Vec<(&str, f64)> {
        let Some(listed) = self.0.as_ref().filter(|listed| !listed.is_empty()) else {
            return vec![("cpu", 1.0), ("memory", 1.0)];
        };
        let counts = |name: &str| matches!(name, "cpu" | "memory" | "ephemeral-storage") || requests.other(name) > 0;
        listed.iter().filter(|one| counts(&one.name)).map(|one| (one.name.as_str(), one.weight.max(1) as f64)).collect()
    }
}
