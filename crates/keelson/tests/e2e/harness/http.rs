//! Plain requests to the API, through an HTTP client that shares no code with the server.

use std::io::{BufRead, BufReader};
use std::{fs, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use reqwest::{Certificate, Identity};
use serde_json::Value;

#[derive(Clone)]
pub struct Api {
    client: Client,
    server: String,
    authority: Vec<u8>,
    /// The administrator's certificate and key, in PEM.
    pub credentials: Vec<u8>,
}

impl Api {
    pub fn from_kubeconfig(path: &Path) -> Self {
        let config: Value =
            serde_json::from_str(&keelson_api::yaml::to_json(&fs::read(path).unwrap()).unwrap()).unwrap();
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let decode = |data: &Value| BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
        let credentials = [decode(&user["client-certificate-data"]), decode(&user["client-key-data"])].concat();
        Self::new(cluster["server"].as_str().unwrap(), decode(&cluster["certificate-authority-data"]), credentials)
    }

    pub fn new(server: &str, authority: Vec<u8>, credentials: Vec<u8>) -> Self {
        let client = builder(&authority, Some(&credentials)).build().unwrap();
        Self { client, server: server.into(), authority, credentials }
    }

    /// Another connection, with these credentials or none. It speaks HTTP/1.1, where the usual one speaks HTTP/2.
    pub fn connect_as(&self, credentials: Option<&[u8]>) -> Self {
        Self { client: builder(&self.authority, credentials).http1_only().build().unwrap(), ..self.clone() }
    }

    /// Another connection, whose requests have these headers.
    pub fn connect_with(&self, credentials: Option<&[u8]>, headers: &[(&'static str, &str)]) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let client = builder(&self.authority, credentials).default_headers(headers).build().unwrap();
        Self { client, ..self.clone() }
    }

    /// The same caller, at another server of the same authority.
    pub fn at(self, server: &str) -> Self {
        Self { server: server.into(), ..self }
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.connect_with(None, &[("authorization", &format!("Bearer {}", token.trim()))])
    }

    /// Who the server takes this caller for, or null if it takes them for nobody.
    pub fn whoami(&self) -> Value {
        let reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        self.call("POST", reviews, Some(serde_json::json!({}))).1["status"].get("userInfo").cloned().unwrap_or_default()
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(method.parse().unwrap(), format!("{}{path}", self.server))
    }

    /// Sends JSON, as a merge patch if the method is PATCH. Gives the code, and the JSON of the answer if it has any.
    pub fn call(&self, method: &str, path: &str, body: Option<Value>) -> (u16, Value) {
        let content = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let response = self.request(method, path).header("content-type", content).body(body).send().unwrap();
        (response.status().as_u16(), serde_json::from_slice(&response.bytes().unwrap()).unwrap_or_default())
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let (code, answer) = self.call(method, path, body);
        assert!(code < 300, "{method} {path}: {code} {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must("GET", path, None)
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.must("POST", path, Some(object))
    }

    /// The events of a watch, whose path has `watch=1`. It has begun by the time this returns.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let response = self.request("GET", path).send().unwrap().error_for_status().unwrap();
        BufReader::new(response).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }
}

fn builder(authority: &[u8], credentials: Option<&[u8]>) -> ClientBuilder {
    #[allow(deprecated, reason = "ring is the one provider of this project")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().tls_certs_only([Certificate::from_pem(authority).unwrap()]).no_proxy();
    let builder = builder.user_agent("test").timeout(Duration::from_secs(60));
    credentials.into_iter().fold(builder, |builder, pem| builder.identity(Identity::from_pem(pem).unwrap()))
}
