//! Tells a URL of failures, rollbacks and recoveries: in order, at least once, and through restarts.
//!
//! The URL often holds a secret of its own, so it is never logged.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use reqwest::redirect::Policy;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::api::{Alert, Api};
use crate::host::http;

const TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(300);
/// The events of one failure come close together, and so go in one call.
const GATHER: Duration = Duration::from_millis(250);

pub struct Webhook {
    api: Arc<Api>,
    url: Arc<str>,
    /// The last event that was looked at. The stored cursor is behind it, since that is only written after a call.
    cursor: u64,
}

impl Webhook {
    pub fn new(api: Arc<Api>, url: &str) -> Result<Self> {
        http::check_url(url).map_err(|why| anyhow!("cannot use the webhook: {why}"))?;
        Ok(Self { cursor: api.alert_cursor()?, api, url: url.into() })
    }

    pub async fn run(mut self) {
        let (mut news, mut retry) = (self.api.subscribe(), FIRST_RETRY);
        loop {
            match self.tell_next().await {
                Ok(true) => retry = FIRST_RETRY,
                Ok(false) => {
                    if let Err(RecvError::Closed) = news.recv().await {
                        return;
                    }
                    tokio::time::sleep(GATHER).await;
                    news = news.resubscribe();
                }
                Err(error) => {
                    warn!("cannot call the webhook, and will try again in {}s: {error:#}", retry.as_secs());
                    tokio::time::sleep(retry).await;
                    retry = LAST_RETRY.min(retry * 2);
                }
            }
        }
    }

    /// Sends the next alert, and tells whether there was one.
    async fn tell_next(&mut self) -> Result<bool> {
        let (api, cursor) = (self.api.clone(), self.cursor);
        let (alert, past) = spawn_blocking(move || api.next_alert(cursor)).await??;
        let Some(alert) = alert else {
            self.cursor = past;
            return Ok(false);
        };
        // A thread that holds nothing of the node, so that a silent receiver cannot delay a stop.
        let ((done, called), url) = (oneshot::channel(), self.url.clone());
        std::thread::Builder::new().name("webhook".into()).spawn(move || done.send(call(&url, &alert)))?;
        called.await??;
        self.cursor = past;
        let api = self.api.clone();
        if let Err(error) = spawn_blocking(move || api.alerted(past)).await? {
            warn!("the webhook may hear of the same events again after a restart: {error}");
        }
        Ok(true)
    }
}

fn call(url: &str, alert: &Alert) -> Result<()> {
    // A redirect would turn the POST into a GET, and lose the alert while seeming to succeed.
    let client = http::builder(url).timeout(TIMEOUT).redirect(Policy::none()).build().map_err(http::cause)?;
    let status = client.post(url).json(alert).send().map_err(http::cause)?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}
