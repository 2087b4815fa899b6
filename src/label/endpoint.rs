//! A server with OpenAI's chat API. Its key is taken out of all that it sends back.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files::env;
use toolkit_store::http::{Client, Method, Payload};

const KEY: &str = "OPENAI_API_KEY";
/// A shorter key is a placeholder, as local servers are given, and may stand in any text.
const SHORTEST_SECRET: usize = 8;
const LONGEST_MESSAGE: usize = 300;

#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    pub attempts: u32,
}

pub struct Endpoint {
    pub url: String,
    client: Client,
    key: Option<String>,
}

/// A status other than 200, with the server's own words.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}: {message}")]
pub struct Status {
    pub status: u16,
    message: String,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub requests: usize,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

impl Endpoint {
    pub fn new(url: &str, patience: Patience) -> Result<Self> {
        let url = url.trim().trim_end_matches('/').trim_end_matches("/chat/completions");
        let host = url
            .strip_prefix("https://")
            .or(url.strip_prefix("http://"))
            .and_then(|rest| rest.split('/').next());
        if host.is_none_or(|host| host.is_empty() || host.contains('@')) || url.contains(['?', '#', ' ']) {
            let help = format!("give one such as http://localhost:8080/v1, and any key in {KEY}");
            return Err(bad_input("the endpoint is not a plain http or https address", help));
        }
        let key = env(KEY).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let client = Client::new(url, key.clone(), patience.timeout, patience.timeout)?;
        Ok(Self { url: url.into(), client: client.with_attempts(patience.attempts), key })
    }

    /// A chat completion, with at least one choice.
    pub fn complete(&self, request: &Value) -> Result<Value> {
        let reply =
            self.call(Method::POST, "chat/completions", Payload::Bytes(request.to_string().as_bytes()))?;
        anyhow::ensure!(reply["choices"][0]["message"].is_object(), "{} gave no chat completion", self.url);
        Ok(reply)
    }

    pub fn models(&self) -> Result<Vec<String>> {
        let reply = self.call(Method::GET, "models", Payload::None)?;
        let models = reply["data"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect())
    }

    fn call(&self, method: Method, route: &str, payload: Payload) -> Result<Value> {
        let url = format!("{}/{route}", self.url);
        let mut response =
            self.client.send(method, &url, &[("Content-Type", "application/json")], payload)?;
        let mut body = response.body_mut().read_to_string().with_context(|| format!("{url} broke off"))?;
        if let Some(key) = self.key.as_ref().filter(|key| key.len() >= SHORTEST_SECRET) {
            body = body.replace(key, KEY);
        }
        let json = serde_json::from_str::<Value>(&body);
        if response.status().is_success() {
            return json.with_context(|| format!("{url} gave no JSON"));
        }
        let json = json.unwrap_or_default();
        let told =
            [&json["error"]["message"], &json["error"], &json["message"]].into_iter().find_map(Value::as_str);
        let message = told.unwrap_or(&body).chars().take(LONGEST_MESSAGE).collect();
        Err(Status { status: response.status().as_u16(), message }.into())
    }
}
