//! Keeps a panic in one component from taking others with it.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Starts the work afresh whenever it panics, ever more slowly. It must keep nothing that the API cannot tell it again.
pub async fn contained<F: Future>(name: &str, mut start: impl FnMut() -> F) -> F::Output {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(outcome) = AssertUnwindSafe(async { start().await }).catch_unwind().await {
            return outcome;
        }
        tracing::error!("{name} has panicked, and starts again in {pause:?}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_panics_starts_again() {
        let (mut runs, began) = (1.., tokio::time::Instant::now());
        let third = contained("test", || {
            let run = runs.next().unwrap();
            async move { if run < 3 { panic!("on purpose") } else { run } }
        });
        assert_eq!((third.await, began.elapsed().as_millis()), (3, 300));
    }
}
