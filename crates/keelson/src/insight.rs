//! The settings and the wiring of what the server can say about its cluster.

use std::time::Duration;

use keelson_api::Quantity;
use keelson_explain::Rejection;
use keelson_server::{Insight, RECORDED};
use keelson_store::{Chronicle, DataFolder, Retention, Store};

use crate::settings::{SchedulerRecipe, period};

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "History")]
pub struct HistorySettings {
    /// For how long `keelson history` keeps a change.
    #[arg(long, env = "KEELSON_HISTORY_MAX_AGE", value_name = "TIME", default_value = "168h", value_parser = period)]
    history_max_age: Duration,

    /// The most that those changes may take on disk.
    #[arg(long, env = "KEELSON_HISTORY_MAX_SIZE", value_name = "SIZE", default_value = "64Mi", value_parser = size)]
    history_max_size: u64,
}

fn size(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().and_then(|size: Quantity| size.units().try_into().ok()).ok_or("write a size, such as 64Mi")
}

impl HistorySettings {
    pub fn insight(&self, store: &Store, folder: &DataFolder, scheduler: SchedulerRecipe) -> Insight {
        let retention = Retention { age: self.history_max_age, bytes: self.history_max_size };
        Insight {
            chronicle: Chronicle::new(store.clone(), folder, RECORDED, retention),
            rehearsal: Box::new(move |cluster, pod| {
                let diagnosis =
                    scheduler.build().ok().and_then(|setup| keelson_scheduler::diagnose(setup, cluster, pod));
                let all = diagnosis.iter().flat_map(|own| &own.rejections);
                all.map(|own| Rejection { plugin: own.plugin, reason: own.reason.clone(), nodes: own.nodes.clone() })
                    .collect()
            }),
        }
    }
}
