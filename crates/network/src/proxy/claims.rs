//! Settles who gets a frontend that several ask for.

use std::collections::HashMap;

use keelson_api::{ObjectKey, Time};

use super::ports::{Backends, Changes, Frontend};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Claimant {
    Dns,
    Service(ObjectKey),
    Pod(ObjectKey),
}

/// The better right comes first. An address that a user merely names never takes one that the API gave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    BuiltIn,
    Allocated,
    HostPort,
    /// The older Service wins.
    Named(Time),
}

pub struct Claim {
    pub frontend: Frontend,
    pub right: Right,
    pub backends: Backends,
}

/// Losing claims are kept, for when the winner goes. That also covers a cluster IP which passes to a new Service
/// before we have looked at the deletion of the old one.
#[derive(Default)]
pub struct Claims {
    made: HashMap<Claimant, Vec<Frontend>>,
    rivals: HashMap<Frontend, Vec<(Right, Claimant, Backends)>>,
}

impl Claims {
    pub fn replace(&mut self, claimant: &Claimant, claims: Vec<Claim>, changes: &mut Changes) {
        let mut touched = self.made.remove(claimant).unwrap_or_default();
        for frontend in &touched {
            self.rivals.entry(*frontend).or_default().retain(|(_, rival, _)| rival != claimant);
        }
        if !claims.is_empty() {
            self.made.insert(claimant.clone(), claims.iter().map(|claim| claim.frontend).collect());
        }
        for Claim { frontend, right, backends } in claims {
            self.rivals.entry(frontend).or_insert_with(|| Vec::with_capacity(1)).push((
                right,
                claimant.clone(),
                backends,
            ));
            touched.push(frontend);
        }
        for frontend in touched {
            let rivals = self.rivals.get(&frontend).into_iter().flatten();
            let winner = rivals.min_by_key(|(right, rival, _)| (right, rival)).map(|(.., backends)| backends.clone());
            if winner.is_none() {
                self.rivals.remove(&frontend);
            }
            changes.insert(frontend, winner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::Protocol;

    #[test]
    fn the_best_right_wins_and_the_next_takes_over() {
        let frontend = Frontend { address: "10.43.0.9:80".parse().unwrap(), protocol: Protocol::Tcp };
        let mut claims = Claims::default();
        let mut step = |id: u32, right: Option<Right>| {
            let backends = Backends { affinity_seconds: Some(id), ..Backends::default() };
            let (made, mut changes) = (right.map(|right| Claim { frontend, right, backends }), Changes::new());
            let claimant = Claimant::Service(ObjectKey::new("default", &id.to_string()));
            claims.replace(&claimant, made.into_iter().collect(), &mut changes);
            changes.remove(&frontend).unwrap().and_then(|backends| backends.affinity_seconds)
        };
        let (named, allocated) = (Some(Right::Named(Time::default())), Some(Right::Allocated));
        let steps =
            [step(1, named), step(2, allocated), step(3, allocated), step(2, None), step(3, None), step(1, None)];
        assert_eq!(steps, [Some(1), Some(2), Some(2), Some(3), Some(1), None]);
    }
}
