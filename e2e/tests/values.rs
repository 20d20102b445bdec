//! The charts' values as people write them, and the charts as subcharts.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::process::output;
use e2e::tools::tool;
use e2e::{Result, Value, json, root};

const URL: &str = "https://hub.example.com";

fn chart(name: &str) -> PathBuf {
    root().join("charts").join(name)
}

fn render(chart: &Path, values: &Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, values.to_string())?;
    output(
        Command::new(tool("helm")?)
            .args(["template", "--values"])
            .arg(file.path())
            .arg(chart),
    )
}

/// The values with each blank that is `depth` keys down, or has no keys below it.
fn blank(values: &Value, depth: usize) -> Value {
    let fields = values.as_object().filter(|it| depth > 0 && !it.is_empty());
    let blanked = fields.map(|it| {
        it.iter().map(|(key, value)| {
            (
                key.clone(),
                blank(value, if key == "resources" { 0 } else { depth - 1 }),
            )
        })
    });
    blanked.map_or(Value::Null, Value::from_iter)
}

#[test]
fn a_value_that_is_left_blank_has_its_default() -> Result<()> {
    for name in ["gridtls", "gridtls-signer"] {
        let defaults: Value =
            serde_saphyr::from_str(&fs::read_to_string(chart(name).join("values.yaml"))?)?;
        let mut rendered = Vec::new();
        for mut values in [json!({}), blank(&defaults, 1), blank(&defaults, 2)] {
            match name {
                "gridtls" => values["site"]["name"] = "east".into(),
                _ => values["url"] = URL.into(),
            }
            rendered.push(render(&chart(name), &values)?);
        }
        assert!(
            rendered[0].contains("localhost/gridtls/") && rendered[0].contains("--log-format=text")
        );
        assert!(rendered.iter().all(|it| *it == rendered[0]), "{name}");
    }
    let unlimited = render(
        &chart("gridtls-signer"),
        &json!({"url": URL, "resources": {"limits": null}}),
    )?;
    assert!(unlimited.contains("memory: 32Mi") && !unlimited.contains("256Mi"));
    Ok(())
}

#[test]
fn days_are_refused_with_a_sentence() {
    let window = json!({"cron": "0 2 * * *", "duration": "1d"});
    for (name, values) in [
        ("gridtls", json!({"certRotation": {"windows": [window]}})),
        (
            "gridtls-signer",
            json!({"url": URL, "identityValidity": "90d"}),
        ),
    ] {
        let outcome = format!("{:?}", render(&chart(name), &values).map(drop));
        assert!(
            outcome.contains("For days write hours") && !outcome.contains("[0-9]"),
            "{outcome}"
        );
    }
}

#[test]
fn both_work_as_subcharts_with_a_condition() -> Result<()> {
    let parent = tempfile::tempdir()?;
    let names = ["gridtls", "gridtls-signer"];
    let dependencies = names.map(|name| json!({"name": name, "version": env!("CARGO_PKG_VERSION"), "condition": format!("{name}.enabled")}));
    let metadata = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": dependencies});
    fs::write(parent.path().join("Chart.yaml"), metadata.to_string())?;
    output(
        Command::new(tool("helm")?)
            .arg("package")
            .args(names.map(chart))
            .arg("--destination")
            .arg(parent.path().join("charts")),
    )?;
    for (has_site, has_hub) in [(true, true), (true, false), (false, true)] {
        let values = json!({
            "global": {"team": "platform"},
            "gridtls": {"enabled": has_site, "logFormat": null, "shim": {"enabled": true}},
            "gridtls-signer": {"enabled": has_hub, "url": URL},
        });
        let yaml = render(parent.path(), &values)?;
        assert_eq!(
            (
                yaml.contains("/shim-controller:"),
                yaml.contains("/signer:")
            ),
            (has_site, has_hub)
        );
        assert!(!yaml.contains("--log-format=\n"));
    }
    Ok(())
}
