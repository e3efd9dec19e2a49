//! `pause` and `resume`.

use std::time::Duration;

use super::client::Client;
use super::failure::Result;
use super::output::{PLAIN, local_time, relative};
use super::transport::Call;
use super::{Context, values};
use crate::api::{PauseRequest, Paused, ResumeRequest, Resumed};
use crate::model::{Pause, shell_word};

/// Stop repairs for a while, so that you can work on the host
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  holdfast pause --for 30m\n  holdfast pause /etc/nginx/nginx.conf --for 2h")]
pub struct Start {
    /// Only this resource, by its id or its path [default: the whole node]
    id: Option<String>,
    /// When the pause ends by itself
    #[arg(long = "for", value_name = "TIME", default_value = "30m", value_parser = values::interval)]
    duration: Duration,
    /// Replace a pause that would end later; without this, that one stays
    #[arg(long)]
    shorten: bool,
}

/// End a pause now
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  holdfast resume\n  holdfast resume service:nginx")]
pub struct End {
    /// Only this resource's pause [default: every pause]
    id: Option<String>,
}

fn subject(pause: &Pause) -> &str {
    pause.id.as_ref().map_or("the whole node", |id| id.as_str())
}

pub fn describe(pause: &Pause) -> String {
    format!("{}, until {} ({})", subject(pause), local_time(pause.until), relative(pause.until))
}

pub fn pause(cx: &Context, args: Start) -> Result {
    let id = args.id.as_deref().map(values::id_or_path).transpose()?;
    let duration = humantime::format_duration(args.duration).to_string();
    let request = PauseRequest { id, duration, shorten: args.shorten };
    let paused: Paused = Client::writing(&cx.config)?.ask(&Call::post("/v1/pause", &request)?.repeatable())?;
    cx.show(&paused, |text, Paused { pause, already_longer }| {
        let id = pause.id.as_ref().map(|id| format!(" {}", shell_word(id.as_str()))).unwrap_or_default();
        if *already_longer {
            text.line(PLAIN, format_args!("A longer pause stays in force: {}.", describe(pause)));
            let duration = shell_word(&request.duration);
            text.hint("To shorten it", format_args!("holdfast pause{id} --for {duration} --shorten"));
        } else {
            text.line(PLAIN, format_args!("Paused {}.", describe(pause)));
            text.hint("To end it sooner", format_args!("holdfast resume{id}"));
        }
    })
}

pub fn resume(cx: &Context, args: End) -> Result {
    let request = ResumeRequest { id: args.id.as_deref().map(values::id_or_path).transpose()? };
    let ended: Resumed = Client::reading(&cx.config)?.ask(&Call::post("/v1/resume", &request)?.repeatable())?;
    cx.show(&ended, |text, ended| {
        for pause in &ended.resumed {
            let until = local_time(pause.until);
            text.line(PLAIN, format_args!("Resumed {}, which was paused until {until}.", subject(pause)));
        }
        if ended.resumed.is_empty() {
            let own = request.id.as_ref().map(|id| format!(" of {id}")).unwrap_or_default();
            text.line(PLAIN, format_args!("There was no pause{own} to end."));
        }
        for pause in &ended.remaining {
            text.line(PLAIN, format_args!("Still paused: {}.", describe(pause)));
        }
    })
}
