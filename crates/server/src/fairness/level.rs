//! The seats and queues of one priority level.

use std::collections::{BTreeMap, VecDeque};

use keelson_api::flowcontrol::v1::QueuingConfiguration;

/// The longest hand that is looked at, whatever the level asks for.
const LARGEST_HAND: i32 = 64;

pub(super) struct Level<Waiter> {
    pub limit: usize,
    /// The most requests that wanted a seat at once, since the seats were last divided.
    pub peak: usize,
    seated: usize,
    waiting: usize,
    /// Only those that are not empty.
    queues: BTreeMap<i32, VecDeque<Waiter>>,
    last_served: i32,
}

impl<Waiter> Default for Level<Waiter> {
    fn default() -> Self {
        Self { limit: 0, peak: 0, seated: 0, waiting: 0, queues: BTreeMap::new(), last_served: 0 }
    }
}

impl<Waiter> Level<Waiter> {
    pub(super) fn demand(&self) -> usize {
        self.seated + self.waiting
    }

    pub(super) fn try_seat(&mut self) -> bool {
        self.peak = self.peak.max(self.demand() + 1);
        let is_free = self.has_room() && self.waiting == 0;
        self.seated += usize::from(is_free);
        is_free
    }

    /// A level with no share at all still serves one at a time, or its queues would never move.
    fn has_room(&self) -> bool {
        self.seated < self.limit.max(1)
    }

    /// A flow has a fixed hand of the queues, and joins the shortest. So one flow can fill only its own hand.
    pub(super) fn enqueue(&mut self, flow: u64, queuing: &QueuingConfiguration, waiter: Waiter) -> bool {
        let mut dealer = fastrand::Rng::with_seed(flow);
        let hand = (0..queuing.hand_size.min(LARGEST_HAND)).map(|_| dealer.i32(0..queuing.queues.max(1)));
        let shortest = hand.map(|queue| (self.queues.get(&queue).map_or(0, VecDeque::len), queue)).min();
        let Some((_, queue)) =
            shortest.filter(|&(length, _)| length < queuing.queue_length_limit.unsigned_abs() as usize)
        else {
            return false;
        };
        self.queues.entry(queue).or_default().push_back(waiter);
        self.waiting += 1;
        true
    }

    pub(super) fn leave(&mut self) {
        self.seated -= 1;
    }

    /// Seats a waiter, if there is room. The queues take turns.
    pub(super) fn seat_next(&mut self) -> Option<Waiter> {
        let mut turns = self.queues.range(self.last_served + 1..).chain(&self.queues);
        self.last_served = turns.next().filter(|_| self.has_room()).map(|(queue, _)| *queue)?;
        let queue = self.queues.get_mut(&self.last_served)?;
        let waiter = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&self.last_served);
        }
        (self.seated, self.waiting) = (self.seated + 1, self.waiting - 1);
        waiter
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_fills_its_own_hand_and_others_pass_it() {
        let (mut level, queuing) =
            (Level::default(), QueuingConfiguration { queues: 64, hand_size: 4, queue_length_limit: 10 });
        assert!(level.try_seat() && !level.try_seat());
        let queued = (0..1000).filter(|_| level.enqueue(1, &queuing, "flood")).count();
        assert!((10..=40).contains(&queued), "{queued}");
        assert!(level.enqueue(2, &queuing, "quiet"));
        assert_eq!(level.seat_next(), None);

        let served: Vec<_> = std::iter::from_fn(|| {
            level.leave();
            level.seat_next()
        })
        .collect();
        assert_eq!(served.len(), queued + 1);
        assert!(served[..5].contains(&"quiet"), "{served:?}");
        assert_eq!(level.demand(), 0);
    }
}
