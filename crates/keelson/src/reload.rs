//! Gives the node its settings again whenever the config file changes.

use std::{path::Path, sync::Arc};

use anyhow::{Context, bail};
use keelson_api::gates::FeatureGates;
use keelson_node::Changes;
use keelson_node::tuning::Tuning;
use keelson_runtime::EmbeddedRuntime;
use tokio::sync::watch;

use crate::Command;
use crate::settings::Settings;

pub struct Reload {
    pub settings: Settings,
    pub gates: FeatureGates,
    pub tuning: watch::Sender<Arc<Tuning>>,
    pub embedded: Option<Arc<EmbeddedRuntime>>,
}

impl Reload {
    pub fn start(self) -> anyhow::Result<()> {
        let Some(file) = self.settings.config.as_deref().map(std::path::absolute).transpose()? else { return Ok(()) };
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
        let Command::Up(mut new) = Command::with_config(file)? else { bail!("the command has changed") };
        let (tuning, registries) = (new.node.live.tuning(&self.gates)?, new.node.registries()?);
        self.tuning.send_replace(tuning.into());
        if let Some(runtime) = &self.embedded {
            runtime.set_registries(registries);
        }
        new.node.live = self.settings.node.live.clone();
        let rest = if *new == self.settings { "" } else { "; its other changes wait for a restart" };
        tracing::info!("the node now uses the settings in {}{rest}", file.display());
        Ok(())
    }
}
