//! A guest's kubeconfig, read as untrusted input.
//!
//! It is never handed to a library that would run a program or open a file for it. The few fields that are safe are
//! copied out, and the client is built from those.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::Uri;
use pki::{Bundle, KeyPair};
use serde::Deserialize;
use serde_json::Value;
use shared_api::reasons::issuing::Input;

const MAX_BYTES: usize = 256 * 1024;
const UNSAFE: [&str; 8] = [
    "exec",
    "auth-provider",
    "tokenFile",
    "client-certificate",
    "client-key",
    "certificate-authority",
    "proxy-url",
    "insecure-skip-tls-verify",
];

/// How to reach a guest. It has no `Debug`, for the token's sake.
#[derive(Clone, PartialEq)]
pub struct Access {
    server: Uri,
    server_name: Option<String>,
    trust: Bundle,
    pair: Option<KeyPair>,
    token: Option<String>,
}

/// The reason, and a clause that quotes nothing of the file.
pub type Refusal = (Input, String);

type Fields = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(default, alias = "cluster", alias = "user")]
    context: Option<Fields>,
}

impl Access {
    pub fn parse(input: &[u8]) -> Result<Self, Refusal> {
        let invalid = |why: &str| (Input::KubeconfigInvalid, why.to_owned());
        let options =
            serde_saphyr::options! { alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 10_000 } };
        let text = str::from_utf8(input).ok().filter(|text| text.len() <= MAX_BYTES);
        let file: File = text
            .and_then(|text| serde_saphyr::from_str_with_options(text, options).ok())
            .ok_or(invalid("it is not a kubeconfig"))?;
        let [contexts, clusters, users] = [file.contexts, file.clusters, file.users].map(Option::unwrap_or_default);

        let is_set = |value: &Value| !(value.is_null() || *value == false || *value == "");
        for fields in clusters.iter().chain(&users).filter_map(|entry| entry.context.as_ref()) {
            if let Some(field) = UNSAFE.into_iter().find(|field| fields.get(*field).is_some_and(is_set)) {
                return Err((Input::KubeconfigUnsafe, format!("it has {field}")));
            }
        }
        let context = chosen(&contexts, file.current_context.as_deref()).ok_or(invalid("it has no current context"))?;
        let cluster = chosen(&clusters, field(context, "cluster")).ok_or(invalid("its context has no cluster"))?;
        let server =
            field(cluster, "server").and_then(|url| url.parse::<Uri>().ok()).ok_or(invalid("its server is no URL"))?;
        if server.scheme_str() != Some("https")
            || server.authority().is_none_or(|authority| authority.as_str().contains('@'))
        {
            return Err((Input::KubeconfigUnsafe, "its server is not a plain https URL".into()));
        }
        let user = chosen(&users, field(context, "user")).ok_or(invalid("its context has no user"))?;
        let data = |fields, name| {
            field(fields, name).map(|text| STANDARD.decode(text.replace(char::is_whitespace, "")).unwrap_or_default())
        };
        let trust = data(cluster, "certificate-authority-data").and_then(|pem| Bundle::from_pem(pem).ok());
        let pair = data(user, "client-certificate-data")
            .map(|crt| KeyPair::from_pem(crt, data(user, "client-key-data").unwrap_or_default()));
        let access = Self {
            server,
            server_name: field(cluster, "tls-server-name").map(Into::into),
            trust: trust.ok_or(invalid("it has no CA in certificate-authority-data"))?,
            pair: pair.transpose().map_err(|_| invalid("its client certificate and key are no pair"))?,
            token: field(user, "token").map(|token| token.trim().into()),
        };
        match access.pair.is_some() || access.token.is_some() {
            true => access.client().map(|_| access).map_err(|_| invalid("its token or tls-server-name can't be sent")),
            false => Err(invalid("its user has no inline certificate or token")),
        }
    }

    pub fn client(&self) -> Result<kube::Client, kube::Error> {
        let mut config = kube::Config::new(self.server.clone());
        config.root_cert = Some(self.trust.iter().map(|ca| ca.der().to_vec()).collect());
        config.tls_server_name.clone_from(&self.server_name);
        config.connect_timeout = Some(Duration::from_secs(10));
        config.read_timeout = Some(scaffold::SILENCE_LIMIT);
        config.default_retry = false;
        config.auth_info.token = self.token.clone().map(Into::into);
        config.auth_info.client_certificate_data =
            self.pair.as_ref().map(|pair| STANDARD.encode(pair.chain().to_pem()));
        config.auth_info.client_key_data = self.pair.as_ref().map(|pair| STANDARD.encode(pair.key().to_pem()).into());
        config.try_into()
    }
}

/// The entry of that name, or with no name given the only one.
fn chosen<'a>(entries: &'a [Entry], name: Option<&str>) -> Option<&'a Fields> {
    match (name.filter(|name| !name.is_empty()), entries) {
        (None, [only]) => only.context.as_ref(),
        (name, _) => entries.iter().find(|entry| Some(&*entry.name) == name)?.context.as_ref(),
    }
}

fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a str> {
    fields.get(name)?.as_str().filter(|text| !text.is_empty())
}
