//! The steps of a hub's admin and of a site's.

use std::ops::{Deref, DerefMut};

use pki::{Bundle, Ca, KeyPair};

use crate::https::{Client, new_key};
use crate::process::free_port;
use crate::release::{CONTROLLERS, SIGNER};
use crate::{Cluster, Object, Release, Result, Value, json};

pub const NETWORK: &str = "GridNetwork grid";
pub const IDENTITY: &str = "Secret grid-system/grid-site-identity";
pub const PENDING: &str = "Secret grid-system/grid-site-identity-pending";
pub const HELD_CA: &str = "Secret grid-system/grid-ca";
pub const CONFIG: &str = "ConfigMap grid-system/grid-operator-config";
pub const GRID_CA: &str = "GridCA grid-hub/grid";
pub const SIGNER_CA: &str = "Secret grid-hub/grid-signer-ca";

/// The signer's release, in `grid-hub`.
pub struct Hub<'a>(Release<'a>);

impl<'a> Deref for Hub<'a> {
    type Target = Release<'a>;

    fn deref(&self) -> &Release<'a> {
        &self.0
    }
}

impl DerefMut for Hub<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a> Hub<'a> {
    /// Installs it, and waits until every replica serves.
    pub fn install(cluster: &'a Cluster, mut values: Value) -> Result<Self> {
        let port = free_port()?;
        values["url"] = format!("https://127.0.0.1:{port}").into();
        let hub = Self(Release::install(
            cluster,
            "gridtls-signer",
            "grid-hub",
            port,
            values,
        )?);
        hub.wait_ready().map(|()| hub)
    }

    pub fn uninstall(self) -> Result<()> {
        self.0.uninstall()
    }

    pub fn wait_ready(&self) -> Result<()> {
        self.replicas[SIGNER]
            .iter()
            .try_for_each(|replica| replica.wait_ready())
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.signer_port)
    }

    /// Makes an invite in place of any that the site has, and returns its Secret.
    pub fn invite(&self, site: &str, spec: Value) -> Result<Object> {
        let id = format!("SiteInvite grid-hub/{site}");
        if self.cluster.exists(&id)? {
            self.cluster.delete(&id)?;
        }
        self.cluster.apply(&id, json!({"spec": spec}))?;
        self.cluster.ready(&id)?;
        self.cluster
            .get(&format!("Secret grid-hub/grid-invite-{site}"))
    }

    /// Invites a site, and applies its `join.yaml` there.
    pub fn admit(&self, site: &str, spec: Value, cluster: &Cluster) -> Result<()> {
        cluster.namespace("grid-system", &[])?;
        cluster.apply_yaml("grid-system", &self.invite(site, spec)?.data("join.yaml"))
    }

    /// A client that trusts the CA that signs now.
    pub fn client(&self) -> Result<Client> {
        Ok(Client {
            port: self.signer_port,
            trust: self.bundle()?,
        })
    }

    /// Enrolls a site that has no cluster, and returns its identity.
    pub fn enroll(&self, site: &str, spec: Value) -> Result<KeyPair> {
        let token = self.invite(site, spec)?.data("token");
        self.client()?
            .enroll(&token, &new_key()?)?
            .map_err(anyhow::Error::msg)
    }

    pub fn record(&self, site: &str) -> Result<Object> {
        self.cluster.get(&format!("SiteEnrollment grid-hub/{site}"))
    }

    /// The CA that signs, with its key.
    pub fn ca(&self) -> Result<Ca> {
        Ok(Ca::new(self.cluster.get(SIGNER_CA)?.pair()?)?)
    }

    pub fn bundle(&self) -> Result<Bundle> {
        Ok(self.ca()?.certificate().clone().into())
    }
}

/// Installs the controllers in `grid-system`, and waits until each runs.
pub fn controllers(cluster: &Cluster, values: Value) -> Result<Release<'_>> {
    let release = Release::install(cluster, "gridtls", "grid-system", 0, values)?;
    cluster.start_manager()?;
    CONTROLLERS
        .iter()
        .filter_map(|binary| release.replicas.get(*binary))
        .flatten()
        .try_for_each(|replica| replica.wait_ready())?;
    Ok(release)
}

/// Installs the controllers as the site of that name.
pub fn site<'a>(cluster: &'a Cluster, name: &str, url: &str) -> Result<Release<'a>> {
    controllers(
        cluster,
        json!({"site": {"name": name}, "enrollment": {"url": url}}),
    )
}
