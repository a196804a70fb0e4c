//! A few clusters, lent to one test at a time: a reset is far quicker than a start.

mod reset;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::reset::Baseline;
use crate::control_plane::ControlPlane;
use crate::{ClusterOptions, Programs, progress};

const MAX_CLUSTERS: usize = 3;

static PERMITS: Semaphore = Semaphore::const_new(MAX_CLUSTERS);
static IDLE: Mutex<Vec<Member>> = Mutex::new(Vec::new());

#[derive(Clone)]
struct Member {
    plane: Arc<ControlPlane>,
    baseline: Arc<Baseline>,
}

pub(crate) struct Lease {
    member: Member,
    _permit: SemaphorePermit<'static>,
}

impl Lease {
    /// The borrower resets, because a destructor cannot wait and its runtime is about to end.
    pub async fn acquire() -> Result<Self> {
        let permit = PERMITS.acquire().await?;
        let idle = IDLE.lock().pop();
        if let Some(member) = idle {
            match member.baseline.restore(&member.plane).await {
                Ok(()) => {
                    return Ok(Self { member, _permit: permit });
                }
                Err(error) => {
                    progress(&format!("replacing a cluster that could not be reset: {error:#}"));
                }
            }
        }
        let programs = Programs::find().await?;
        progress("starting a control plane for the pool");
        let plane = ControlPlane::start(&programs, &ClusterOptions::default()).await?;
        let baseline = Baseline::take(&plane).await?;
        Ok(Self {
            member: Member { plane: Arc::new(plane), baseline: Arc::new(baseline) },
            _permit: permit,
        })
    }

    pub fn plane(&self) -> Arc<ControlPlane> {
        self.member.plane.clone()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.member.plane.was_interrupted() {
            IDLE.lock().push(self.member.clone());
        }
    }
}
