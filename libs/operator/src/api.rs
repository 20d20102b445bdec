//! Conditional writes on `kube::Api`, and errors that say what happens next.

use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::core::Status;
use kube::{Api, ResourceExt};
use serde::Serialize;

use crate::Kind;

/// A request that failed. `Display` is for the log, and [`Self::summary`] for a condition.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {detail}")]
pub struct ApiError {
    /// Such as "update Secret shop/tls".
    action: String,
    /// The API server's answer, if it gave one.
    status: Option<Box<Status>>,
    detail: String,
    is_over_limit: bool,
}

impl ApiError {
    /// The failure to `verb` one object. The namespace of a cluster-scoped one is `None`.
    pub fn new<K: Kind>(
        verb: &str,
        namespace: Option<&str>,
        name: &str,
        error: kube::Error,
    ) -> Self {
        Self::of_kind(&K::kind(&()), verb, namespace, name, error)
    }

    /// The same for a kind that is known only at run time.
    pub fn of_kind(
        kind: &str,
        verb: &str,
        namespace: Option<&str>,
        name: &str,
        error: kube::Error,
    ) -> Self {
        let action = match namespace {
            Some(namespace) => format!("{verb} {kind} {namespace}/{name}"),
            None => format!("{verb} {kind} {name}"),
        };
        let (detail, status) = match error {
            kube::Error::Api(status) => (status.message.clone(), Some(status)),
            // serde's own message could quote a Secret.
            kube::Error::SerdeError(_) => ("the answer is not of this kind".into(), None),
            error => (format!("{:#}", anyhow::Error::new(error)), None),
        };
        Self {
            action,
            status,
            detail,
            is_over_limit: false,
        }
    }

    /// Our own refusal to go on, because an input is too large. `detail` names the limit, and says what to do.
    pub fn over_limit(action: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            action: action.into(),
            status: Some(Status::default().with_code(413).boxed()),
            detail: detail.into(),
            is_over_limit: true,
        }
    }

    /// It waits for a change of the input, and is not retried.
    pub fn is_over_limit(&self) -> bool {
        self.is_over_limit
    }

    /// One namespace can't be read, by a role or by a limit of ours. That says nothing of the others.
    pub fn concerns_one_namespace(&self) -> bool {
        self.is_forbidden() || self.is_over_limit
    }

    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }

    /// The API server's own message.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// Someone else changed or created the object first.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The object, its namespace or its kind doesn't exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A role, a quota or a policy forbids it.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// The API server won't do this until someone changes a role, a quota, a policy or the object.
    pub fn is_refused(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 404 | 405 | 413 | 422))
    }

    /// The API server is away or merely busy, so to say so in a status would only add to its load.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(429))
    }

    /// What failed and why. The cause comes from the status code and `details` alone.
    pub fn summary(&self) -> String {
        let action = &self.action;
        let details = self.status.as_ref().and_then(|it| it.details.as_ref());
        let has_cause = |reason: &str, field: &str| {
            let mut causes = details.iter().flat_map(|details| &details.causes);
            causes.any(|cause| cause.reason == reason && cause.field == field)
        };
        let has_data = details.is_some_and(|it| matches!(&*it.kind, "Secret" | "ConfigMap"));
        let cause = match self.code() {
            _ if self.is_over_limit => &self.detail,
            _ if !self.is_refused() => "the API server failed or did not answer; this is retried",
            _ if has_cause("NamespaceTerminating", "metadata.namespace") => {
                "the namespace is being deleted"
            }
            Some(422) if has_data && has_cause("FieldValueForbidden", "data") => {
                "it is immutable; delete it"
            }
            Some(404) => "its namespace or its kind doesn't exist; create that",
            Some(403) => &format!(
                "the controller lacks the right, or a ResourceQuota or an admission policy forbids \
                 it. The API server says: {:.400}",
                self.detail
            ),
            _ => &format!("it is refused. The API server says: {:.400}", self.detail),
        };
        format!("Cannot {action}: {}.", cause.trim_end_matches('.'))
    }
}

/// The calls that every controller makes, with [`ApiError`]s.
pub trait ApiExt<K> {
    /// `get_opt`.
    fn read(&self, name: &str) -> impl Future<Output = Result<Option<K>, ApiError>> + Send;

    /// Creates an object that has no resourceVersion. Replaces one that has, unless it has changed
    /// since it was read.
    fn save(
        &self,
        params: &PostParams,
        object: &K,
    ) -> impl Future<Output = Result<K, ApiError>> + Send
    where
        K: Serialize;

    /// Deletes an object, unless it has changed since it was read. One that is gone is no error.
    fn delete_unchanged(
        &self,
        meta: &ObjectMeta,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;
}

impl<K: Kind> ApiExt<K> for Api<K> {
    async fn read(&self, name: &str) -> Result<Option<K>, ApiError> {
        match self.get(name).await {
            Ok(object) => Ok(Some(object)),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            // No object can have that name.
            Err(kube::Error::BuildRequest(_)) => Ok(None),
            Err(error) => Err(ApiError::new::<K>("read", self.namespace(), name, error)),
        }
    }

    async fn save(&self, params: &PostParams, object: &K) -> Result<K, ApiError>
    where
        K: Serialize,
    {
        let name = object.name_any();
        let (verb, result) = match object.meta().resource_version {
            None => ("create", self.create(params, object).await),
            Some(_) => ("update", self.replace(&name, params, object).await),
        };
        result.map_err(|error| ApiError::new::<K>(verb, self.namespace(), &name, error))
    }

    async fn delete_unchanged(&self, meta: &ObjectMeta) -> Result<(), ApiError> {
        let name = meta.name.as_deref().unwrap_or_default();
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
        });
        match self.delete(name, &params).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            Err(error) => Err(ApiError::new::<K>("delete", self.namespace(), name, error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cause_comes_from_the_details_and_never_from_the_words() {
        let cases = [
            (
                422,
                "Secret",
                "FieldValueForbidden",
                "data",
                "it is immutable; delete it.",
            ),
            (
                422,
                "HostedCluster",
                "FieldValueForbidden",
                "data",
                "says: domain is immutable.",
            ),
            (
                422,
                "Secret",
                "FieldValueInvalid",
                "spec",
                "says: domain is immutable.",
            ),
            (
                403,
                "secrets",
                "NamespaceTerminating",
                "metadata.namespace",
                "being deleted.",
            ),
            (500, "Secret", "", "", "this is retried."),
        ];
        for (code, kind, reason, field, ending) in cases {
            let details = json!({"kind": kind, "causes": [{"reason": reason, "field": field}]});
            let status =
                json!({"code": code, "message": "domain is immutable", "details": details});
            let error = kube::Error::Api(serde_json::from_value(status).unwrap());
            let summary = ApiError::new::<Secret>("update", Some("n"), "s", error).summary();
            assert!(summary.ends_with(ending), "{summary}");
        }
    }
}
