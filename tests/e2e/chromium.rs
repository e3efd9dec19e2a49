//! A real Chromium, driven over WebDriver.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};

use crate::support::{wait_for, wait_until};

/// Keeps it from calling out to anything.
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
];

pub struct Browser {
    driver: Child,
    client: Client,
    /// The session's address.
    url: String,
    profile: tempfile::TempDir,
}

impl Browser {
    pub fn start(javascript: bool) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let log = profile.path().join("driver.log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", profile.path()).stdout(File::create(&log).unwrap()).process_group(0);
        let driver = command.spawn().expect("the chromium-driver package is needed");
        let mut browser = Self { driver, client: crate::http::client().build().unwrap(), url: String::new(), profile };
        let started = regex::Regex::new(r"successfully on port (\d+)\.").unwrap();
        let port = wait_for("chromedriver", || Some(started.captures(&fs::read_to_string(&log).ok()?)?[1].to_owned()));
        browser.url = format!("http://127.0.0.1:{port}/session");

        let mut args = FLAGS.map(String::from).to_vec();
        args.push(format!("--user-data-dir={}", browser.profile.path().join("data").display()));
        args.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let prefs = json!({"profile.managed_default_content_settings.javascript": if javascript { 1 } else { 2 }});
        let wanted =
            json!({"goog:chromeOptions": {"args": args, "prefs": prefs}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url = format!("{}/{}", browser.url, session["sessionId"].as_str().unwrap());
        browser
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let answer = self.client.post(format!("{}{path}", self.url)).json(&body).send().unwrap();
        let (succeeded, value) = (answer.status().is_success(), answer.json::<Value>().unwrap()["value"].take());
        if succeeded { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap()
    }

    pub fn go(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression. It works with the page's own scripts turned off, too.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        let shown = json!({"script": "return document.body.innerText.includes(arguments[0])", "args": [text]});
        wait_until(&format!("the page to say {text:?}"), || {
            self.try_post("/execute/sync", shown.clone()) == Ok(true.into())
        });
    }

    /// A live update may replace the element between finding it and acting on it, so both are tried until they work.
    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        wait_for(xpath, || {
            let element = self.try_post("/element", json!({"using": "xpath", "value": xpath})).ok()?;
            let id = element.as_object()?.values().next()?.as_str()?;
            self.try_post(&format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn follow(&self, link: &str) {
        self.act(&format!("//a[normalize-space()='{link}']"), "click", json!({}));
    }

    #[track_caller]
    pub fn press(&self, button: &str) {
        self.act(&format!("//button[normalize-space()='{button}']"), "click", json!({}));
    }

    /// Types into a field, and presses Enter.
    #[track_caller]
    pub fn enter(&self, field: &str, text: &str) {
        self.act(&format!("//input[@name='{field}']"), "value", json!({"text": format!("{text}\u{e007}")}));
    }

    /// Signs in from the form that is shown.
    #[track_caller]
    pub fn sign_in(&self, token: &str) {
        self.enter("token", token);
        self.wait_for_text("Sign out");
    }

    /// Goes past the warning about a certificate that nobody vouches for, as its owner would.
    pub fn go_despite_certificate(&self, url: &str) {
        let _ = self.try_post("/url", json!({"url": url}));
        self.act("//*[@id='details-button']", "click", json!({}));
        self.act("//*[@id='proceed-link']", "click", json!({}));
    }

    pub fn back(&self) {
        self.post("/back", json!({}));
    }

    /// Opens another tab in front, and gives the one that was.
    pub fn new_tab(&self) -> Value {
        let left = self.client.get(format!("{}/window", self.url)).send().unwrap().json::<Value>().unwrap();
        self.switch_to(&self.post("/window/new", json!({"type": "tab"}))["handle"]);
        left["value"].clone()
    }

    pub fn switch_to(&self, tab: &Value) {
        self.post("/window", json!({"handle": tab}));
    }

    /// It looks at the browser's list of tabs, so one that is out of sight stays so.
    #[track_caller]
    pub fn wait_for_title(&self, start: &str) {
        wait_until(&format!("a title that starts with {start:?}"), || {
            let tabs = self.devtools("Target.getTargets", json!({}));
            tabs["targetInfos"].as_array().unwrap().iter().any(|tab| tab["title"].as_str().unwrap().starts_with(start))
        });
    }

    /// The folder that downloads go to from now on.
    pub fn downloads(&self) -> PathBuf {
        let folder = self.profile.path().join("downloads");
        self.devtools("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": folder}));
        folder
    }

    pub fn cookies(&self) -> Value {
        self.devtools("Network.getCookies", json!({}))["cookies"].take()
    }

    /// The screen of a small phone.
    pub fn narrow_to(&self, width: u32) {
        let params = json!({"width": width, "height": 640, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", params);
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params}))
    }

    /// Script errors and breaches of the content security policy since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let mut entries: Vec<Value> = serde_json::from_value(self.post("/se/log", json!({"type": "browser"}))).unwrap();
        entries.retain(|entry| entry["level"] == "SEVERE" && entry["source"] != "network");
        entries
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.client.delete(&self.url).send();
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
