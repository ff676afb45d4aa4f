//! The cron dialect of Kubernetes: five fields or an `@` word, with no `L`, `W` or `#`, and no weekday 7.

use std::ops::RangeInclusive;

use keelson_api::names::Verdict;

use crate::syntax::holds;

const WORDS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];

struct Field {
    values: RangeInclusive<usize>,
    /// Names for the values, from the first.
    names: &'static [&'static str],
    rule: &'static str,
}

const FIELDS: [Field; 5] = [
    Field { values: 0..=59, names: &[], rule: "the first field must give minutes from 0 to 59" },
    Field { values: 0..=23, names: &[], rule: "the second field must give hours from 0 to 23" },
    Field { values: 1..=31, names: &[], rule: "the third field must give days from 1 to 31" },
    Field {
        values: 1..=12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
        rule: "the fourth field must give months from 1 to 12, or JAN to DEC",
    },
    Field {
        values: 0..=6,
        names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
        rule: "the fifth field must give weekdays from 0 to 6, or SUN to SAT",
    },
];

pub fn check(schedule: &str) -> Verdict {
    holds(!schedule.contains("TZ"), "may not name a time zone; use spec.timeZone")?;
    if let Some(period) = schedule.strip_prefix("@every ") {
        return holds(is_duration(period), "must give a period such as 1h30m after @every");
    }
    if schedule.starts_with('@') {
        return holds(
            WORDS.contains(&schedule),
            "must be @yearly, @monthly, @weekly, @daily, @hourly or @every PERIOD",
        );
    }
    holds(schedule.split_whitespace().count() == 5, "must have five fields: minute, hour, day, month and weekday")?;
    schedule.split_whitespace().zip(&FIELDS).try_for_each(|(text, field)| {
        holds(text.split(',').filter(|item| !item.is_empty()).all(|item| field.accepts(item)), field.rule)
    })
}

impl Field {
    fn accepts(&self, item: &str) -> bool {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let ascends = self.value(first).zip(self.value(last)).is_some_and(|(first, last)| first <= last);
        (matches!(first, "*" | "?") || ascends) && step.parse::<u32>().is_ok_and(|step| step > 0)
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.names.iter().position(|name| name.eq_ignore_ascii_case(text));
        named
            .map(|position| position + self.values.start())
            .or(text.parse().ok())
            .filter(|own| self.values.contains(own))
    }
}

fn is_duration(text: &str) -> bool {
    let is_figure = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut units = text.split(is_figure).filter(|unit| !unit.is_empty());
    let mut figures = text.split(|letter| !is_figure(letter)).filter(|figure| !figure.is_empty());
    text.starts_with(is_figure)
        && !text.ends_with(is_figure)
        && units.all(|unit| matches!(unit, "ns" | "us" | "µs" | "ms" | "s" | "m" | "h"))
        && figures.all(|figure| figure.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_dialect_is_that_of_kubernetes() {
        for good in ["* * * * *", "*/5 0-6,22 ? JAN-mar sun", "5/15 * 31 12 6", "@daily", "@every 1h30.5m"] {
            assert_eq!(super::check(good), Ok(()), "{good}");
        }
        let fields = ["* * * *", "60 * * * *", "* * 0 * *", "* * L * *", "* * * * 7", "*/0 * * * *", "5-1 * * * *"];
        for bad in fields.into_iter().chain(["@reboot", "@every 1d", "@every 5", "TZ=UTC * * * * *"]) {
            assert!(super::check(bad).is_err(), "{bad}");
        }
    }
}
