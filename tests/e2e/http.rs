//! A client for an agent's API.

use std::io::{BufRead, BufReader, Lines};
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::support::{Agent, Node};

#[derive(Clone)]
pub struct Http {
    client: Client,
    url: String,
    headers: Vec<(String, String)>,
}

pub fn client() -> ClientBuilder {
    #[allow(deprecated, reason = "it is the provider that is built in")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(90));
    builder.redirect(reqwest::redirect::Policy::none())
}

impl Http {
    pub fn with_client(client: ClientBuilder, url: &str) -> Self {
        Self { client: client.build().unwrap(), url: url.to_owned(), headers: Vec::new() }
    }

    /// With no token.
    pub fn to(agent: &Agent) -> Self {
        Self::with_client(client(), &agent.url)
    }

    pub fn control(node: &Node) -> Self {
        Self::with_client(client().unix_socket(node.state().join("control.sock")), "http://localhost")
    }

    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut with = self.clone();
        with.headers.push((name.to_owned(), value.to_owned()));
        with
    }

    pub fn token(&self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Answer {
        let response = self.request(method, path).body(body.into()).send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Answer { asked: format!("{method} {path}"), status, headers, body: response.bytes().unwrap().into() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    /// The body of a GET that must succeed.
    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        self.get(path).is(200).json()
    }

    /// Returns once the answer has begun.
    #[track_caller]
    pub fn stream(&self, path: &str) -> Stream {
        let response = self.request("GET", path).send().unwrap();
        assert_eq!(response.status(), 200, "{path}");
        Stream(BufReader::new(response).lines())
    }
}

pub struct Answer {
    asked: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}: {}", self.asked, self.text());
        self
    }

    /// Requires the one shape of errors, and gives the message.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str) -> String {
        let error = &self.is(status).json()["error"];
        assert_eq!(error["code"], code, "{error}");
        error["message"].as_str().unwrap().to_owned()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{}: {error} in {}", self.asked, self.text()))
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("{} gave no {name}", self.asked)).to_str().unwrap()
    }
}

pub struct Stream(Lines<BufReader<Response>>);

impl Stream {
    /// The next line of JSON, or `None` at the end.
    pub fn line(&mut self) -> Option<Value> {
        self.0.next().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }

    /// The id and data of the next server-sent event with this name that `wanted` picks.
    pub fn event(&mut self, name: &str, wanted: impl Fn(&Value) -> bool) -> (String, Value) {
        let (mut event, mut id) = (String::new(), String::new());
        for line in self.0.by_ref() {
            match line.unwrap().split_once(": ") {
                Some(("event", text)) => event = text.to_owned(),
                Some(("id", text)) => id = text.to_owned(),
                Some(("data", text)) if event == name => {
                    let data = serde_json::from_str(text).unwrap();
                    if wanted(&data) {
                        return (id, data);
                    }
                }
                _ => {}
            }
        }
        panic!("the stream ended before the {name} event");
    }
}

/// Makes a full token, or with `--read-only` a read-only one.
#[track_caller]
pub fn token(node: &Node, args: &[&str]) -> String {
    node.ok(&[&["token", "create"], args].concat()).trim_end().to_owned()
}

/// One field of each item in a list.
#[track_caller]
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}
