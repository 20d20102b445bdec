//! The labels and annotations that an entry's `secretTemplate` puts on its Secret.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use shared_api::MetadataExt;
use shared_api::names::{MAX_LABEL, annotation, is_object_name};
use shared_api::telemetry::SecretTemplate;

/// Keys of these domains say who writes a Secret, or what it may be trusted for.
const RESERVED: [&str; 3] = ["gridtls.dev", "grid.praxis.fast", "cert-manager.io"];

/// A quarter of what the API server allows an object's annotations.
const MAX_BYTES: usize = 64 * 1024;

/// What would make the API server refuse the Secret, or change whose it is. It is a clause.
pub fn mistake(template: &SecretTemplate) -> Option<String> {
    let all = || template.labels.iter().chain(&template.annotations);
    for (key, _) in all() {
        let (prefix, name) = match key.split_once('/') {
            Some((prefix, name)) => (Some(prefix), name),
            None => (None, key.as_str()),
        };
        if !is_label_value(name) || name.is_empty() || prefix.is_some_and(|it| !is_object_name(it))
        {
            return Some(format!("{key:?} is no valid key"));
        }
        let domain = format!(".{}", prefix.unwrap_or_default());
        if RESERVED
            .iter()
            .any(|it| domain.ends_with(&format!(".{it}")))
        {
            return Some(format!("the key {key} is reserved"));
        }
    }
    if let Some((key, _)) = template
        .labels
        .iter()
        .find(|(_, value)| !is_label_value(value))
    {
        return Some(format!("label {key} has no valid value"));
    }
    let size: usize = all().map(|(key, value)| key.len() + value.len()).sum();
    (size > MAX_BYTES).then(|| "the labels and annotations take more than 64 KiB".into())
}

/// Sets what the template has, and removes what an earlier one had. One with a mistake changes nothing.
pub fn apply(secret: &mut Secret, template: &SecretTemplate) {
    let is_empty = *template == SecretTemplate::default();
    let recorded = secret.annotation(annotation::SECRET_TEMPLATE);
    if (is_empty && recorded.is_none()) || mistake(template).is_some() {
        return;
    }
    let (labels, annotations): (Vec<String>, Vec<String>) =
        serde_json::from_str(recorded.unwrap_or_default()).unwrap_or_default();
    secret.labels_mut().retain(|key, _| !labels.contains(key));
    secret.labels_mut().extend(template.labels.clone());
    secret
        .annotations_mut()
        .retain(|key, _| !annotations.contains(key));
    secret
        .annotations_mut()
        .extend(template.annotations.clone());
    let keys = [&template.labels, &template.annotations].map(|map| Vec::from_iter(map.keys()));
    let record = (!is_empty).then(|| serde_json::json!(keys).to_string());
    secret.set_annotation(annotation::SECRET_TEMPLATE, record.as_deref());
}

fn is_label_value(text: &str) -> bool {
    let is_mark = |c: char| matches!(c, '-' | '_' | '.');
    text.len() <= MAX_LABEL
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || is_mark(c))
        && text.trim_matches(is_mark) == text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn template(value: Value) -> SecretTemplate {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn only_what_a_template_set_is_ever_removed() {
        let mut secret = Secret::default();
        secret.set_label("theirs", "1");
        apply(
            &mut secret,
            &template(
                json!({"labels": {"a": "1", "b": ""}, "annotations": {"x.io/c": "any: text"}}),
            ),
        );
        apply(
            &mut secret,
            &template(json!({"labels": {"a": "no spaces"}})),
        );
        assert_eq!(
            json!(secret.labels()),
            json!({"a": "1", "b": "", "theirs": "1"})
        );
        assert_eq!(secret.annotation("x.io/c"), Some("any: text"));
        apply(&mut secret, &SecretTemplate::default());
        assert_eq!(
            json!(secret.metadata),
            json!({"labels": {"theirs": "1"}, "annotations": {}})
        );
    }

    #[test]
    fn keys_that_are_invalid_or_reserved_are_refused() {
        for key in [
            "",
            "a b",
            "/a",
            "a/",
            "a/b/c",
            "-a",
            "A.io/b",
            "gridtls.dev/owner",
            "grid.praxis.fast/signer-bundle",
        ] {
            assert!(
                mistake(&template(json!({"annotations": {key: "x"}}))).is_some(),
                "{key}"
            );
        }
        assert_eq!(
            mistake(&template(json!({"labels": {"notgridtls.dev/A_b": "x"}}))),
            None
        );
    }
}
