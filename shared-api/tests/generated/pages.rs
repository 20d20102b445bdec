//! The two pages of the docs that are generated.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};

const NOTICE: &str = "<!-- Generated from shared-api by `make generate`. -->";

pub fn conditions() -> String {
    let mut page = format!("{NOTICE}\n{}", include_str!("conditions-intro.md"));
    for table in shared_api::reasons::tables() {
        let doc: Vec<_> = table.doc.iter().map(|line| line.trim()).collect();
        page += &format!(
            "\n## {}\n\n| Reason | Cause and fix |\n|---|---|\n",
            doc.join("\n")
        );
        for (reason, lines) in table.rows {
            page += &format!("| `{reason}` | {} |\n", cell(&lines.concat()));
        }
    }
    page
}

pub fn reference(crds: &[CustomResourceDefinition]) -> String {
    let mut page = format!(
        "{NOTICE}\n# Field reference\n\nEvery kind is in `gridtls.dev/v1alpha1`, and `kubectl get gridtls -A` lists them \
         all. Durations are written as\n`90s`, `1h30m` or `2160h`. [Conditions](conditions.md) explains \
         `status.conditions`.\n"
    );
    for crd in crds {
        for root in crd
            .spec
            .versions
            .iter()
            .filter_map(|v| v.schema.as_ref()?.open_api_v3_schema.as_ref())
        {
            let (kind, scope) = (&crd.spec.names.kind, crd.spec.scope.to_lowercase());
            page += &format!(
                "\n## {kind}\n\n{} Scope: {scope}.\n\n",
                cell(root.description.as_deref().unwrap_or(""))
            );
            page += "| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
            rows(&mut page, "", root);
        }
    }
    page
}

fn rows(page: &mut String, prefix: &str, parent: &JSONSchemaProps) {
    for (name, field) in parent.properties.iter().flatten() {
        let path = format!("{prefix}{name}");
        if path == "status.conditions" || path == "metadata" {
            continue;
        }
        let item = match &field.items {
            Some(JSONSchemaPropsOrArray::Schema(item)) => Some(&**item),
            _ => None,
        };
        if !prefix.is_empty() {
            let meaning = cell(field.description.as_deref().unwrap_or(""));
            assert!(
                !meaning.is_empty(),
                "{path} has no description for `kubectl explain`"
            );
            let required = path.starts_with("spec.")
                && parent
                    .required
                    .iter()
                    .flatten()
                    .any(|listed| listed == name);
            let default = match &field.default {
                _ if required => "required".into(),
                Some(default) if !default.0.is_object() => {
                    format!("`{}`", default.0).replace('"', "")
                }
                _ => String::new(),
            };
            let type_ = item.map_or_else(
                || type_of(field),
                |item| format!("list of {}", type_of(item)),
            );
            *page += &format!("| `{path}` | {type_} | {default} | {meaning} |\n");
            if meaning.starts_with("Internal:") {
                continue;
            }
        }
        rows(
            page,
            &format!("{path}{}.", if item.is_some() { "[]" } else { "" }),
            item.unwrap_or(field),
        );
    }
}

fn type_of(field: &JSONSchemaProps) -> String {
    let values = field
        .enum_
        .iter()
        .flatten()
        .filter_map(|value| value.0.as_str());
    match values.map(|value| format!("`{value}`")).collect::<Vec<_>>() {
        values if !values.is_empty() => values.join(", "),
        _ if field.format.as_deref() == Some("date-time") => "time".into(),
        _ if field.x_kubernetes_int_or_string == Some(true) => "integer or string".into(),
        _ => field.type_.clone().unwrap_or_default(),
    }
}

fn cell(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace('|', "\\|")
}
