//! The config as it is written, and the checks that turn it into one that can be relied on.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{KEY, OperatorConfig, Refusal, SecretKeyRef, SignerEndpoint, Site, URL};
use crate::names::{self, key};

const MAX_BYTES: usize = 256 * 1024;

impl OperatorConfig {
    /// Reads the ConfigMap. None at all is a config without a site.
    pub fn read(config_map: Option<&ConfigMap>) -> Result<Self, Refusal> {
        let Some(config_map) = config_map else {
            return Ok(Self::default());
        };
        let data = config_map.data.as_ref();
        if let Some(text) = data.and_then(|data| data.get(KEY)) {
            return Self::parse(text);
        }
        if config_map
            .binary_data
            .as_ref()
            .is_some_and(|data| data.contains_key(KEY))
        {
            return Err(Refusal::new(KEY, "it is not UTF-8 text; save it as UTF-8"));
        }
        match data.and_then(|data| data.keys().next()) {
            Some(other) => Err(Refusal::new(
                KEY,
                format!("there is no such key, but there is {other:?}; rename it"),
            )),
            None => Ok(Self::default()),
        }
    }

    /// Reads the file's text.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        if text.len() > MAX_BYTES {
            return Err(Refusal::new(KEY, "it is larger than 256 KiB"));
        }
        let sections: BTreeMap<String, IgnoredAny> = from_yaml(text)?;
        // The version comes first, since another version's fields would otherwise be reported as typos.
        if from_yaml::<Versioned>(text)?
            .version
            .is_some_and(|version| version != "1")
        {
            return Err(Refusal::new("version", "this release reads version 1"));
        }
        Ok(Self {
            site: from_yaml::<File>(text)?
                .site
                .map(SiteSection::check)
                .transpose()?,
            ignored_sections: sections
                .into_keys()
                .filter(|name| name != "version" && name != "site")
                .collect(),
        })
    }
}

#[derive(Default, Deserialize)]
struct Versioned {
    version: Option<String>,
}

#[derive(Default, Deserialize)]
struct File {
    site: Option<SiteSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SiteSection {
    name: String,
    signer_endpoint: Option<SignerSection>,
    invite_secret_ref: Option<InviteRef>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SignerSection {
    url: String,
    ca_bundle_ref: Option<BundleRef>,
    grid_ca_bundle_ref: Option<BundleRef>,
    rotation: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BundleRef {
    kind: Option<String>,
    name: String,
    key: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InviteRef {
    name: String,
    key: Option<String>,
}

impl SiteSection {
    fn check(self) -> Result<Site, Refusal> {
        if !names::is_dns_label(&self.name) {
            return Err(Refusal::new(
                "site.name",
                "it must be a DNS label: up to 63 lower-case letters, digits and hyphens",
            ));
        }
        let signer = self.signer_endpoint.map(SignerSection::check).transpose()?;
        let invite = self
            .invite_secret_ref
            .map(|r| secret_key("site.inviteSecretRef", r.name, r.key, key::TOKEN));
        if invite.is_some()
            && signer
                .as_ref()
                .is_some_and(|signer| signer.ca_bundle.is_none())
        {
            let problem = "it is required with inviteSecretRef, so that the token goes only to a trusted server";
            return Err(Refusal::new("site.signerEndpoint.caBundleRef", problem));
        }
        Ok(Site {
            name: self.name,
            signer,
            invite: invite.transpose()?,
        })
    }
}

impl SignerSection {
    fn check(self) -> Result<SignerEndpoint, Refusal> {
        let url = self
            .url
            .parse()
            .map_err(|problem| Refusal::new(URL, problem))?;
        let ca_bundle = self
            .ca_bundle_ref
            .map(|r| r.check("site.signerEndpoint.caBundleRef"))
            .transpose()?;
        let pinned = self
            .grid_ca_bundle_ref
            .map(|r| r.check("site.signerEndpoint.gridCaBundleRef"))
            .transpose()?;
        let renews = match self.rotation.as_deref() {
            None | Some("Enabled") => true,
            Some("Disabled") => false,
            Some(_) => {
                return Err(Refusal::new(
                    "site.signerEndpoint.rotation",
                    "it must be Enabled or Disabled",
                ));
            }
        };
        Ok(SignerEndpoint {
            url,
            grid_ca_bundle: pinned.or_else(|| ca_bundle.clone()),
            ca_bundle,
            renews,
        })
    }
}

impl BundleRef {
    fn check(self, field: &str) -> Result<SecretKeyRef, Refusal> {
        if self.kind.is_some_and(|kind| kind != "Secret") {
            let problem = "it must be Secret, so that the right to edit a ConfigMap can't change who is trusted";
            return Err(Refusal::new(format!("{field}.kind"), problem));
        }
        secret_key(field, self.name, self.key, key::CA_CRT)
    }
}

fn secret_key(
    field: &str,
    name: String,
    key: Option<String>,
    default_key: &str,
) -> Result<SecretKeyRef, Refusal> {
    if !names::is_object_name(&name) {
        return Err(Refusal::new(
            format!("{field}.name"),
            "it is not a valid name for a Secret",
        ));
    }
    let key = key.unwrap_or_else(|| default_key.into());
    let allowed = key
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if !allowed || !(1..=names::MAX_NAME).contains(&key.len()) {
        return Err(Refusal::new(
            format!("{field}.key"),
            "it is not a valid key for a Secret",
        ));
    }
    Ok(SecretKeyRef { name, key })
}

/// Reads the text as `T`. A file with nothing in it is `T`'s default.
fn from_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, Refusal> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 10_000 },
    };
    let mut track = serde_path_to_error::Track::new();
    let read = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        Option::<T>::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    match read {
        Ok(value) => Ok(value.unwrap_or_default()),
        Err(serde_saphyr::Error::Eof { .. }) if text.lines().all(is_blank) => Ok(T::default()),
        Err(error) => {
            let path = track.path().to_string();
            let path = path.trim_end_matches(['.', '?']);
            let problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            if problem.contains("replayed") {
                return Err(Refusal::new(
                    KEY,
                    "its aliases (*name) expand to too much; write the values out",
                ));
            }
            Err(Refusal::new(
                if path.is_empty() { KEY } else { path },
                problem,
            ))
        }
    }
}

fn is_blank(line: &str) -> bool {
    let line = line.trim_start_matches('\u{feff}').trim();
    line.is_empty() || line.starts_with('#')
}
