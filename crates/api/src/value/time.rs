use std::{fmt, str::FromStr, time::Duration};

use jiff::{Timestamp, fmt::temporal::DateTimePrinter};

use crate::DecodeError;

/// The start of year 1, which stands for "no time" and which JSON writes as `null`.
const UNSET_SECONDS: i64 = -62_135_596_800;
const LATEST_SECONDS: i64 = 253_402_207_200;
const MILLION: i64 = 1_000_000;

/// An instant, to the second.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// An instant, to the microsecond.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MicroTime(i64);

impl Time {
    pub fn now() -> Self {
        MicroTime::now().into()
    }

    /// Instants that RFC 3339 cannot write become the nearest that it can.
    pub fn from_unix(seconds: i64) -> Self {
        Self(seconds.clamp(UNSET_SECONDS, LATEST_SECONDS))
    }

    pub fn unix(self) -> i64 {
        self.0
    }

    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    pub fn plus_seconds(self, seconds: i64) -> Self {
        Self::from_unix(self.0.saturating_add(seconds))
    }

    /// How long it is from now until this instant: zero if it has passed.
    pub fn remaining(self) -> Duration {
        Duration::from_micros(u64::try_from(self.0 * MILLION - MicroTime::now().0).unwrap_or(0))
    }
}

impl MicroTime {
    pub fn now() -> Self {
        Self::from_unix_micros(Timestamp::now().as_microsecond())
    }

    pub fn from_unix_micros(micros: i64) -> Self {
        Self(micros.clamp(UNSET_SECONDS * MILLION, LATEST_SECONDS * MILLION))
    }

    pub fn unix_micros(self) -> i64 {
        self.0
    }

    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    fn write(self, digits: u8, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = Timestamp::from_microsecond(self.0).map_err(|_| fmt::Error)?;
        let printer = DateTimePrinter::new().precision(Some(digits));
        printer.print_timestamp(&instant, jiff::fmt::StdFmtWrite(formatter)).map_err(|_| fmt::Error)
    }
}

impl Default for Time {
    fn default() -> Self {
        Self(UNSET_SECONDS)
    }
}

impl Default for MicroTime {
    fn default() -> Self {
        Time::default().into()
    }
}

impl From<MicroTime> for Time {
    fn from(time: MicroTime) -> Self {
        Self(time.0.div_euclid(MILLION))
    }
}

impl From<Time> for MicroTime {
    fn from(time: Time) -> Self {
        Self(time.0 * MILLION)
    }
}

impl FromStr for MicroTime {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        // The parser also takes ISO 8601's shorter forms, which Kubernetes does not.
        let full_form = text.as_bytes().get(10) == Some(&b'T') && text.as_bytes().get(16) == Some(&b':');
        let instant = text.parse::<Timestamp>().ok().filter(|_| full_form);
        let micros = instant.map(|instant| instant.as_nanosecond().div_euclid(1000) as i64);
        micros
            .map(Self::from_unix_micros)
            .ok_or_else(|| DecodeError::new(format_args!("{text:?} is not a time such as 2006-01-02T15:04:05Z")))
    }
}

impl FromStr for Time {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        text.parse::<MicroTime>().map(Self::from)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        MicroTime::from(*self).write(0, formatter)
    }
}

impl fmt::Display for MicroTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(6, formatter)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl fmt::Debug for MicroTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
