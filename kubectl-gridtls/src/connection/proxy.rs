//! Which proxy a request goes through, by Go's rules.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// `proxy_url` is the kubeconfig's, which is always used. `variable` reads the environment.
pub fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>> {
    if let Some(url) = proxy_url.filter(|it| !it.is_empty()) {
        let proxy = Matcher::builder().all(url).build().intercept(server);
        return proxy
            .context("its proxy-url is not an http, https or socks5 URL")
            .map(Some);
    }
    let either_case = |name: &str| {
        let mut values = [name, &name.to_lowercase()]
            .map(&variable)
            .into_iter()
            .flatten();
        values.find(|it| !it.is_empty()).unwrap_or_default()
    };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
    let exceptions = either_case("NO_PROXY");
    let exceptions = exceptions.split(',').map(str::trim);
    if is_loopback || exceptions.clone().any(|it| it == "*") {
        return Ok(None);
    }
    // `Matcher` knows neither ports nor `*.`.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let hosts = exceptions.map(|it| {
        it.strip_suffix(&port)
            .unwrap_or(it)
            .trim_matches(['*', '[', ']'])
    });
    let matcher = Matcher::builder()
        .https(either_case("HTTPS_PROXY"))
        .http(either_case("HTTP_PROXY"))
        .no(Vec::from_iter(hosts).join(","));
    Ok(matcher.build().intercept(server))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_read_as_go_reads_it() {
        let cases = [
            ("api.example.com:6443", "", true),
            ("api.example.com:6443", "other.com,", true),
            ("api.example.com:6443", "other.com, example.com,", false),
            ("api.example.com:6443", "ample.com", true),
            ("api.example.com:6443", "*.example.com", false),
            ("api.example.com:6443", "API.example.com:6443", false),
            ("api.example.com:6443", "api.example.com:443", true),
            ("10.1.2.3:6443", "10.0.0.0/8", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", false),
            ("10.1.2.3:6443", "a,*", false),
            ("[fd00::1]:6443", "[fd00::1]:6443", false),
            ("127.0.0.2:6443", "", false),
            ("[::1]:6443", "", false),
            ("localhost:6443", "", false),
        ];
        for (server, no_proxy, is_proxied) in cases {
            let server = format!("https://{server}").parse().unwrap();
            let variable = |name: &str| match name {
                "HTTPS_PROXY" => Some(String::new()),
                "https_proxy" => Some("proxy.test:3128".into()),
                "NO_PROXY" => Some(no_proxy.into()),
                _ => None,
            };
            assert_eq!(
                choose(&server, None, variable).unwrap().is_some(),
                is_proxied,
                "{server} {no_proxy}"
            );
            assert!(
                choose(&server, Some("socks5://proxy.test"), variable)
                    .unwrap()
                    .is_some()
            );
        }
    }
}
