//! Notices when the wall clock is set, or the machine has slept. Timers know of neither.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

const PERIOD: Duration = Duration::from_secs(5);
/// Less than this is left to the timers.
const LEAST_JUMP: Duration = Duration::from_secs(30);

static JUMPS: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

/// It changes with each jump from now on, and never closes.
pub fn jumps() -> watch::Receiver<()> {
    JUMPS.subscribe()
}

/// Runs for ever, once in a process.
pub async fn watch_for_jumps() {
    let (mut wall, mut steady) = (SystemTime::now(), Instant::now());
    loop {
        tokio::time::sleep(PERIOD).await;
        let expected = wall + steady.elapsed();
        (wall, steady) = (SystemTime::now(), Instant::now());
        let (jump, way) =
            wall.duration_since(expected).map_or_else(|back| (back.duration(), "back"), |on| (on, "forward"));
        if jump >= LEAST_JUMP {
            tracing::warn!("the clock has jumped {way} by {} s", jump.as_secs());
            JUMPS.send_replace(());
        }
    }
}
