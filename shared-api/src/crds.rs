//! The CustomResourceDefinitions, as the charts install them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

/// Those of chart `gridtls`.
pub fn site() -> Vec<CustomResourceDefinition> {
    vec![
        definition::<crate::grid::GridNetwork>(),
        definition::<crate::grid::GridSite>(),
        definition::<crate::telemetry::TelemetryTLS>(),
        definition::<crate::ingress::IngressTLS>(),
    ]
}

/// Those of chart `gridtls-signer`.
pub fn hub() -> Vec<CustomResourceDefinition> {
    let mut invite = definition::<crate::hub::SiteInvite>();
    for root in invite
        .spec
        .versions
        .iter_mut()
        .filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        root.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: "size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')".into(),
            message: Some("metadata.name is the site's name, so it must be a DNS label".into()),
            ..ValidationRule::default()
        }]);
    }
    vec![
        invite,
        definition::<crate::hub::SiteEnrollment>(),
        definition::<crate::hub::GridCA>(),
    ]
}

fn definition<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut crd = K::crd();
    // A TelemetryTLS needs one of two fields, which only a rule can say.
    let may_be_empty = crd.spec.names.kind != "TelemetryTLS";
    for root in crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        let Some(properties) = root.properties.as_mut() else {
            continue;
        };
        // A spec with no required field may be left out.
        if let Some(spec) = properties
            .get_mut("spec")
            .filter(|spec| may_be_empty && spec.required.is_none())
        {
            // The API server checks a default against the rules before it fills in the fields' own.
            let fields = spec
                .properties
                .iter()
                .flatten()
                .filter_map(|(name, it)| Some((name.clone(), it.default.clone()?.0)));
            spec.default = Some(JSON(fields.collect::<serde_json::Map<_, _>>().into()));
            root.required = None;
        }
        // The default of `observedGeneration` applies only where there is a status to hold it.
        if let Some(status) = properties.get_mut("status")
            && status
                .properties
                .as_ref()
                .is_some_and(|fields| fields.contains_key("observedGeneration"))
        {
            status.default = Some(JSON(json!({"observedGeneration": crate::unobserved()})));
            status.nullable = None;
        }
        properties
            .get_mut("status")
            .into_iter()
            .for_each(own_whole_parts);
    }
    crd
}

/// Each condition, and each field of a status, has one writer. To track their insides too would double `managedFields`,
/// which the API server decodes several times for every write.
fn own_whole_parts(status: &mut JSONSchemaProps) {
    for field in status
        .properties
        .iter_mut()
        .flat_map(|fields| fields.values_mut())
    {
        let part = match &mut field.items {
            Some(JSONSchemaPropsOrArray::Schema(item))
                if field.x_kubernetes_list_map_keys.is_some() =>
            {
                item
            }
            _ => field,
        };
        if part.type_.as_deref() == Some("object") {
            part.x_kubernetes_map_type = Some("atomic".into());
        }
    }
}
