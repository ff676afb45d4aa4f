//! The node's settings that may change while it runs.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use keelson_api::pod::ResourceList;
use keelson_api::{Quantity, QuantityFormat};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning {
    pub max_pods: u32,
    pub pod_max_pids: Option<u64>,
    /// Held back for the system.
    pub reserved: ResourceList,
    pub allowed_unsafe_sysctls: Vec<String>,
    pub cpu_period: Duration,
    /// The part of the memory that better classes request which lower ones may not use.
    pub qos_reserved_percent: Option<u8>,
    pub housekeeping_interval: Duration,
    pub eviction_hard: Vec<Threshold>,
    pub eviction_soft: Vec<Threshold>,
    pub eviction_soft_grace: BTreeMap<Signal, Duration>,
    pub eviction_max_pod_grace: Duration,
    pub pressure_transition: Duration,
    pub image_gc_high_percent: u8,
    pub image_gc_low_percent: u8,
    pub image_minimum_age: Duration,
    pub log_max_bytes: u64,
    pub log_max_files: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Memory,
    NodeSpace,
    NodeInodes,
    ImageSpace,
    ImageInodes,
    Pids,
}

const SIGNALS: [(Signal, &str); 6] = [
    (Signal::Memory, "memory.available"),
    (Signal::NodeSpace, "nodefs.available"),
    (Signal::NodeInodes, "nodefs.inodesFree"),
    (Signal::ImageSpace, "imagefs.available"),
    (Signal::ImageInodes, "imagefs.inodesFree"),
    (Signal::Pids, "pid.available"),
];

/// The least that should be left of something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub signal: Signal,
    least: Least,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Least {
    Amount(u64),
    Percent(f64),
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = SIGNALS.iter().find(|(_, name)| *name == text.trim());
        found
            .map(|(signal, _)| *signal)
            .ok_or_else(|| format!("the signals are {}", SIGNALS.map(|(_, name)| name).join(", ")))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(SIGNALS[*self as usize].1)
    }
}

/// `memory.available<100Mi`, or with `=` as a config file's mapping gives it.
impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write a signal and an amount, such as memory.available<100Mi or nodefs.available<5%";
        let (signal, amount) = text.split_once(['<', '=']).ok_or(form)?;
        let least = match amount.trim().strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Least::Percent),
            None => {
                amount.trim().parse::<Quantity>().ok().and_then(|own| own.units().try_into().ok()).map(Least::Amount)
            }
        };
        Ok(Self { signal: signal.parse()?, least: least.ok_or(form)? })
    }
}

impl Threshold {
    pub fn of(self, capacity: u64) -> u64 {
        match self.least {
            Least::Amount(amount) => amount,
            Least::Percent(percent) => (capacity as f64 * percent / 100.0) as u64,
        }
    }
}

pub(crate) fn bytes(count: u64) -> Quantity {
    Quantity::from_units(count.try_into().unwrap_or(i64::MAX), QuantityFormat::Binary)
}

impl Tuning {
    /// What pods may request: the capacity, less what is reserved and what eviction keeps free.
    pub(crate) fn allocatable(&self, capacity: &ResourceList) -> ResourceList {
        let units = |amount: Option<&Quantity>| amount.map_or(0, |amount| amount.units().unsigned_abs());
        let in_huge_pages: u64 =
            capacity.iter().filter(|(name, _)| name.starts_with("hugepages-")).map(|(_, own)| units(Some(own))).sum();
        let mut left = capacity.clone();
        for (name, signal, unusable) in
            [("memory", Signal::Memory, in_huge_pages), ("ephemeral-storage", Signal::NodeSpace, 0)]
        {
            let whole = units(capacity.get(name));
            let kept_free = self.eviction_hard.iter().filter(|own| own.signal == signal).map(|own| own.of(whole)).max();
            let taken = [units(self.reserved.get(name)), kept_free.unwrap_or(0), unusable];
            left.insert(name, bytes(taken.into_iter().fold(whole, u64::saturating_sub)));
        }
        if let Some((whole, reserved)) = capacity.get("cpu").zip(self.reserved.get("cpu")) {
            left.insert("cpu", Quantity::from_millis(whole.millis().saturating_sub(reserved.millis()).max(0)));
        }
        left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_and_thresholds_come_off_the_capacity() {
        let list = |text: &str| -> ResourceList {
            keelson_api::yaml::parse::<keelson_api::core::v1::ResourceRequirements>(&format!("limits: {text}"))
                .unwrap()
                .limits
        };
        let eviction_hard = ["memory.available<100Mi", "nodefs.available=25%"].map(|text| text.parse().unwrap()).into();
        let tuning = Tuning { reserved: list("{cpu: 500m, memory: 400Mi}"), eviction_hard, ..Tuning::default() };
        let left = tuning.allocatable(&list("{cpu: 2, memory: 1Gi, hugepages-2Mi: 24Mi, ephemeral-storage: 4Gi}"));
        assert_eq!(left, list("{cpu: 1500m, memory: 500Mi, hugepages-2Mi: 24Mi, ephemeral-storage: 3Gi}"));
        for faulty in ["memory.available", "memory<1", "memory.available<-1", "nodefs.available<101%"] {
            assert!(faulty.parse::<Threshold>().is_err(), "{faulty}");
        }
    }
}
