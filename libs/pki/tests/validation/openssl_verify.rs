//! Our result on chains with the extensions and shapes that companies use, beside that of `openssl verify`.

use pki::Usages;

use crate::Outcome;
use crate::company::{Company, Folder, validate};

type Change = fn(&mut Company);

const ACCEPTED: &[(&str, Change)] = &[
    ("a CA as the leaf", |c| {
        c.leaf.set("basicConstraints=critical,CA:TRUE")
    }),
    ("a v1 root", |c| c.root.extensions.clear()),
    ("a root that signed itself with SHA-1", |c| {
        c.root.options = "-sha1"
    }),
    ("RSA-PSS", |c| {
        c.issuing.key = "rsa";
        c.leaf.options = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
    }),
    ("P-384 with SHA-512", |c| {
        c.policy.key = "p384";
        c.issuing.options = "-sha512";
    }),
    ("Ed25519", |c| c.leaf.key = "ed25519"),
    ("a wildcard", |c| {
        c.leaf.set("subjectAltName=DNS:*.corp.example")
    }),
    ("a directoryName constraint", |c| {
        c.issuing
            .set("nameConstraints=critical,permitted;dirName:acme")
    }),
    ("a directoryName constraint in capitals", |c| {
        c.root
            .set("nameConstraints=critical,permitted;dirName:shouted")
    }),
    ("another directoryName excluded", |c| {
        c.policy
            .set("nameConstraints=critical,excluded;dirName:other")
    }),
    ("a DNS constraint", |c| {
        c.policy
            .set("nameConstraints=critical,permitted;DNS:corp.example")
    }),
    ("a DNS constraint with a dot", |c| {
        c.root
            .set("nameConstraints=critical,permitted;DNS:.example")
    }),
    ("an IP constraint", |c| {
        c.issuing
            .set("nameConstraints=critical,permitted;IP:10.0.0.0/255.0.0.0");
        c.leaf
            .set("subjectAltName=DNS:api.corp.example,IP:10.1.2.3");
    }),
    ("a URI constraint", |c| {
        c.issuing
            .set("nameConstraints=critical,permitted;URI:.example");
        c.leaf
            .set("subjectAltName=DNS:api.corp.example,URI:spiffe://corp.example/api");
    }),
    ("a mail constraint", |c| {
        c.policy
            .set("nameConstraints=critical,permitted;email:corp.example");
        c.leaf
            .set("subjectAltName=DNS:api.corp.example,email:pki@corp.example");
    }),
    ("a Windows principal name", |c| {
        c.leaf.set("subjectAltName=DNS:api.corp.example,otherName:1.3.6.1.4.1.311.20.2.3;UTF8:api@corp.example")
    }),
    ("an extended key usage on a CA", |c| {
        c.issuing.set("extendedKeyUsage=serverAuth,clientAuth")
    }),
    ("a path length", |c| {
        c.policy.set("basicConstraints=critical,CA:TRUE,pathlen:1")
    }),
    ("critical policies", |c| {
        c.issuing.set("certificatePolicies=critical,1.2.3.4")
    }),
    ("a policy constraint", |c| {
        c.policy
            .set("policyConstraints=critical,inhibitPolicyMapping:0")
    }),
    ("an unknown extension", |c| c.leaf.set("1.2.3.4=ASN1:NULL")),
    ("a CA with no key usage", |c| c.issuing.unset("keyUsage")),
    ("a chain in the wrong order", |c| c.presented.reverse()),
    ("the root in the chain", |c| c.presented.push("root")),
    ("a certificate twice", |c| c.presented.push("issuing")),
    ("an expired cross-certificate", |c| {
        c.presented.push("cross");
        c.trusted.push("old");
    }),
    ("an expired copy of the issuer", |c| {
        c.presented.insert(0, "lapsed")
    }),
    ("a cross-signed root", |c| {
        c.presented.push("bridge");
        c.trusted = vec!["partner"];
    }),
    ("another root of the same name", |c| {
        c.trusted.insert(0, "twin")
    }),
    ("intermediates in the bundle", |c| {
        c.presented = vec![];
        c.trusted = vec!["issuing", "policy", "root"];
    }),
];

/// Each with what our message must say.
const REFUSED: &[(&str, &str, Change)] = &[
    ("an expired leaf", "the certificate expired", |c| {
        c.leaf.days = 1
    }),
    (
        "an expired intermediate",
        "CN=policy,O=Acme\" expired",
        |c| c.policy.days = 1,
    ),
    ("an expired root", "CN=root,O=Acme\" expired", |c| {
        c.root.days = 1
    }),
    ("a missing intermediate", "does not chain", |c| {
        c.presented.retain(|name| *name != "policy")
    }),
    ("only an intermediate trusted", "is an intermediate", |c| {
        c.trusted = vec!["issuing"]
    }),
    (
        "only a root of the same name trusted",
        "did not sign",
        |c| c.trusted = vec!["twin"],
    ),
    ("a leaf with its issuer's subject", "same subject", |c| {
        c.leaf.subject = c.issuing.subject;
        c.leaf.set("authorityKeyIdentifier=none");
    }),
    ("another host", "does not cover", |c| {
        c.leaf.set("subjectAltName=DNS:*.api.corp.example")
    }),
    ("a wildcard too high", "does not cover", |c| {
        c.leaf.set("subjectAltName=DNS:*.example")
    }),
    ("an issuer that is no CA", "is not a CA", |c| {
        c.issuing.set("basicConstraints=CA:FALSE")
    }),
    ("a v1 intermediate", "is not a CA", |c| {
        c.policy.extensions.clear()
    }),
    ("a CA that may not sign", "lacks keyCertSign", |c| {
        c.policy.set("keyUsage=digitalSignature")
    }),
    ("a root's path length exceeded", "path length", |c| {
        c.root.set("basicConstraints=critical,CA:TRUE,pathlen:1")
    }),
    ("a path length exceeded", "path length", |c| {
        c.policy.set("basicConstraints=critical,CA:TRUE,pathlen:0")
    }),
    ("another directoryName", "do not permit the subject", |c| {
        c.issuing
            .set("nameConstraints=critical,permitted;dirName:other")
    }),
    (
        "an intermediate's name excluded",
        "exclude the subject CN=policy",
        |c| {
            c.root
                .set("nameConstraints=critical,excluded;dirName:policy")
        },
    ),
    ("another domain", "do not permit the DNS name", |c| {
        c.root
            .set("nameConstraints=critical,permitted;DNS:orp.example")
    }),
    ("an excluded domain", "exclude the DNS name", |c| {
        c.issuing
            .set("nameConstraints=critical,excluded;DNS:CORP.example")
    }),
    ("another network", "do not permit the IP address", |c| {
        c.policy
            .set("nameConstraints=critical,permitted;IP:10.0.0.0/255.0.0.0");
        c.leaf.set("subjectAltName=DNS:api.corp.example,IP:::1");
    }),
    (
        "a URI below the permitted host",
        "do not permit the URI",
        |c| {
            c.policy
                .set("nameConstraints=critical,permitted;URI:example");
            c.leaf
                .set("subjectAltName=DNS:api.corp.example,URI:spiffe://corp.example/api");
        },
    ),
    ("a URI with no host", "can't be applied", |c| {
        c.policy
            .set("nameConstraints=critical,permitted;URI:.example");
        c.leaf
            .set("subjectAltName=DNS:api.corp.example,URI:urn:api");
    }),
    (
        "another mail domain",
        "do not permit the mail address",
        |c| {
            c.root
                .set("nameConstraints=critical,permitted;email:.corp.example");
            c.leaf.subject = "/O=Acme/emailAddress=pki@corp.example";
        },
    ),
    ("a CA for mail", "extended key usage of CA", |c| {
        c.policy.set("extendedKeyUsage=emailProtection")
    }),
    ("a root for clients", "extended key usage of CA", |c| {
        c.root.set("extendedKeyUsage=clientAuth")
    }),
    (
        "a CA with only anyExtendedKeyUsage",
        "extended key usage of CA",
        |c| c.issuing.set("extendedKeyUsage=anyExtendedKeyUsage"),
    ),
    ("a leaf for servers", "does not allow client use", |c| {
        c.leaf.set("extendedKeyUsage=serverAuth")
    }),
    (
        "a leaf that only enciphers",
        "lacks digitalSignature",
        |c| c.leaf.set("keyUsage=keyEncipherment"),
    ),
    ("a Netscape client", "nsCertType", |c| {
        c.leaf.set("nsCertType=client")
    }),
    (
        "an unknown critical extension",
        "critical extension 1.2.3.4",
        |c| c.leaf.set("1.2.3.4=critical,ASN1:NULL"),
    ),
    ("one on the root", "critical extension 1.2.3.4", |c| {
        c.root.set("1.2.3.4=critical,ASN1:NULL")
    }),
    (
        "a leaf tied to its issuer's old serial number",
        "authority key identifier",
        |c| {
            c.leaf.set("authorityKeyIdentifier=keyid,issuer:always");
            c.presented = vec!["renewed", "policy"];
        },
    ),
];

/// What `openssl verify` accepts, and we refuse on purpose. docs/validation.md says why.
const STRICTER: &[(&str, &str, Change)] = &[
    ("SHA-1", "weak or unsupported", |c| c.leaf.options = "-sha1"),
    ("RSA of 1024 bits", "weak or unsupported", |c| {
        c.issuing.key = "rsa1024"
    }),
    (
        "RSA-PSS with the longest salt",
        "weak or unsupported",
        |c| {
            c.issuing.key = "rsa";
            c.leaf.options = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:max";
        },
    ),
    ("a v3 root without basicConstraints", "is not a CA", |c| {
        c.root.unset("basicConstraints")
    }),
    ("a host only in the common name", "does not cover", |c| {
        c.leaf.extensions.clear();
        c.leaf.subject = "/CN=api.corp.example";
    }),
    ("a wildcard within a label", "does not cover", |c| {
        c.leaf.set("subjectAltName=DNS:a*.corp.example")
    }),
];

/// For server use and for client use: our message, and that of `openssl`. An empty one accepts the chain.
fn results(folder: &Folder, changes: &[Change]) -> Outcome<Vec<(String, String)>> {
    let mut company = Company::default();
    for change in changes {
        change(&mut company);
    }
    let (chain, trust) = folder.make(&company)?;
    let both = |usages| {
        let ours = validate(&chain, &trust, usages)
            .err()
            .map(|error| error.message);
        (
            ours.unwrap_or_default(),
            folder.verify(usages).err().unwrap_or_default(),
        )
    };
    Ok(vec![both(Usages::SERVER), both(Usages::CLIENT)])
}

#[test]
fn what_openssl_accepts_is_valid() -> Outcome {
    let folder = Folder::new()?;
    let mut wrong = Vec::new();
    for (name, change) in ACCEPTED {
        let results = results(&folder, &[*change])?;
        if results
            .iter()
            .any(|(ours, theirs)| !ours.is_empty() || !theirs.is_empty())
        {
            wrong.push((name, results));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[test]
fn what_openssl_refuses_is_refused_with_its_cause() -> Outcome {
    let folder = Folder::new()?;
    let mut wrong = Vec::new();
    for (name, cause, change) in REFUSED {
        let results = results(&folder, &[*change])?;
        let agree = results
            .iter()
            .all(|(ours, theirs)| ours.is_empty() == theirs.is_empty());
        if !agree || !results.iter().any(|(ours, _)| ours.contains(cause)) {
            wrong.push((name, results));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[test]
fn seeded_combinations_get_the_result_of_openssl() -> Outcome {
    let folder = Folder::new()?;
    let number =
        |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let mut random = fastrand::Rng::with_seed(number("GRIDTLS_SEED", 1)?);
    let mut valid = 0;
    for _ in 0..number("GRIDTLS_CHAINS", 60)? {
        let mut chosen: Vec<_> = (0..4)
            .filter_map(|_| random.choice(ACCEPTED).copied())
            .collect();
        if random.bool() {
            chosen.extend(
                random
                    .choice(REFUSED)
                    .map(|(name, _, change)| (*name, *change)),
            );
        }
        random.shuffle(&mut chosen);
        let (names, changes): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
        // Together these can be the dead end at which only OpenSSL stops.
        if names.contains(&"the root in the chain") && names.contains(&"a cross-signed root") {
            continue;
        }
        for (ours, theirs) in results(&folder, &changes)? {
            assert_eq!(
                ours.is_empty(),
                theirs.is_empty(),
                "{names:?}\nours: {ours}\n{theirs}"
            );
            valid += usize::from(ours.is_empty());
        }
    }
    assert!(valid > 20, "only {valid} results were of valid chains");
    Ok(())
}

#[test]
fn the_differences_from_openssl_are_those_in_the_docs() -> Outcome {
    let folder = Folder::new()?;
    for (name, cause, change) in STRICTER {
        for (ours, theirs) in results(&folder, &[*change])? {
            assert!(
                ours.contains(cause) && theirs.is_empty(),
                "{name}\nours: {ours}\n{theirs}"
            );
        }
    }
    // OpenSSL stops at the first issuer that fits. Go tries every path, as we do.
    let dead_end: Change = |c| {
        c.presented.extend(["root", "bridge"]);
        c.trusted = vec!["partner"];
    };
    for (ours, theirs) in results(&folder, &[dead_end])? {
        assert!(
            ours.is_empty() && !theirs.is_empty(),
            "ours: {ours}\n{theirs}"
        );
    }
    Ok(())
}
