//! Divides the server's seats among the priority levels.

use keelson_api::flowcontrol::v1::PriorityLevelConfigurationSpec;

/// Each level gets its share. What levels may lend and lately had no use for goes evenly to those that wanted more.
/// `levels` has each one's spec and the most seats that it lately wanted at once.
pub(super) fn divide(seats: usize, levels: &[(&PriorityLevelConfigurationSpec, usize)]) -> Vec<usize> {
    let count = |number: Option<i32>| number.and_then(|number| usize::try_from(number).ok()).unwrap_or(0);
    let terms = |spec: &PriorityLevelConfigurationSpec| match (&spec.limited, &spec.exempt) {
        (Some(own), _) => (count(own.nominal_concurrency_shares), own.lendable_percent, own.borrowing_limit_percent),
        (_, Some(own)) => (count(own.nominal_concurrency_shares), own.lendable_percent, Some(0)),
        _ => (0, None, None),
    };
    let all_shares = levels.iter().map(|(spec, _)| terms(spec).0).sum::<usize>().max(1);
    let (mut limits, mut wishes, mut spare) = (Vec::new(), Vec::new(), 0);
    for (index, &(spec, demand)) in levels.iter().enumerate() {
        let (shares, lendable, borrowable) = terms(spec);
        let nominal = (seats * shares).div_ceil(all_shares);
        let percent = |percent: Option<i32>| (nominal * count(percent) + 50) / 100;
        spare += percent(lendable).min(nominal.saturating_sub(demand));
        let wish = demand.saturating_sub(nominal);
        wishes.push((if borrowable.is_some() { wish.min(percent(borrowable)) } else { wish }, index));
        // A lender keeps its own limit, so it never waits for its seats to come back.
        limits.push(nominal);
    }
    wishes.sort_unstable();
    for (served, &(wish, index)) in wishes.iter().enumerate() {
        let granted = wish.min(spare / (wishes.len() - served));
        (limits[index], spare) = (limits[index] + granted, spare - granted);
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_seats_are_lent_within_both_limits() {
        let spec = |terms: &str| keelson_api::yaml::parse(&format!("limited: {{{terms}}}")).unwrap();
        let lender = spec("nominalConcurrencyShares: 8, lendablePercent: 50");
        let (modest, greedy) =
            (spec("nominalConcurrencyShares: 1, borrowingLimitPercent: 50"), spec("nominalConcurrencyShares: 1"));
        for (demands, expected) in [
            ([0, 0, 0], [80, 10, 10]),
            ([0, 99, 99], [80, 15, 45]),
            ([74, 99, 99], [80, 13, 13]),
            ([0, 0, 12], [80, 10, 12]),
        ] {
            assert_eq!(divide(100, &[(&lender, demands[0]), (&modest, demands[1]), (&greedy, demands[2])]), expected);
        }
    }
}
