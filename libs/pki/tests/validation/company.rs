//! A company's chain of four certificates, made and verified by `openssl`.

use std::path::Path;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Certificate, Chain, Expected, Usages, ValidationError};

use crate::Outcome;

pub const HOST: &str = "api.corp.example";

const SECTIONS: &str =
    "[acme]\nO=Acme\n[shouted]\nO=ACME\n[other]\nO=Other\n[policy]\nO=Acme\nCN=policy\n";

/// What `openssl` makes one certificate from.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub subject: &'static str,
    /// The name of a file of [`Folder::new`].
    pub key: &'static str,
    pub days: u32,
    pub extensions: Vec<&'static str>,
    pub options: &'static str,
}

impl Recipe {
    fn ca(subject: &'static str, key: &'static str) -> Self {
        let extensions = vec![
            "basicConstraints=critical,CA:TRUE",
            "keyUsage=critical,keyCertSign,cRLSign",
        ];
        Self {
            subject,
            key,
            days: 900,
            extensions,
            options: "",
        }
    }

    /// Adds an extension, in place of any of that name.
    pub fn set(&mut self, extension: &'static str) {
        self.unset(extension.split('=').next().unwrap_or_default());
        self.extensions.push(extension);
    }

    pub fn unset(&mut self, name: &str) {
        self.extensions
            .retain(|extension| extension.split('=').next() != Some(name));
    }
}

/// `root` signs `policy`, which signs `issuing`, which signs `leaf`. `presented` and `trusted` may also name:
///
/// - `old`, an expired root, and `cross`, its expired certificate for the key of `root`
/// - `partner`, another root, and `bridge`, its certificate for the key of `root`
/// - `lapsed`, an expired certificate for the key of `issuing`, and `renewed`, a later one
/// - `twin`, a root with the name of `root` and another key
#[derive(Clone, Debug)]
pub struct Company {
    pub root: Recipe,
    pub policy: Recipe,
    pub issuing: Recipe,
    pub leaf: Recipe,
    /// What follows the leaf in `tls.crt`.
    pub presented: Vec<&'static str>,
    pub trusted: Vec<&'static str>,
}

impl Default for Company {
    fn default() -> Self {
        let extensions = vec!["subjectAltName=DNS:api.corp.example"];
        Self {
            root: Recipe::ca("/O=Acme/CN=root", "ec1"),
            policy: Recipe::ca("/O=Acme/CN=policy", "ec2"),
            issuing: Recipe::ca("/O=Acme/CN=issuing", "ec3"),
            leaf: Recipe {
                subject: "/O=Acme/CN=api",
                key: "ec4",
                days: 90,
                extensions,
                options: "",
            },
            presented: vec!["issuing", "policy"],
            trusted: vec!["root"],
        }
    }
}

/// Chains are validated two days from now, so a certificate of one day has expired.
pub fn now() -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(48)
}

/// Keys, and the certificates of the company that was made last.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Outcome<Self> {
        let folder = Self(tempfile::tempdir()?);
        for name in ["ec1", "ec2", "ec3", "ec4", "ec5", "ec6"] {
            folder.openssl(&format!(
                "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out {name}"
            ))?;
        }
        folder.openssl("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out p384")?;
        folder.openssl("genpkey -algorithm ED25519 -out ed25519")?;
        folder.openssl("genrsa -out rsa 2048")?;
        folder.openssl("genrsa -out rsa1024 1024")?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn openssl(&self, arguments: &str) -> Outcome<String> {
        let ended = Command::new("openssl")
            .args(arguments.split_whitespace())
            .current_dir(self.path())
            .output()?;
        if !ended.status.success() {
            return Err(format!(
                "openssl {arguments}: {}",
                String::from_utf8_lossy(&ended.stderr)
            )
            .into());
        }
        Ok(String::from_utf8(ended.stdout)?)
    }

    pub fn read(&self, name: &str) -> Outcome<String> {
        Ok(std::fs::read_to_string(self.path().join(name))?)
    }

    pub fn certificate(&self, name: &str) -> Outcome<Certificate> {
        Ok(Certificate::from_pem(self.read(name)?)?)
    }

    pub fn make(&self, company: &Company) -> Outcome<(Chain, Bundle)> {
        let Company {
            root,
            policy,
            issuing,
            leaf,
            ..
        } = company;
        self.sign("root", root, None)?;
        self.sign("policy", policy, Some(("root", root.key)))?;
        self.sign("issuing", issuing, Some(("policy", policy.key)))?;
        self.sign("leaf", leaf, Some(("issuing", issuing.key)))?;
        let is_used = |name| company.presented.contains(&name) || company.trusted.contains(&name);
        if is_used("old") || is_used("cross") {
            self.sign(
                "old",
                &Recipe {
                    days: 1,
                    ..Recipe::ca("/CN=old", "ec5")
                },
                None,
            )?;
            self.sign(
                "cross",
                &Recipe {
                    days: 1,
                    options: "",
                    ..root.clone()
                },
                Some(("old", "ec5")),
            )?;
        }
        if is_used("partner") || is_used("bridge") {
            self.sign("partner", &Recipe::ca("/CN=partner", "ec6"), None)?;
            self.sign(
                "bridge",
                &Recipe {
                    options: "",
                    ..root.clone()
                },
                Some(("partner", "ec6")),
            )?;
        }
        for (name, days) in [("lapsed", 1), ("renewed", 901)] {
            if is_used(name) {
                self.sign(
                    name,
                    &Recipe {
                        days,
                        ..issuing.clone()
                    },
                    Some(("policy", policy.key)),
                )?;
            }
        }
        if is_used("twin") {
            self.sign("twin", &Recipe::ca(root.subject, "ec5"), None)?;
        }
        let join = |names: &[&str]| {
            names
                .iter()
                .map(|name| self.read(name))
                .collect::<Outcome<String>>()
        };
        let chain = self.read("leaf")? + &join(&company.presented)?;
        let trust = join(&company.trusted)?;
        std::fs::write(self.path().join("tls.crt"), &chain)?;
        std::fs::write(self.path().join("ca.crt"), &trust)?;
        Ok((Chain::from_pem(chain)?, Bundle::from_pem(trust)?))
    }

    /// What `openssl verify` says of the company that was made last.
    pub fn verify(&self, usages: Usages) -> Result<(), String> {
        let purpose = if usages.server {
            "sslserver"
        } else {
            "sslclient"
        };
        let time = now().as_second();
        let files = "-trusted ca.crt -untrusted tls.crt leaf";
        let outcome = self.openssl(&format!(
            "verify -attime {time} -purpose {purpose} -verify_hostname {HOST} {files}"
        ));
        outcome.map(drop).map_err(|error| error.to_string())
    }

    fn sign(&self, name: &str, recipe: &Recipe, issuer: Option<(&str, &str)>) -> Outcome {
        let Recipe {
            subject,
            key,
            days,
            extensions,
            options,
        } = recipe;
        let mut arguments = format!("x509 -new -subj {subject} -days {days} -out {name} {options}");
        arguments += &match issuer {
            Some((ca, ca_key)) => format!(
                " -force_pubkey {} -CA {ca} -CAkey {ca_key}",
                self.public(key)?
            ),
            None => format!(" -key {key}"),
        };
        // With no extensions, OpenSSL 3.0 makes an X.509 v1 certificate.
        if !extensions.is_empty() {
            std::fs::write(
                self.path().join("extensions"),
                format!("{}\n{SECTIONS}", extensions.join("\n")),
            )?;
            arguments += " -extfile extensions";
        }
        self.openssl(&arguments).map(drop)
    }

    fn public(&self, key: &str) -> Outcome<String> {
        let name = format!("{key}.pub");
        if !self.path().join(&name).exists() {
            self.openssl(&format!("pkey -in {key} -pubout -out {name}"))?;
        }
        Ok(name)
    }
}

/// Our result, as the controllers reach it.
pub fn validate(chain: &Chain, trust: &Bundle, usages: Usages) -> Result<(), ValidationError> {
    let expected = Expected {
        trust: Some(trust),
        dns_names: &[HOST.into()],
        ip_addresses: &[],
        usages,
    };
    pki::check_leaf(chain, &expected, now())?;
    pki::check_root(chain, trust, now())
}
