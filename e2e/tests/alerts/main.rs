//! The charts' alert rules fire when they should, and each has its entry in the runbook.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::fs;
use std::io::Write;
use std::process::Command;

use e2e::process::output;
use e2e::tools::{found, tool};
use e2e::{Object, Result, Value, json, root};

#[test]
fn the_rules_fire_and_are_in_the_runbook() -> Result<()> {
    let (folder, runbook) = (
        tempfile::tempdir()?,
        fs::read_to_string(root().join("docs/operations.md"))?,
    );
    for (chart, values) in [
        ("gridtls", "alerts.enabled=true"),
        ("gridtls-signer", "alerts.enabled=true,url=https://hub"),
    ] {
        let rendered = output(
            Command::new(tool("helm")?)
                .args(["template", "--namespace=4711", "--set", values])
                .arg(root().join("charts").join(chart)),
        )?;
        let documents = rendered
            .split("\n---\n")
            .filter(|document| document.contains("kind: PrometheusRule"));
        let rules = Object(serde_saphyr::from_str::<Value>(
            &documents.collect::<String>(),
        )?);
        for rule in rules.items("/spec/groups/0/rules") {
            let name = rule.text("/alert");
            assert!(
                runbook.contains(&format!("### {name}\n"))
                    && rule
                        .text("/annotations/runbook")
                        .ends_with(&name.to_lowercase()),
                "{name}"
            );
        }
        fs::write(
            folder.path().join(format!("{chart}.yaml")),
            rules["spec"].to_string(),
        )?;
    }
    let dashboard = Object(
        fs::read_to_string(root().join("charts/gridtls/monitoring/dashboard.json"))?.parse()?,
    );
    let queries: Vec<_> = dashboard
        .items("/panels")
        .iter()
        .flat_map(|panel| panel.items("/targets"))
        .collect();
    for query in &queries {
        let mut metrics = query
            .text("/expr")
            .split(|c: char| !c.is_alphabetic() && c != '_')
            .filter(|word| word.starts_with("grid"));
        assert!(
            metrics.all(
                |metric| runbook.contains(&format!("`{}`", metric.trim_end_matches("_bucket")))
            ),
            "{}",
            query["expr"]
        );
    }

    let Some(promtool) = found("promtool") else {
        return Ok(writeln!(
            std::io::stderr(),
            "SKIPPED `promtool test rules`: promtool is not on PATH"
        )?);
    };
    let rules: Vec<_> = queries
        .iter()
        .map(|query| json!({"record": "panel", "expr": query["expr"]}))
        .collect();
    fs::write(
        folder.path().join("panels.yaml"),
        json!({"groups": [{"name": "panels", "rules": rules}]}).to_string(),
    )?;
    output(
        Command::new(&promtool)
            .args(["check", "rules", "panels.yaml"])
            .current_dir(&folder),
    )?;
    fs::write(folder.path().join("cases.yaml"), include_str!("cases.yaml"))?;
    output(
        Command::new(promtool)
            .args(["test", "rules", "cases.yaml"])
            .current_dir(&folder),
    )
    .map(drop)
}
