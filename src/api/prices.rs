//! The site's PUE, price and carbon intensity, which the API applies unless a caller gives others.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::warn;

use crate::log_once::LogOnce;
use crate::model::{Assumptions, VaryingRates};

/// A site adds to its files of prices, so they are read again after this long.
const MOST_AGE: Duration = Duration::from_secs(60);

pub type CostTerms = (Assumptions, VaryingRates);

pub struct SitePrices {
    read: Box<dyn Fn() -> Result<CostTerms> + Send + Sync>,
    last: Mutex<(Instant, Arc<CostTerms>, LogOnce<String>)>,
}

impl SitePrices {
    /// Fails if the first reading does.
    pub fn new(read: impl Fn() -> Result<CostTerms> + Send + Sync + 'static) -> Result<Self> {
        Ok(Self {
            last: Mutex::new((Instant::now(), Arc::new(read()?), LogOnce::default())),
            read: Box::new(read),
        })
    }

    /// This may wait for the disk.
    pub(super) fn get(&self) -> Arc<CostTerms> {
        let (read_at, terms, log) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if read_at.elapsed() >= MOST_AGE {
            match (self.read)() {
                Ok(read) => *terms = Arc::new(read),
                Err(error) if log.is_due(error.to_string()) => {
                    warn!("users are still given the earlier prices: {error:#}")
                }
                Err(_) => {}
            }
            *read_at = Instant::now();
        }
        terms.clone()
    }
}
