//! Gives the node its settings again whenever the config file changes.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use keelson_api::gates::FeatureGates;
use keelson_node::Changes;
use keelson_node::tuning::Tuning;
use keelson_runtime::EmbeddedRuntime;
use tokio::sync::watch;

use crate::service::Service;

pub struct Reload {
    /// As the process was started.
    pub command: Service,
    pub gates: FeatureGates,
    pub tuning: watch::Sender<Arc<Tuning>>,
    pub embedded: Option<Arc<EmbeddedRuntime>>,
}

impl Reload {
    pub fn start(self) -> anyhow::Result<()> {
        let Some(file) = self.command.host().config.as_deref().map(std::path::absolute).transpose()? else {
            return Ok(());
        };
        // Editors replace a file rather than write to it.
        let mut changes =
            Changes::in_folder(&file.with_file_name("")).with_context(|| format!("cannot watch {}", file.display()))?;
        tokio::spawn(async move {
            let mut known = std::fs::read(&file).ok();
            loop {
                changes.next().await;
                // It is empty, or missing, for a moment while it is saved.
                let Some(text) = std::fs::read(&file).ok().filter(|text| !text.is_empty()) else { continue };
                if known.as_ref() != Some(&text) {
                    known = Some(text);
                    self.apply(&file).unwrap_or_else(|error| tracing::error!("the earlier settings stay: {error:#}"));
                }
            }
        });
        Ok(())
    }

    fn apply(&self, file: &Path) -> anyhow::Result<()> {
        let mut new = self.command.with_config(file)?;
        let node = &mut new.host_mut().node;
        let (tuning, registries) = (node.live.tuning(&self.gates)?, node.registries()?);
        self.tuning.send_replace(tuning.into());
        if let Some(runtime) = &self.embedded {
            runtime.set_registries(registries);
        }
        node.live = self.command.host().node.live.clone();
        let rest = if new == self.command { "" } else { "; its other changes wait for a restart" };
        tracing::info!("the node now uses the settings in {}{rest}", file.display());
        Ok(())
    }
}
