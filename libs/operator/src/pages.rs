//! Keeps each page of a list small, however large the objects on it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::Client;
use kube::client::Body;
use tower::BoxError;

use crate::lock;

/// A page that is longer than this is dropped.
const MAX_BYTES: usize = 8 * 1024 * 1024;
/// It is then asked for again with this many objects, each of at most about 1.5 MB.
const FEW: usize = 5;

/// The paths of the lists that are among large objects.
type Lists = Mutex<HashSet<String>>;

/// The same client, but a list with a `limit` may get fewer objects than that. It goes on with its `continue` token.
pub fn with_small_pages(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let lists = Arc::new(Lists::default());
    let send = move |request| send(client.clone(), lists.clone(), request);
    Client::new(tower::service_fn(send), namespace)
}

async fn send(
    client: Client,
    lists: Arc<Lists>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let Some(few) = with_few(request.uri()).filter(|_| request.method() == Method::GET) else {
        return Ok(client.send(request).await?);
    };
    let (mut head, body) = request.into_parts();
    let path = head.uri.path().to_owned();
    if !lock(&lists).remove(&path) {
        let response = client.send(Request::from_parts(head.clone(), body)).await?;
        match read(response, MAX_BYTES).await {
            Err(error) if error.is::<LengthLimitError>() => {}
            result => return Ok(result?.map(Body::from)),
        }
    }
    head.uri = few;
    let response = client
        .send(Request::from_parts(head, Body::empty()))
        .await?;
    let response = read(response, usize::MAX).await?;
    if response.body().len() > MAX_BYTES / 20 {
        lock(&lists).insert(path);
    }
    Ok(response.map(Body::from))
}

async fn read(response: Response<Body>, limit: usize) -> Result<Response<bytes::Bytes>, BoxError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, limit).collect().await?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// The same list with a `limit` of [`FEW`]. `None` unless it has a greater one.
fn with_few(uri: &Uri) -> Option<Uri> {
    let mut pairs: Vec<_> = uri.query()?.split('&').collect();
    let limit = |pair: &str| pair.strip_prefix("limit=")?.parse::<usize>().ok();
    let few = format!("limit={FEW}");
    *pairs.iter_mut().find(|pair| limit(pair) > Some(FEW))? = &few;
    format!("{}?{}", uri.path(), pairs.join("&")).parse().ok()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::Api;
    use kube::api::ListParams;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_list_takes_few_objects_at_a_time_only_while_they_are_large() {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let seen = asked.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let number = |name| {
                let mut pairs = request.uri().query().unwrap().split('&');
                pairs.find_map(|it| it.strip_prefix(name)?.parse::<usize>().ok())
            };
            let (first, limit) = (number("continue=").unwrap_or(0), number("limit=").unwrap());
            lock(&seen).push(limit);
            let end = (first + limit).min(200);
            let item = |n| json!({"data": {"a": "x".repeat(if n < 10 { 1_000_000 } else { 1 })}});
            let next = (end < 200).then(|| end.to_string());
            let page = json!({"metadata": {"continue": next}, "items": Vec::from_iter((first..end).map(item))});
            let body = Body::from(page.to_string().into_bytes());
            async { Ok::<_, Infallible>(Response::new(body)) }
        });
        let api = Api::<ConfigMap>::all(with_small_pages(Client::new(server, "n")));
        let mut params = ListParams::default().limit(100);
        let mut pages = Vec::new();
        while pages.is_empty() || params.continue_token.is_some() {
            let page = api.list(&params).await.unwrap();
            pages.push(page.items.len());
            params.continue_token = page.metadata.continue_;
        }
        assert_eq!(pages, [5, 5, 5, 100, 85]);
        assert_eq!(*lock(&asked), [100, 5, 5, 5, 100, 100]);
    }
}
