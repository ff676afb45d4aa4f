//! The cron dialect of Kubernetes: five fields or an `@` word, with no `L`, `W` or `#`, and no weekday 7.

use std::{ops::RangeInclusive, str::FromStr};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::Time;

/// The longest wait for a 29th of February.
const HORIZON_SECONDS: i64 = 8 * 366 * 86_400;

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// In seconds.
    Every(i64),
    /// Minute, hour, day, month and weekday.
    Calendar([Values; 5]),
}

/// What one field allows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Values {
    bits: u64,
    /// Whether it was written as `*` or `?`, which decides how days and weekdays combine.
    is_wildcard: bool,
}

struct Field {
    range: RangeInclusive<usize>,
    /// Names for the values, from the first.
    names: &'static [&'static str],
    rule: &'static str,
}

const FIELDS: [Field; 5] = [
    Field { range: 0..=59, names: &[], rule: "the first field must give minutes from 0 to 59" },
    Field { range: 0..=23, names: &[], rule: "the second field must give hours from 0 to 23" },
    Field { range: 1..=31, names: &[], rule: "the third field must give days from 1 to 31" },
    Field {
        range: 1..=12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
        rule: "the fourth field must give months from 1 to 12, or JAN to DEC",
    },
    Field {
        range: 0..=6,
        names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
        rule: "the fifth field must give weekdays from 0 to 6, or SUN to SAT",
    },
];

impl FromStr for Schedule {
    /// The rule that the text breaks.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(period) = text.strip_prefix("@every ") {
            return seconds(period).map(Self::Every).ok_or("must give a period such as 1h30m after @every");
        }
        let spelled_out = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.contains("TZ") => return Err("may not name a time zone; use spec.timeZone"),
            _ if text.starts_with('@') => {
                return Err("must be @yearly, @monthly, @weekly, @daily, @hourly or @every PERIOD");
            }
            _ => text,
        };
        if spelled_out.split_whitespace().count() != FIELDS.len() {
            return Err("must have five fields: minute, hour, day, month and weekday");
        }
        let mut fields = [Values::default(); 5];
        for ((values, field), list) in fields.iter_mut().zip(&FIELDS).zip(spelled_out.split_whitespace()) {
            for item in list.split(',').filter(|item| !item.is_empty()) {
                field.add(item, values).ok_or(field.rule)?;
            }
        }
        Ok(Self::Calendar(fields))
    }
}

impl Field {
    fn add(&self, item: &str, values: &mut Values) -> Option<()> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let stride = step.map_or(Some(1), |step| step.parse().ok()).filter(|stride| *stride > 0)?;
        let (first, last) = range.split_once('-').map_or((range, None), |(first, last)| (first, Some(last)));
        let span = match (first, last) {
            ("*" | "?", _) => {
                values.is_wildcard |= stride == 1;
                self.range.clone()
            }
            (_, Some(last)) => self.value(first)?..=self.value(last)?,
            (_, None) if step.is_some() => self.value(first)?..=*self.range.end(),
            (_, None) => self.value(first)?..=self.value(first)?,
        };
        (!span.is_empty()).then(|| span.step_by(stride).for_each(|value| values.bits |= 1 << value))
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.names.iter().position(|name| name.eq_ignore_ascii_case(text));
        named.map(|at| at + self.range.start()).or(text.parse().ok()).filter(|value| self.range.contains(value))
    }
}

/// A duration as Go writes it, in whole seconds and at least one.
fn seconds(text: &str) -> Option<i64> {
    let is_figure = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (mut rest, mut total) = (text, 0.0);
    loop {
        let (figure, after) = rest.split_at(rest.find(|letter| !is_figure(letter))?);
        let (unit, after) = after.split_at(after.find(is_figure).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        total += figure.parse::<f64>().ok()? * scale;
        if after.is_empty() {
            return Some((total as i64).max(1));
        }
        rest = after;
    }
}

impl Values {
    fn has(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }
}

impl Schedule {
    /// The first run later than `after`. A local time that the clocks skip has no run, and one that they repeat has two.
    pub fn next(&self, after: Time, zone: &TimeZone) -> Option<Time> {
        let [minutes, hours, days, months, weekdays] = match self {
            Self::Every(period) => return Some(after.plus_seconds(*period)).filter(|next| *next > after),
            Self::Calendar(fields) => fields,
        };
        let is_the_day = |local: DateTime| {
            let (day, weekday) = (days.has(local.day()), weekdays.has(local.weekday().to_sunday_zero_offset()));
            months.has(local.month())
                && if days.is_wildcard || weekdays.is_wildcard { day && weekday } else { day || weekday }
        };
        let mut second = (after.unix().div_euclid(60) + 1) * 60;
        while second < after.unix() + HORIZON_SECONDS {
            let local = zone.to_datetime(Timestamp::from_second(second).ok()?);
            if !hours.has(local.hour()) || !is_the_day(local) {
                second += (60 - i64::from(local.minute())) * 60;
            } else if minutes.has(local.minute()) {
                return Some(Time::from_unix(second));
            } else {
                second += 60;
            }
        }
        None
    }

    /// The last run that is later than `after` and no later than `until`. Its cost does not grow with their number.
    pub fn latest(&self, after: Time, until: Time, zone: &TimeZone) -> Option<Time> {
        if let Self::Every(period) = self {
            let runs = (until.unix() - after.unix()) / period;
            return (runs > 0).then(|| after.plus_seconds(runs * period));
        }
        let due_after = |time: &Time| self.next(*time, zone).filter(|run| *run <= until);
        let mut window = 60;
        loop {
            let start = until.plus_seconds(-window).max(after);
            let last = std::iter::successors(due_after(&start), due_after).last();
            if last.is_some() || start == after || window > HORIZON_SECONDS {
                return last;
            }
            window *= 8;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        format!("{text}:00Z").parse().unwrap()
    }

    #[test]
    fn the_dialect_is_that_of_kubernetes() {
        for good in ["* * * * *", "*/5 0-6,22 ? JAN-mar sun", "5/15 * 31 12 6", "@daily", "@every 1h30.5m"] {
            assert!(good.parse::<Schedule>().is_ok(), "{good}");
        }
        let fields = ["* * * *", "60 * * * *", "* * 0 * *", "* * L * *", "* * * * 7", "*/0 * * * *", "5-1 * * * *"];
        for bad in fields.into_iter().chain(["@reboot", "@every 1d", "@every 5", "@every ", "TZ=UTC * * * * *"]) {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }

    #[test]
    fn runs_follow_the_calendar_and_the_zone() {
        let (utc, paris) = (TimeZone::UTC, TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        for (schedule, zone, after, next) in [
            ("* * * * *", &utc, "2025-01-01T00:00", Some("2025-01-01T00:01")),
            ("5/15 * * * *", &utc, "2025-01-01T00:36", Some("2025-01-01T00:50")),
            ("0 0 13 * fri", &utc, "2025-01-01T00:00", Some("2025-01-03T00:00")),
            ("0 0 * * fri", &utc, "2025-01-03T00:00", Some("2025-01-10T00:00")),
            ("0 0 */20 * fri", &utc, "2025-01-18T00:00", Some("2025-01-21T00:00")),
            ("0 0 29 2 *", &utc, "2025-01-01T00:00", Some("2028-02-29T00:00")),
            ("0 0 30 2 *", &utc, "2025-01-01T00:00", None),
            ("@every 90m", &utc, "2025-01-01T00:07", Some("2025-01-01T01:37")),
            ("@daily", &paris, "2025-07-01T00:00", Some("2025-07-01T22:00")),
            ("30 2 * * *", &paris, "2025-03-29T12:00", Some("2025-03-31T00:30")),
            ("30 2 * * *", &paris, "2025-10-26T00:30", Some("2025-10-26T01:30")),
        ] {
            assert_eq!(schedule.parse::<Schedule>().unwrap().next(time(after), zone), next.map(time), "{schedule}");
        }
    }

    #[test]
    fn the_latest_run_is_the_last_of_those_in_between() {
        let (mut rng, zone) = (1_i64, TimeZone::UTC);
        for text in ["*/7 3 * * *", "0 0 1 * mon", "@every 5h", "@yearly"] {
            let schedule: Schedule = text.parse().unwrap();
            for _ in 0..20 {
                rng = rng * 48_271 % 2_147_483_647;
                let (after, until) = (Time::from_unix(rng), Time::from_unix(rng + rng % 3_000_000));
                let due = |time: &Time| schedule.next(*time, &zone).filter(|run| *run <= until);
                assert_eq!(schedule.latest(after, until, &zone), std::iter::successors(due(&after), due).last());
            }
        }
    }
}
