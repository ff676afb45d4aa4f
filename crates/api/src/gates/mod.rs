//! Feature gates: which names exist, which of them can be changed, and how they are set in this process.

mod fixed;
mod table;

use table::{GATES, Gate, State};

/// The gates that can really be turned on and off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    ApiResponseCompression,
    BalanceAttachedNodeVolumes,
    CustomCpuCfsQuotaPeriod,
    EquivalenceClassCache,
    ImageVolume,
    ProcMountType,
    QosReserved,
    ResourceLimitsPriorityFunction,
    RotateKubeletServerCertificate,
    StatefulSetMinReadySeconds,
}

/// The state of every gate in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeatureGates {
    /// One bit for each [`Switch`].
    switches: u32,
}

/// One line of `keelson features`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateRow {
    pub name: &'static str,
    /// `ALPHA`, `BETA`, `GA` or `DEPRECATED`.
    pub stage: &'static str,
    /// `always on`, `switch` or `replaced`.
    pub state: &'static str,
    pub enabled: bool,
    pub capability: &'static str,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GateError {
    #[error("{0:?} does not set a feature gate; write NAME=true or NAME=false")]
    Malformed(String),
    #[error("there is no feature gate named {0:?}; `keelson features` lists them")]
    Unknown(String),
    #[error("there is no feature gate named {0:?}; did you mean {1}?")]
    Misspelt(String, &'static str),
    #[error("the feature gate {0} is always on and cannot be set to false; remove it from the list")]
    Locked(String),
    #[error("Keelson cannot yet change the feature gate {0} from its default of {1}; remove it from the list")]
    Fixed(String, bool),
}

impl Default for FeatureGates {
    fn default() -> Self {
        let mut gates = Self { switches: 0 };
        for gate in GATES {
            if let State::Optional(switch, _, default) = gate.state {
                gates.set(switch, default);
            }
        }
        gates
    }
}

impl FeatureGates {
    /// Reads a list such as `A=true,B=false`. The strings are warnings for the user.
    pub fn parse(list: &str) -> Result<(Self, Vec<String>), GateError> {
        let (mut gates, mut warnings) = (Self::default(), Vec::new());
        for setting in list.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting
                .split_once('=')
                .and_then(|(name, value)| Some((name.trim(), parse_bool(value.trim())?)))
                .ok_or_else(|| GateError::Malformed(setting.into()))?;
            warnings.extend(gates.apply(name, value)?);
        }
        Ok((gates, warnings))
    }

    fn apply(&mut self, name: &str, value: bool) -> Result<Option<String>, GateError> {
        let Some(gate) = own_gate(name) else {
            return match fixed_default(name) {
                Some(default) if default == value => Ok(None),
                Some(default) => Err(GateError::Fixed(name.into(), default)),
                None => Err(unknown(name)),
            };
        };
        match gate.state {
            State::Always if !value => return Err(GateError::Locked(name.into())),
            State::Always => {}
            State::Optional(switch, ..) => self.set(switch, value),
            State::Replaced => {
                return Ok(Some(format!("the feature gate {name} has no effect: {}", gate.capability)));
            }
        }
        Ok(None)
    }

    fn set(&mut self, switch: Switch, on: bool) {
        self.switches = self.switches & !(1 << switch as u32) | u32::from(on) << switch as u32;
    }

    pub fn is_on(&self, switch: Switch) -> bool {
        self.switches & 1 << switch as u32 != 0
    }

    /// Whether the named gate is in force. One that is unknown or replaced is not.
    pub fn enabled(&self, name: &str) -> bool {
        own_gate(name).map_or_else(|| fixed_default(name) == Some(true), |gate| self.row(gate).enabled)
    }

    /// Keelson's own gates, by name.
    pub fn describe(&self) -> Vec<GateRow> {
        let mut rows: Vec<GateRow> = GATES.iter().map(|gate| self.row(gate)).collect();
        rows.sort_unstable_by_key(|row| row.name);
        rows
    }

    fn row(&self, gate: &Gate) -> GateRow {
        let (stage, state, on) = match gate.state {
            State::Always => ("GA", "always on", true),
            State::Optional(switch, stage, _) => (stage, "switch", self.is_on(switch)),
            State::Replaced => ("DEPRECATED", "replaced", false),
        };
        GateRow { name: gate.name, stage, state, enabled: on, capability: gate.capability }
    }
}

fn own_gate(name: &str) -> Option<&'static Gate> {
    GATES.iter().find(|gate| gate.name == name)
}

fn fixed_gates() -> impl Iterator<Item = (&'static str, bool)> {
    let with = |names: &'static str, default: bool| names.split_whitespace().map(move |name| (name, default));
    with(fixed::ON, true).chain(with(fixed::OFF, false))
}

fn fixed_default(name: &str) -> Option<bool> {
    fixed_gates().find(|(known, _)| *known == name).map(|(_, default)| default)
}

fn all_names() -> impl Iterator<Item = &'static str> {
    GATES.iter().map(|gate| gate.name).chain(fixed_gates().map(|(name, _)| name))
}

fn unknown(name: &str) -> GateError {
    let lowercase = name.to_lowercase();
    all_names()
        .map(|known| (strsim::osa_distance(&lowercase, &known.to_lowercase()), known))
        .filter(|(distance, known)| *distance <= known.len() / 3)
        .min()
        .map_or_else(|| GateError::Unknown(name.into()), |(_, known)| GateError::Misspelt(name.into(), known))
}

/// The spellings that Kubernetes' own flag takes.
fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn switches_have_defaults_and_the_last_setting_wins() {
        let defaults = FeatureGates::default();
        assert!(defaults.is_on(Switch::ProcMountType) && !defaults.is_on(Switch::ImageVolume));
        let list = "ImageVolume=false, ProcMountType = false,ImageVolume=true,DryRun=true,WatchList=true,";
        let (gates, warnings) = FeatureGates::parse(list).unwrap();
        assert!(!gates.is_on(Switch::ProcMountType) && gates.is_on(Switch::ImageVolume));
        assert_eq!(warnings, [""; 0]);
        let names = ["ImageVolume", "DryRun", "WatchList", "ProcMountType", "EnvFiles", "Initializers", "Nothing"];
        assert_eq!(names.map(|name| gates.enabled(name)), [true, true, true, false, false, false, false]);
    }

    #[test]
    fn bad_settings_are_refused() {
        for (list, error) in [
            ("DryRun", GateError::Malformed("DryRun".into())),
            ("DryRun=maybe", GateError::Malformed("DryRun=maybe".into())),
            ("DryRun=false", GateError::Locked("DryRun".into())),
            ("EnvFiles=true", GateError::Fixed("EnvFiles".into(), false)),
            ("WatchList=false", GateError::Fixed("WatchList".into(), true)),
            ("imagevolumes=true", GateError::Misspelt("imagevolumes".into(), "ImageVolume")),
            ("Teleportation=true", GateError::Unknown("Teleportation".into())),
        ] {
            assert_eq!(FeatureGates::parse(list), Err(error));
        }
    }

    #[test]
    fn replaced_gates_say_so() {
        for gate in GATES {
            let (gates, warnings) = FeatureGates::parse(&format!("{}=true", gate.name)).unwrap();
            let works = !matches!(gate.state, State::Replaced);
            assert_eq!(gates.enabled(gate.name), works, "{}", gate.name);
            assert_eq!(warnings.concat().contains(gate.capability), !works, "{}", gate.name);
        }
    }

    #[test]
    fn each_gate_is_listed_once() {
        assert_eq!(all_names().collect::<HashSet<_>>().len(), all_names().count());
        // The 67 of Kubernetes 1.12, StatefulSetMinReadySeconds and ImageVolume.
        assert_eq!(FeatureGates::default().describe().len(), 69);
    }
}
