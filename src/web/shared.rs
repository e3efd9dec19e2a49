//! What every request of one server shares.

use std::sync::Arc;

use axum::Router;
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::limits::{self, Quota};
use super::session::Sessions;
use crate::api::{Access, Api};

pub struct Shared {
    pub api: Arc<Api>,
    pub sessions: Sessions,
    pub stopping: CancellationToken,
    pub router: TowerToHyperService<Router>,
    without_token: Permits,
    with_token: Permits,
    control: Permits,
}

/// What is left of a [`Quota`]. Each class of client has its own, so that none can crowd out a more trusted one.
pub struct Permits {
    pub reads: Arc<Semaphore>,
    pub streams: Arc<Semaphore>,
    pub jobs: Arc<Semaphore>,
}

impl From<Quota> for Permits {
    fn from(share: Quota) -> Self {
        let places = |count| Arc::new(Semaphore::new(count));
        Self { reads: places(share.reads), streams: places(share.streams), jobs: places(share.jobs) }
    }
}

impl Shared {
    pub fn new(api: Arc<Api>, port: u16, router: Router) -> Self {
        Self {
            sessions: Sessions::new(api.node(), port),
            api,
            stopping: CancellationToken::new(),
            router: TowerToHyperService::new(router),
            without_token: limits::WITHOUT_TOKEN.into(),
            with_token: limits::WITH_TOKEN.into(),
            control: limits::CONTROL.into(),
        }
    }

    pub fn places(&self, access: Access) -> &Permits {
        match access {
            Access::None | Access::Public => &self.without_token,
            Access::ReadOnly | Access::Full => &self.with_token,
            Access::Control => &self.control,
        }
    }
}
