//! Sets of completion indexes, written as in `1,3-5`.

use std::{fmt, ops::Range};

/// Ascending ranges that do not touch.
#[derive(Debug, Default)]
pub struct Indexes(Vec<Range<i64>>);

impl Indexes {
    /// Leaves out what is malformed, and indexes from `limit` up.
    pub fn parse(text: &str, limit: i64) -> Self {
        let mut indexes = Self::default();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) {
                indexes.add(i64::from(first)..limit.min(i64::from(last) + 1));
            }
        }
        indexes
    }

    pub fn insert(&mut self, index: i64) {
        self.add(index..index + 1);
    }

    fn add(&mut self, new: Range<i64>) {
        if !new.is_empty() {
            let from = self.0.partition_point(|held| held.end < new.start);
            let to = self.0.partition_point(|held| held.start <= new.end);
            let merged =
                self.0[from..to].iter().fold(new, |all, held| all.start.min(held.start)..all.end.max(held.end));
            self.0.splice(from..to, [merged]);
        }
    }

    fn range_with(&self, index: i64) -> Option<&Range<i64>> {
        self.0.get(self.0.partition_point(|held| held.end <= index)).filter(|held| held.contains(&index))
    }

    pub fn contains(&self, index: i64) -> bool {
        self.range_with(index).is_some()
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|held| held.end - held.start).sum()
    }

    pub fn count_shared(&self, other: &Self) -> i64 {
        let shared = |own: &Range<i64>| {
            let near = &other.0[other.0.partition_point(|held| held.end <= own.start)..];
            let overlapping = near.iter().take_while(|held| held.start < own.end);
            overlapping.map(|held| held.end.min(own.end) - held.start.max(own.start)).sum::<i64>()
        };
        self.0.iter().map(shared).sum()
    }

    /// The indexes that are not in the set, without end.
    pub fn missing(&self) -> impl Iterator<Item = i64> {
        let from = |index| Some(self.range_with(index).map_or(index, |held| held.end));
        std::iter::successors(from(0), move |last| from(last + 1))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, &Range { start, end }) in self.0.iter().enumerate() {
            write!(formatter, "{}{start}", if at == 0 { "" } else { "," })?;
            if end - start > 1 {
                write!(formatter, "{}{}", if end - start == 2 { ',' } else { '-' }, end - 1)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_three_or_more_make_a_range() {
        assert_eq!(Indexes::parse("0,1,3,4,5,x,7,9-20", 11).to_string(), "0,1,3-5,7,9,10");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_behaves_as_a_set(lists in prop::array::uniform2(prop::collection::vec(0..40_i64, 0..40))) {
            let [plain, other] = lists.clone().map(BTreeSet::from_iter);
            let [indexes, others] = lists.map(|list| {
                let mut indexes = Indexes::default();
                list.into_iter().for_each(|index| indexes.insert(index));
                Indexes::parse(&indexes.to_string(), 40)
            });
            prop_assert_eq!(indexes.count(), plain.len() as i64);
            prop_assert_eq!(indexes.count_shared(&others), plain.intersection(&other).count() as i64);
            prop_assert!(indexes.missing().take(50).eq((0..).filter(|index| !plain.contains(index)).take(50)));
        }
    }
}
