//! Nothing that was released is gone. Each test lists the same thing in the released commit and in the checkout.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use e2e::plugin::PLUGIN;
use e2e::process::output;
use e2e::release::{CONTROLLERS, INJECTOR, SIGNER};
use e2e::released::{self, Version};
use e2e::{Context, Object, Result, Value, ensure, root, tools};

const CHARTS: [&str; 2] = ["gridtls", "gridtls-signer"];

/// Sentences that are true of one version.
type Facts = BTreeSet<String>;

/// JSON schemas, by name.
type Schemas = BTreeMap<String, Value>;

fn checkout() -> Result<Version> {
    let binaries = tools::binary(SIGNER)?.parent().context("no folder")?.into();
    Ok(Version {
        source: root(),
        binaries,
    })
}

/// Fails if a fact of the release is no longer true. `known` is one of them, to show that the list was read.
fn check_kept(known: &str, list: impl Fn(&Version) -> Result<Facts>) -> Result<()> {
    let released = list(&released::version()?)?;
    ensure!(
        released.contains(known),
        "{known} is not among {released:#?}"
    );
    let current = list(&checkout()?)?;
    let gone: Vec<_> = released.difference(&current).collect();
    ensure!(
        gone.is_empty(),
        "these were released, and are gone: {gone:#?}"
    );
    Ok(())
}

/// The objects of that kind in both charts.
fn rendered(version: &Version, kind: &str) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for (chart, values) in CHARTS
        .into_iter()
        .zip(["alerts.enabled=true", "alerts.enabled=true,url=https://hub"])
    {
        let chart = version.source.join("charts").join(chart);
        let yaml = output(
            Command::new(tools::tool("helm")?)
                .args(["template", "--set", values])
                .arg(chart),
        )?;
        for document in yaml
            .split("\n---\n")
            .filter(|document| document.contains(&format!("\nkind: {kind}\n")))
        {
            objects.push(Object(serde_saphyr::from_str(document)?));
        }
    }
    Ok(objects)
}

/// Adds a schema and every schema within it, by path.
fn flatten(path: String, schema: &Value, root: &Value, all: &mut Schemas) {
    let mut schema = schema.clone();
    while let Some(target) = schema["$ref"]
        .as_str()
        .and_then(|to| root.pointer(to.trim_start_matches('#')))
    {
        let siblings = std::mem::replace(&mut schema, target.clone());
        for (key, value) in siblings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != "$ref")
        {
            schema[key] = value.clone();
        }
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        flatten(format!("{path}.{name}"), field, root, all);
    }
    for key in ["items", "additionalProperties"]
        .into_iter()
        .filter(|key| schema[key].is_object())
    {
        flatten(format!("{path}[]"), &schema[key], root, all);
    }
    all.insert(path, schema);
}

fn crd_schemas(version: &Version) -> Result<Schemas> {
    let mut all = Schemas::new();
    for crd in rendered(version, "CustomResourceDefinition")? {
        for served in crd
            .items("/spec/versions")
            .iter()
            .filter(|it| it["served"] == true)
        {
            let schema = &served["schema"]["openAPIV3Schema"];
            flatten(
                format!("{}/{}", crd.text("/spec/names/kind"), served.text("/name")),
                schema,
                schema,
                &mut all,
            );
        }
    }
    Ok(all)
}

fn value_schemas(version: &Version) -> Result<Schemas> {
    let mut all = Schemas::new();
    for chart in CHARTS {
        let file = version
            .source
            .join("charts")
            .join(chart)
            .join("values.schema.json");
        let schema = fs::read_to_string(file)?.parse()?;
        flatten(chart.into(), &schema, &schema, &mut all);
    }
    Ok(all)
}

/// A list's items, or the one value that stands for a list of one.
fn listed(value: &Value) -> Vec<&Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().collect(),
        one => vec![one],
    }
}

/// Adds each value within `value` that has no fields of its own.
fn add_defaults(path: &str, value: &Value, facts: &mut Facts) {
    match value.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(name, value)| add_defaults(&format!("{path}.{name}"), value, facts)),
        None => drop(facts.insert(format!("{path} defaults to {value}"))),
    }
}

/// Fails if a field has gone or changed, or if an object that was valid now lacks a required field.
fn check_schemas(known: &str, read: fn(&Version) -> Result<Schemas>) -> Result<()> {
    check_kept(known, |version| {
        let mut facts = Facts::new();
        for (path, schema) in read(version)? {
            let types = match schema["x-kubernetes-int-or-string"] == true {
                true => e2e::json!(["integer", "string"]),
                false => schema["type"].clone(),
            };
            facts.extend(
                listed(&types)
                    .iter()
                    .map(|type_| format!("{path} takes type {type_}")),
            );
            facts.extend(
                listed(&schema["enum"])
                    .iter()
                    .map(|value| format!("{path} takes {value}")),
            );
            if let Some(default) = schema.get("default") {
                facts.insert(format!("{path} has a default"));
                // A parent's default must not stand in for the field's own.
                add_defaults(&format!("({path})"), default, &mut facts);
            }
            facts.insert(path);
        }
        Ok(facts)
    })?;
    let current = read(&checkout()?)?;
    for (path, released) in read(&released::version()?)? {
        let schema = current.get(&path).context("a field is gone")?;
        for field in listed(&schema["required"]) {
            ensure!(
                listed(&released["required"]).contains(&field),
                "{path} now requires {field}"
            );
        }
        ensure!(
            schema["enum"].is_null() || !released["enum"].is_null(),
            "{path} now takes only some values"
        );
    }
    Ok(())
}

#[test]
fn every_crd_field_is_kept() -> Result<()> {
    check_schemas(
        r#"TelemetryTLS/v1alpha1.spec.rollout.policy takes "Reload""#,
        crd_schemas,
    )
}

#[test]
fn every_crd_keeps_its_names_and_columns() -> Result<()> {
    check_kept("gridsites.gridtls.dev has scope Cluster", |version| {
        let mut facts = Facts::new();
        for crd in rendered(version, "CustomResourceDefinition")? {
            let name = crd.name();
            facts.insert(format!("{name} has scope {}", crd.text("/spec/scope")));
            for (key, value) in crd["spec"]["names"].as_object().into_iter().flatten() {
                facts.extend(
                    listed(value)
                        .iter()
                        .map(|value| format!("{name} has {key} {value}")),
                );
            }
            let columns = crd.items("/spec/versions/0/additionalPrinterColumns");
            facts.extend(
                columns
                    .iter()
                    .map(|column| format!("{name} has column {}", column["name"])),
            );
        }
        Ok(facts)
    })
}

#[test]
fn every_chart_value_is_kept_with_its_default() -> Result<()> {
    check_schemas(
        r#"gridtls-signer.minOverlap takes type "string""#,
        value_schemas,
    )?;
    check_kept("gridtls.renewal.replicas defaults to 1", |version| {
        let mut facts = Facts::new();
        for chart in CHARTS {
            let values = fs::read_to_string(
                version
                    .source
                    .join("charts")
                    .join(chart)
                    .join("values.yaml"),
            )?;
            add_defaults(chart, &serde_saphyr::from_str(&values)?, &mut facts);
        }
        Ok(facts)
    })
}

/// The `--help` of each program and of each of the plugin's commands, by what is typed before it.
fn help_pages(version: &Version) -> Result<BTreeMap<String, String>> {
    let help = |binary: &str, command: Option<&str>| {
        let mut program = Command::new(version.binaries.join(binary));
        output(program.args(command).arg("--help").env_clear())
    };
    let mut pages = BTreeMap::new();
    for binary in CONTROLLERS.into_iter().chain([INJECTOR, SIGNER]) {
        pages.insert(binary.into(), help(binary, None)?);
    }
    let plugin = help(PLUGIN, None)?;
    let lines = plugin
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1);
    let commands = lines.map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        pages.insert(format!("{PLUGIN} {command}"), help(PLUGIN, Some(command))?);
    }
    ensure!(pages.contains_key("kubectl-gridtls rotate-ca"), "{plugin}");
    Ok(pages)
}

#[test]
fn every_flag_is_kept_with_its_default_and_its_variable() -> Result<()> {
    check_kept("signer --min-overlap default: 24h", |version| {
        let mut facts = Facts::new();
        for (binary, help) in help_pages(version)? {
            let mut flag = "";
            for line in help.lines().map(str::trim) {
                if line.starts_with('-') {
                    flag = line
                        .split(' ')
                        .find(|word| word.starts_with("--"))
                        .unwrap_or_default();
                    facts.insert(format!("{binary} {flag}"));
                }
                for note in line
                    .split(" [")
                    .skip(1)
                    .map(|note| note.trim_end_matches(']'))
                {
                    let (what, values) = note.split_once(": ").unwrap_or_default();
                    // A default with a space in it is a description.
                    if what == "default" && values.contains(' ') {
                        continue;
                    }
                    facts.extend(
                        values
                            .split(", ")
                            .map(|value| format!("{binary} {flag} {what}: {value}")),
                    );
                }
            }
        }
        Ok(facts)
    })
}

#[test]
fn every_route_of_the_signer_is_kept() -> Result<()> {
    check_kept("post /v1alpha1/certificates", |version| {
        let text = fs::read_to_string(version.source.join("docs/openapi.yaml"))?;
        let protocol: Value = serde_saphyr::from_str(&text)?;
        let mut facts = Facts::new();
        for (path, methods) in protocol["paths"].as_object().into_iter().flatten() {
            let methods = methods.as_object().into_iter().flatten();
            facts.extend(methods.map(|(method, _)| format!("{method} {path}")));
        }
        Ok(facts)
    })
}

/// Another test holds that this page is generated from the code.
#[test]
fn every_condition_and_reason_is_kept() -> Result<()> {
    check_kept("reason SecretForeign, use 3", |version| {
        let mut facts = Facts::new();
        let mut uses = BTreeMap::<String, usize>::new();
        for line in fs::read_to_string(version.source.join("docs/conditions.md"))?.lines() {
            let mut quoted = line.split('`').skip(1).step_by(2);
            if line.starts_with("## ") {
                facts.extend(quoted.map(|condition| format!("condition {condition}")));
            } else if let Some(reason) = quoted.next().filter(|_| line.starts_with("| `")) {
                // Several conditions may share a reason, and each must keep it.
                let count = uses.entry(reason.into()).or_default();
                *count += 1;
                facts.insert(format!("reason {reason}, use {count}"));
            }
        }
        Ok(facts)
    })
}

#[test]
fn every_alert_is_kept() -> Result<()> {
    check_kept(
        "gridtls-signer has GridtlsSiteSilent as a warning",
        |version| {
            let mut facts = Facts::new();
            for rules in rendered(version, "PrometheusRule")? {
                for rule in rules
                    .items("/spec/groups")
                    .iter()
                    .flat_map(|group| group.items("/rules"))
                {
                    facts.insert(format!(
                        "{} has {} as a {}",
                        rules.name(),
                        rule.text("/alert"),
                        rule.text("/labels/severity")
                    ));
                }
            }
            Ok(facts)
        },
    )
}

/// Adds the string literals with one of these prefixes, from the programs' code under `path`.
fn add_literals(path: &Path, prefixes: &[&str], facts: &mut Facts) -> Result<()> {
    let name = path
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    if name.starts_with('.') || ["target", "e2e", "tests", "tests.rs"].contains(&name) {
        return Ok(());
    }
    if path.is_dir() {
        return fs::read_dir(path)?
            .try_for_each(|entry| add_literals(&entry?.path(), prefixes, facts));
    }
    if !name.ends_with(".rs") {
        return Ok(());
    }
    let text = fs::read_to_string(path)?;
    let code = text
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap_or_default();
    for line in code
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
    {
        let names = line.split('"').filter(|text| !text.contains(' '));
        facts.extend(
            names
                .filter(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
                .map(String::from),
        );
    }
    Ok(())
}

fn check_literals(known: &str, prefixes: &[&str]) -> Result<()> {
    check_kept(known, |version| {
        let mut facts = Facts::new();
        for entry in fs::read_dir(&version.source)? {
            add_literals(&entry?.path(), prefixes, &mut facts)?;
        }
        Ok(facts)
    })
}

#[test]
fn every_label_and_annotation_is_kept() -> Result<()> {
    check_literals(
        "gridtls.dev/tls-parts",
        &[
            "gridtls.dev/",
            "trust.gridtls.dev/",
            "issuer.gridtls.dev/",
            "grid.praxis.fast/",
        ],
    )
}

/// The upgrade scenario compares the labels too, of the series that it sees.
#[test]
fn every_metric_is_kept() -> Result<()> {
    check_literals("grid_site_identity_rotations", &["gridtls_", "grid_"])
}
