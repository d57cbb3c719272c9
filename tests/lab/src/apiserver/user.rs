//! A client of the Kubernetes API.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Reply {
    /// 0 if there was no answer; `text` then says why.
    pub status: u16,
    pub text: String,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.is_ok(), "{}: {:.600}", self.status, self.text);
        self.json()
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct User {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl User {
    pub fn new(url: &str, token: &str, agent: &str) -> Self {
        // The apiserver is ours, on loopback, with a certificate that it has just signed itself.
        let http = crate::http_builder().danger_accept_invalid_certs(true).user_agent(agent).build();
        Self { http: http.expect("an HTTPS client"), url: url.into(), token: token.into() }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "application/json", None).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, "application/json", Some(body)).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        self.send("PUT", path, "application/json", Some(body)).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, body: &Value) -> Reply {
        self.send("PATCH", path, "application/merge-patch+json", Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "application/json", None).await
    }

    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Reply {
        let mut request = self.request(method, path).timeout(Duration::from_secs(70));
        if let Some(body) = body {
            request = request.header("content-type", content_type).body(body.to_string());
        }
        let exchange = async {
            let response = request.send().await?;
            Ok(Reply { status: response.status().as_u16(), text: response.text().await? })
        };
        exchange.await.unwrap_or_else(|error: reqwest::Error| Reply { status: 0, text: format!("{error:?}") })
    }

    /// Creates a Service in `default` with port 80, and whatever else `spec` says.
    pub async fn create_service(&self, name: &str, mut spec: Value) -> Reply {
        if spec["ports"].is_null() {
            spec["ports"] = json!([{"port": 80}]);
        }
        self.post("/api/v1/namespaces/default/services", &json!({"metadata": {"name": name}, "spec": spec})).await
    }

    /// Watches a collection from `resource_version`.
    pub async fn watch(&self, path: &str, resource_version: &str) -> Watch {
        self.try_watch(path, resource_version).await.unwrap_or_else(|error| panic!("cannot watch {path}: {error}"))
    }

    pub async fn try_watch(&self, path: &str, resource_version: &str) -> reqwest::Result<Watch> {
        let request = self.request("GET", &format!("{path}?watch=true&resourceVersion={resource_version}"));
        Ok(Watch { response: request.send().await?.error_for_status()?, unread: Vec::new() })
    }

    fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let method = Method::from_bytes(method.as_bytes()).expect("an HTTP method");
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }
}

pub struct Watch {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Watch {
    /// The next event, or `None` if the apiserver ended the watch.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                return Some(serde_json::from_slice(&line).expect("a watch event"));
            }
            let chunk = tokio::time::timeout(crate::PATIENCE, self.response.chunk()).await;
            self.unread.extend(chunk.expect("a watch event in time").ok()??);
        }
    }
}
