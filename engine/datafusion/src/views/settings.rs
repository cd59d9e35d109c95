//! What `SET spillring.name = value` changes.
//!
//! DataFusion's macro for this lists keys without their prefix, under which they cannot be set.

use std::any::Any;
use std::time::Duration;

use datafusion::common::{Result, config_err};
use datafusion::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub automatic_views: bool,
    automatic_view_millis: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            automatic_views: false,
            automatic_view_millis: 5,
        }
    }
}

impl Settings {
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().copied().unwrap_or_default()
    }

    pub fn least_cost(self) -> Duration {
        Duration::from_millis(self.automatic_view_millis)
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "spillring";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "automatic_views" => self.automatic_views.set("", value),
            "automatic_view_millis" => self.automatic_view_millis.set("", value),
            _ => config_err!(
                "spillring has no setting {key}, only automatic_views and automatic_view_millis"
            ),
        }
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name, value, description| ConfigEntry {
            key: format!("{}.{name}", Self::PREFIX),
            value: Some(value),
            description,
        };
        vec![
            entry(
                "automatic_views",
                self.automatic_views.to_string(),
                "Keep the results of costly aggregates and windows that recur",
            ),
            entry(
                "automatic_view_millis",
                self.automatic_view_millis.to_string(),
                "The least time to compute, in milliseconds, that counts as costly",
            ),
        ]
    }
}
