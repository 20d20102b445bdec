//! The files that are generated from this crate are up to date. `make generate` rewrites them.

mod pages;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use shared_api::crds;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[test]
fn the_site_chart_has_our_crds() -> Outcome {
    chart_has("gridtls", crds::site())
}

#[test]
fn the_hub_chart_has_our_crds() -> Outcome {
    chart_has("gridtls-signer", crds::hub())
}

/// Each chart must work when it is copied alone, so they can't share a file.
#[test]
fn the_hub_chart_has_the_site_charts_workload_template() -> Outcome {
    let original = fs::read_to_string(root().join("charts/gridtls/templates/_workload.tpl"))?;
    let copy =
        format!("{{{{/* Generated from charts/gridtls by `make generate`. */}}}}\n{original}");
    file_holds(
        &root().join("charts/gridtls-signer/templates/_workload.tpl"),
        &copy,
    )
}

#[test]
fn each_chart_has_a_copy_of_its_values() -> Outcome {
    ["gridtls", "gridtls-signer"]
        .into_iter()
        .try_for_each(|chart| {
            let chart = root().join("charts").join(chart);
            let values = fs::read_to_string(chart.join("values.yaml"))?;
            let lines = values
                .lines()
                .filter(|it| !it.is_empty() && !it.trim_start().starts_with('#'));
            let copy = format!(
                "# Generated from values.yaml by `make generate`.\n{}\n",
                Vec::from_iter(lines).join("\n")
            );
            file_holds(&chart.join("defaults.yaml"), &copy)
        })
}

#[test]
fn the_docs_list_every_reason() -> Outcome {
    file_holds(&root().join("docs/conditions.md"), &pages::conditions())
}

#[test]
fn the_docs_list_every_field() -> Outcome {
    file_holds(
        &root().join("docs/reference.md"),
        &pages::reference(&[crds::site(), crds::hub()].concat()),
    )
}

fn chart_has(chart: &str, crds: Vec<CustomResourceDefinition>) -> Outcome {
    let folder = root().join("charts").join(chart).join("templates/crds");
    let mut expected = BTreeSet::new();
    for crd in crds {
        let path = folder.join(format!("{}.yaml", crd.spec.names.plural));
        file_holds(&path, &template(crd)?)?;
        expected.insert(path);
    }
    let found: BTreeSet<_> = fs::read_dir(&folder)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    assert_eq!(found, expected, "{chart} has a CRD that shared-api doesn't");
    Ok(())
}

fn template(mut crd: CustomResourceDefinition) -> Outcome<String> {
    // Deleting a CRD deletes its objects, and through them their Secrets.
    crd.metadata
        .annotations
        .get_or_insert_default()
        .insert("helm.sh/resource-policy".into(), "keep".into());
    let yaml = serde_saphyr::to_string(&crd)?;
    assert!(
        !yaml.contains("{{"),
        "Helm would read a description or a rule as a template"
    );
    Ok(format!(
        "{{{{- include \"gridtls.defaults\" . -}}}}\n{{{{- if .Values.crds.enabled }}}}\n# Generated from shared-api by `make generate`.\n{yaml}{{{{- end }}}}\n"
    ))
}

fn file_holds(path: &Path, expected: &str) -> Outcome {
    if env::var_os("GRIDTLS_GENERATE").is_some() {
        fs::create_dir_all(path.parent().ok_or("no folder")?)?;
        fs::write(path, expected)?;
    }
    let found = fs::read_to_string(path).unwrap_or_default();
    assert!(
        found == expected,
        "{} differs from shared-api: run `make generate`",
        path.display()
    );
    Ok(())
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}
