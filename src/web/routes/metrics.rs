//! Prometheus metrics, made from the status at each scrape. No label holds a resource's name, so their number is fixed.

use std::fmt;

use anyhow::Context;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::api::{Figures, Result, Status};
use crate::inventory::DeliveryState;
use crate::model::{Counters, LATENCY_BUCKETS, State, Topic};
use crate::web::viewer::Viewer;

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String)))]
pub async fn metrics(viewer: Viewer) -> Result<Response> {
    let figures = viewer.ask(|api, access| api.figures(access)).await?;
    let (mut registry, mut text) = (Registry::with_prefix("holdfast"), String::new());
    registry.register_collector(Box::new(figures));
    prometheus_text::encode(&mut text, &registry).context("cannot encode the metrics")?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

impl Collector for Figures {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        gauges(&mut out, &self.status)?;
        states(&mut out, &self.status)?;
        counters(&mut out, &self.counters)
    }
}

/// A gauge for something that has not happened yet is left out, since no number would be true.
fn gauges(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let flag = |holds: bool| Some(f64::from(u8::from(holds)));
    let age = |time: Option<Timestamp>| time.map(|time| Timestamp::now().duration_since(time).as_secs_f64().max(0.0));
    let push = status.mirror.push.as_ref();
    let gauges = [
        ("ready", "Whether everything is converged.", flag(status.ready)),
        (
            "database_ok",
            "Whether the database is free of trouble.",
            flag(status.notices.iter().all(|notice| notice.topic != Topic::Store)),
        ),
        ("revision", "The revision in force.", status.revision.map(|revision| revision.0 as f64)),
        ("changes_allowed", "Whether the site lets the host be changed.", flag(status.changes_allowed)),
        ("pauses", "Pauses in force.", Some(status.pauses.len() as f64)),
        ("notices", "Things about the node that an operator should know.", Some(status.notices.len() as f64)),
        ("delivery_duration_seconds", "From the newest send until it was applied.", status.delivery.seconds),
        ("last_fetch_age_seconds", "Since the site was last fetched.", age(status.last_fetch)),
        ("last_push_age_seconds", "Since the remote last took a push.", age(push.and_then(|push| push.last))),
        ("last_backup_age_seconds", "Since the last backup.", age(status.last_backup)),
        ("mirror_pending_changes", "Changes that the mirror has not committed.", Some(status.mirror.pending as f64)),
        (
            "etcd_connected",
            "Whether the node is in touch with etcd.",
            status.etcd.as_ref().and_then(|it| flag(it.connected)),
        ),
        ("push_behind", "Whether the remote lacks commits of the mirror.", push.and_then(|push| flag(push.behind))),
    ];
    for (name, help, value) in gauges {
        if let Some(value) = value {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
    }
    Ok(())
}

fn states(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let mut family = |name, help, label, values: &[(&str, usize)]| {
        let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
        values.iter().try_for_each(|&(key, value)| family.encode_family(&[(label, key)])?.encode_gauge(&(value as f64)))
    };
    let resources = State::ALL.map(|state| (state.as_str(), status.counts.of(state)));
    let delivery =
        DeliveryState::ALL.map(|state| (state.as_str(), usize::from(state.as_str() == status.delivery.state)));
    family("resources", "Resources by state.", "state", &resources)?;
    family("delivery_state", "The verdict on the newest send.", "state", &delivery)?;
    family("build_info", "The version of Holdfast.", "version", &[(&status.version, 1)])
}

fn counters(out: &mut DescriptorEncoder, counts: &Counters) -> fmt::Result {
    let counters = [
        ("changes", "Changes made because the site or a value changed.", counts.changes),
        ("repairs", "Repairs of drift.", counts.repairs),
        ("failures", "Failures of resources.", counts.failures),
        ("rollbacks", "Revisions rolled back.", counts.rollbacks),
        ("cache_hits", "Resources that the apply cache answered for.", counts.cache_hits),
        ("observations", "Resources that were looked at on the host.", counts.observations),
        ("renders", "Renderings of resources that read the world.", counts.renders),
    ];
    for (name, help, count) in counters {
        out.encode_descriptor(name, help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
    }
    let buckets: Vec<_> = LATENCY_BUCKETS.into_iter().chain([f64::INFINITY]).zip(counts.repair_latency).collect();
    out.encode_descriptor("repair_duration_seconds", "From noticing drift to its repair.", None, MetricType::Histogram)?
        .encode_histogram::<NoLabelSet>(counts.repair_seconds, counts.repair_latency.iter().sum(), &buckets, None)
}
