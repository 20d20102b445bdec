//! A client of the signer that shares no code with the controllers' own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pki::{Bundle, Certificate, Chain, Csr, KeyAlgorithm, KeyPair, PrivateKey};
use rustls::{ClientConnection, StreamOwned};

use crate::{Context, Object, Result, Value, ensure, json};

/// Sends a request as it is written, and returns the answer's status and body.
pub fn exchange(mut stream: impl Read + Write, request: impl AsRef<[u8]>) -> Result<(u16, String)> {
    stream.write_all(request.as_ref())?;
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(
            stream.read_line(&mut head)? > 0,
            "the answer ends after {head:?}"
        );
    }
    let length = head
        .lines()
        .find_map(|line| {
            line.strip_prefix("content-length: ")
                .or(line.strip_prefix("Content-Length: "))
        })
        .unwrap_or("0");
    let mut body = vec![0; length.parse()?];
    stream.read_exact(&mut body)?;
    Ok((
        head.split(' ').nth(1).context("no status")?.parse()?,
        String::from_utf8(body)?,
    ))
}

#[derive(Clone)]
pub struct Client {
    pub port: u16,
    pub trust: Bundle,
}

/// An identity, or the status and code of the refusal, such as `401 invalid_token`.
pub type Answer = std::result::Result<KeyPair, String>;

impl Client {
    pub fn connect(
        &self,
        identity: Option<&KeyPair>,
    ) -> Result<StreamOwned<ClientConnection, TcpStream>> {
        let mut tcp = TcpStream::connect(("127.0.0.1", self.port))?;
        tcp.set_read_timeout(Some(Duration::from_secs(60)))?;
        tcp.set_nodelay(true)?;
        let mut tls = ClientConnection::new(
            pki::tls::client_config(&self.trust, identity)?,
            "127.0.0.1".try_into()?,
        )?;
        tls.complete_io(&mut tcp)?;
        Ok(StreamOwned::new(tls, tcp))
    }

    pub fn serving_certificate(&self) -> Result<Certificate> {
        Ok(pki::tls::peer_chain(&self.connect(None)?.conn)
            .context("no certificate")?
            .leaf()
            .clone())
    }

    pub fn post(
        &self,
        route: &str,
        token: &str,
        identity: Option<&KeyPair>,
        body: &str,
    ) -> Result<(u16, Object)> {
        let head = format!(
            "POST /v1alpha1/{route} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
            body.len()
        );
        let (status, body) = exchange(self.connect(identity)?, format!("{head}\r\n\r\n{body}"))?;
        Ok((status, Object(serde_json::from_str(&body)?)))
    }

    pub fn enroll(&self, token: &str, key: &PrivateKey) -> Result<Answer> {
        self.ask("enrollments", token, None, key, 201)
    }

    pub fn renew(&self, identity: &KeyPair, key: &PrivateKey) -> Result<Answer> {
        self.ask("rotations", "", Some(identity), key, 200)
    }

    /// A workload's certificate, for entry `web` of namespace `shop` unless `fields` say otherwise.
    pub fn certify(&self, identity: &KeyPair, fields: Value) -> Result<Answer> {
        let key = new_key()?;
        let csr = Csr::new(&key, "any")?.to_pem();
        let mut request = json!({"csr": csr, "namespace": "shop", "name": "web", "client": true, "validitySeconds": 3600});
        for (name, value) in fields.as_object().into_iter().flatten() {
            request[name] = value.clone();
        }
        let (status, answer) =
            self.post("certificates", "", Some(identity), &request.to_string())?;
        if status != 200 {
            return Ok(Err(format!("{status} {}", answer.text("/error"))));
        }
        Ok(Ok(KeyPair::new(
            Chain::from_pem(answer.text("/certificate"))?,
            key,
        )?))
    }

    fn ask(
        &self,
        route: &str,
        token: &str,
        identity: Option<&KeyPair>,
        key: &PrivateKey,
        success: u16,
    ) -> Result<Answer> {
        let (status, answer) = self.post(
            route,
            token,
            identity,
            &json!({"csr": Csr::new(key, "any")?.to_pem()}).to_string(),
        )?;
        if status != success {
            return Ok(Err(format!("{status} {}", answer.text("/error"))));
        }
        let (leaf, ca) = (
            Certificate::from_pem(answer.text("/certificate"))?,
            Bundle::from_pem(answer.text("/caCertificate"))?,
        );
        ensure!(
            ca.len() == 1 && ca.issuer_of(&leaf).is_some(),
            "caCertificate is not the one issuer"
        );
        ensure!(
            answer["publicKeySha256"] == key.public_key().sha256()
                && leaf.uris() == [answer.text("/spiffeId")]
                && answer["id"] != ""
        );
        Ok(Ok(KeyPair::new(
            Chain::from_pem(answer.text("/certificate"))?,
            key.clone(),
        )?))
    }
}

pub fn new_key() -> Result<PrivateKey> {
    Ok(PrivateKey::generate(KeyAlgorithm::P256)?)
}
