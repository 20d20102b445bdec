//! The reflectors and the Secret cache that both `Controller`s share.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator::{Manager, ObjectCache, Reflector, Watch};
use shared_api::EnabledControllers;
use shared_api::config::OperatorConfig;
use shared_api::grid::{GridNetwork, GridSite};

use crate::Flags;

pub struct Caches {
    pub manager: Manager,
    pub flags: Flags,
    pub networks: Reflector<GridNetwork>,
    pub sites: Reflector<GridSite>,
    pub operator_config: Reflector<ConfigMap>,
    pub enabled_controllers: Reflector<ConfigMap>,
    pub secrets: ObjectCache<Secret>,
}

impl Caches {
    /// Starts the watches, and returns once each has listed.
    pub async fn start(manager: Manager, flags: Flags) -> Self {
        let config_map = |name| Reflector::start(Watch::own_namespace(&manager).named(name));
        let (networks, sites, operator_config, enabled_controllers, secrets) = tokio::join!(
            Reflector::start(Watch::all(&manager)),
            Reflector::start(Watch::all(&manager)),
            config_map(&flags.config.name.operator_config),
            config_map(EnabledControllers::CONFIG_MAP),
            ObjectCache::start(Watch::own_namespace(&manager)),
        );
        Self {
            manager,
            flags,
            networks,
            sites,
            operator_config,
            enabled_controllers,
            secrets,
        }
    }

    pub fn config_map(&self) -> Option<Arc<ConfigMap>> {
        self.operator_config
            .get(&self.flags.config.name.operator_config)
    }

    /// The config as it is written, whichever signer it names.
    pub fn raw_config(&self) -> Result<OperatorConfig, String> {
        OperatorConfig::read(self.config_map().as_deref()).map_err(|refusal| refusal.to_string())
    }

    pub fn enabled(&self) -> EnabledControllers {
        EnabledControllers::read(
            self.enabled_controllers
                .get(EnabledControllers::CONFIG_MAP)
                .as_deref(),
        )
    }
}
