//! A guest's kubeconfig, read as untrusted input.
//!
//! It is never handed to a library that would run a program or open a file for it. The few fields that are safe are
//! copied out, and the client is built from those.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, HeaderValue, Uri};
use pki::{Bundle, KeyPair};
use rustls_pki_types::ServerName;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;
use shared_api::reasons::issuing::Input;

use super::access::Access;

const MAX_BYTES: usize = 256 * 1024;
const EXPORT: &str = "Store the output of kubectl config view --minify --flatten";
const INLINE: &str = "Give one with an inline client certificate and key, or a token";

/// Each field that we never act on, with the fix.
const UNSAFE: [(&str, &str); 8] = [
    ("exec", INLINE),
    ("auth-provider", INLINE),
    ("tokenFile", INLINE),
    ("client-certificate", EXPORT),
    ("client-key", EXPORT),
    ("certificate-authority", EXPORT),
    ("proxy-url", "Give one that reaches the guest directly"),
    (
        "insecure-skip-tls-verify",
        "Put the API server's CA in certificate-authority-data instead",
    ),
];

/// Why a kubeconfig is not used.
#[derive(Debug)]
pub struct Refusal {
    pub reason: Input,
    /// The cause, then the fix. It quotes nothing of the file.
    pub message: String,
}

type Fields = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Option<String>,
    #[serde(rename = "context", alias = "cluster", alias = "user")]
    fields: Option<Fields>,
}

pub fn parse(input: &[u8]) -> Result<Access, Refusal> {
    let file = read(input)?;
    let contexts = file.contexts.unwrap_or_default();
    let clusters = file.clusters.unwrap_or_default();
    let users = file.users.unwrap_or_default();

    let context = chosen(&contexts, file.current_context.as_deref());
    let cluster = context.and_then(|context| chosen(&clusters, field(context, "cluster")));
    let user = context.and_then(|context| chosen(&users, field(context, "user")));
    if let Some((name, fix)) = cluster.into_iter().chain(user).find_map(unsafe_field) {
        return Err(forbidden(&format!("it has {name}"), fix));
    }
    let mut others = clusters
        .iter()
        .chain(&users)
        .filter_map(|entry| entry.fields.as_ref());
    if let Some((name, _)) = others.find_map(unsafe_field) {
        return Err(forbidden(
            &format!("it has {name}, outside its current context"),
            EXPORT,
        ));
    }
    context.ok_or_else(|| {
        invalid(
            "current-context names none of its contexts",
            "Set it to the guest's",
        )
    })?;
    let cluster = cluster.ok_or_else(|| {
        invalid(
            "its context names none of its clusters",
            "Correct the context",
        )
    })?;
    let server = server(cluster)?;
    let user =
        user.ok_or_else(|| invalid("its context names none of its users", "Correct the context"))?;

    let access = Access {
        server,
        server_name: server_name(cluster)?,
        trust: trust(cluster)?,
        pair: pair(user)?,
        token: token(user)?,
        headers: impersonation(user)?,
    };
    if access.pair.is_none() && access.token.is_none() {
        return Err(invalid(
            "its user has no inline certificate or token",
            INLINE,
        ));
    }
    Ok(access)
}

/// As kubectl does, this takes the first document, and the last value of a key that is there twice.
fn read(input: &[u8]) -> Result<File, Refusal> {
    if input.len() > MAX_BYTES {
        return Err(invalid("it is larger than 256 KiB", EXPORT));
    }
    let Ok(text) = str::from_utf8(input) else {
        return Err(invalid(
            "it is not UTF-8 text",
            "Save it as UTF-8: Windows PowerShell's > writes UTF-16",
        ));
    };
    let options = serde_saphyr::options! {
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 10_000 },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
    };
    let documents: Vec<File> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            let place = error
                .location()
                .map(|location| format!(", at line {}", location.line()))
                .unwrap_or_default();
            invalid(
                &format!("it is not a kubeconfig in YAML or JSON{place}"),
                EXPORT,
            )
        })?;
    documents
        .into_iter()
        .next()
        .ok_or_else(|| invalid("it is empty", EXPORT))
}

fn unsafe_field(fields: &Fields) -> Option<(&'static str, &'static str)> {
    let is_set = |value: &Value| !(value.is_null() || *value == false || *value == "");
    UNSAFE
        .into_iter()
        .find(|(name, _)| fields.get(*name).is_some_and(is_set))
}

fn server(cluster: &Fields) -> Result<Uri, Refusal> {
    const FIX: &str = "Write it as https://host:port";
    let text = field(cluster, "server").ok_or_else(|| invalid("its cluster has no server", FIX))?;
    // kubectl takes a bare host and port for https, given a CA.
    let url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("https://{text}")
    };
    let server: Uri = url
        .parse()
        .map_err(|_| invalid("its server is not a URL", FIX))?;
    let has_password = server
        .authority()
        .is_none_or(|authority| authority.as_str().contains('@'));
    if server.scheme_str() != Some("https") || has_password {
        return Err(forbidden("its server is not a plain https URL", FIX));
    }
    Ok(server)
}

fn server_name(cluster: &Fields) -> Result<Option<ServerName<'static>>, Refusal> {
    let name = field(cluster, "tls-server-name").map(|name| ServerName::try_from(name.to_owned()));
    name.transpose().map_err(|_| {
        invalid(
            "its tls-server-name is not a DNS name or an IP address",
            "Correct it",
        )
    })
}

fn trust(cluster: &Fields) -> Result<Bundle, Refusal> {
    const FIX: &str = "Put the API server's CA there, also if it is a public one";
    let pem = decoded(cluster, "certificate-authority-data")?;
    let pem = pem.ok_or_else(|| invalid("it has no certificate-authority-data", FIX))?;
    Bundle::from_pem(pem).map_err(|error| {
        invalid(
            &format!("its certificate-authority-data can't be used: {error}"),
            FIX,
        )
    })
}

fn pair(user: &Fields) -> Result<Option<KeyPair>, Refusal> {
    let Some(chain) = decoded(user, "client-certificate-data")? else {
        return Ok(None);
    };
    let key = decoded(user, "client-key-data")?
        .ok_or_else(|| invalid("it has no client-key-data", INLINE))?;
    match KeyPair::from_pem(chain, key) {
        Ok(pair) => Ok(Some(pair)),
        Err(error) => Err(invalid(
            &format!("its client certificate and key can't be used: {error}"),
            "Replace them",
        )),
    }
}

fn token(user: &Fields) -> Result<Option<String>, Refusal> {
    let Some(token) = field(user, "token").map(str::trim) else {
        return Ok(None);
    };
    match HeaderValue::from_str(token) {
        Ok(_) => Ok(Some(token.into())),
        Err(_) => Err(invalid(
            "its token has a line break or a control character",
            "Put it on one line",
        )),
    }
}

fn impersonation(user: &Fields) -> Result<Vec<(HeaderName, HeaderValue)>, Refusal> {
    if user
        .get("as-user-extra")
        .and_then(Value::as_object)
        .is_some_and(|extra| !extra.is_empty())
    {
        return Err(invalid(
            "it has as-user-extra, which is not supported",
            "Remove it",
        ));
    }
    let mut wanted = Vec::new();
    wanted.extend(field(user, "as").map(|name| ("impersonate-user", name)));
    wanted.extend(field(user, "as-uid").map(|uid| ("impersonate-uid", uid)));
    let groups = user
        .get("as-groups")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    wanted.extend(
        groups
            .filter_map(Value::as_str)
            .map(|group| ("impersonate-group", group)),
    );

    let mut headers = Vec::new();
    for (name, value) in wanted {
        let value = HeaderValue::from_str(value).map_err(|_| {
            invalid(
                "a name that it impersonates has a control character",
                "Correct it",
            )
        })?;
        headers.push((HeaderName::from_static(name), value));
    }
    Ok(headers)
}

/// The entry of that name, or with no name given the only one.
fn chosen<'a>(entries: &'a [Entry], name: Option<&str>) -> Option<&'a Fields> {
    let name = name.unwrap_or_default();
    match entries {
        [only] if name.is_empty() => only.fields.as_ref(),
        _ => entries
            .iter()
            .find(|entry| entry.name.as_deref().unwrap_or_default() == name)?
            .fields
            .as_ref(),
    }
}

fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a str> {
    fields.get(name)?.as_str().filter(|text| !text.is_empty())
}

fn decoded(fields: &Fields, name: &str) -> Result<Option<Vec<u8>>, Refusal> {
    let bytes =
        field(fields, name).map(|text| STANDARD.decode(text.replace(char::is_whitespace, "")));
    bytes.transpose().map_err(|_| {
        invalid(
            &format!("its {name} is not base64"),
            "Encode the whole PEM file",
        )
    })
}

fn invalid(cause: &str, fix: &str) -> Refusal {
    Refusal {
        reason: Input::KubeconfigInvalid,
        message: format!("{cause}. {fix}."),
    }
}

fn forbidden(cause: &str, fix: &str) -> Refusal {
    Refusal {
        reason: Input::KubeconfigUnsafe,
        ..invalid(cause, fix)
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use pki::{Ca, KeyAlgorithm};

    use super::*;

    fn ca() -> Ca {
        Ca::generate(
            "test",
            KeyAlgorithm::P256,
            SignedDuration::from_hours(1),
            Timestamp::now(),
        )
        .unwrap()
    }

    fn kubeconfig() -> String {
        let ca = STANDARD.encode(ca().certificate().to_pem());
        format!(
            "current-context: c\ncontexts:\n- name: c\n  context: {{cluster: k, user: u}}\n\
             clusters:\n- name: k\n  cluster:\n    server: https://guest:6443\n    certificate-authority-data: {ca}\n\
             users:\n- name: u\n  user:\n    token: secret\n"
        )
    }

    #[test]
    fn what_kubectl_reads_is_read() {
        let plain = kubeconfig();
        let json = serde_json::to_string_pretty(&serde_saphyr::from_str::<Value>(&plain).unwrap())
            .unwrap();
        let cases = [
            (
                "a byte order mark and CRLF",
                format!("\u{feff}{}", plain.replace('\n', "\r\n")),
            ),
            ("JSON with tabs", json.replace("  ", "\t")),
            (
                "a second document",
                format!("---\n{plain}---\nkind: Config\n"),
            ),
            (
                "a key twice",
                format!(
                    "current-context: old\n{}",
                    plain.replace("    token", "    token: old\n    token")
                ),
            ),
            ("no scheme", plain.replace("https://", "")),
            ("an entry with no name", format!("{plain}- user: {{}}\n")),
        ];
        let expected = parse(plain.as_bytes()).unwrap();
        for (what, text) in cases {
            assert!(parse(text.as_bytes()).expect(what) == expected, "{what}");
        }
    }

    #[test]
    fn a_refusal_names_the_true_cause_and_quotes_nothing() {
        let plain = kubeconfig();
        let user = |fields: &str| plain.replace("token: secret", fields).into_bytes();
        let certificate = format!(
            "client-certificate-data: {}",
            STANDARD.encode(ca().certificate().to_pem())
        );
        let other_key = STANDARD.encode(ca().key().to_pem());
        let cases = [
            (
                "Save it as UTF-8",
                format!("\u{feff}{plain}")
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect(),
            ),
            (
                "larger than 256 KiB",
                format!("{plain}#{}", "x".repeat(MAX_BYTES)).into_bytes(),
            ),
            ("at line 1", b"secret".to_vec()),
            (
                "exec, outside its current context",
                format!("{plain}- name: cloud\n  user: {{exec: {{}}}}\n").into(),
            ),
            (
                "its token has a line break",
                user(r#"token: "secret\nsecret""#),
            ),
            (
                "tls-server-name is not",
                plain
                    .replace("    server", "    tls-server-name: a secret\n    server")
                    .into(),
            ),
            (
                "certificate-authority-data is not base64",
                plain.replace("-data: ", "-data: secret-").into(),
            ),
            ("no client-key-data", user(&certificate)),
            (
                "the private key is not the one",
                user(&format!("{certificate}\n    client-key-data: {other_key}")),
            ),
        ];
        for (cause, input) in cases {
            let message = parse(&input).err().expect(cause).message;
            assert!(
                message.contains(cause) && !message.contains("secret"),
                "{cause}: {message}"
            );
        }
    }
}
