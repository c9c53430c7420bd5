//! Keeps BIRD's file in step with a gate.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Export;
use crate::{Teller, watch};

pub struct Follower<'a> {
    /// How long routes outlast the last sight of their rules.
    hold: Duration,
    deliver: &'a dyn Fn(&str) -> Result<()>,
    teller: Teller<'a>,
    seen: Option<Instant>,
    delivered: Option<String>,
    latest: Option<Export>,
}

impl<'a> Follower<'a> {
    pub fn new(hold: Duration, deliver: &'a dyn Fn(&str) -> Result<()>, teller: Teller<'a>) -> Self {
        Self { hold, deliver, teller, seen: None, delivered: None, latest: None }
    }

    /// Returns the last export.
    pub fn run(mut self, fetch: impl Fn() -> Result<Export>, stop: &AtomicBool) -> Export {
        watch::each_second(stop, || self.round(fetch(), Instant::now()));
        self.latest.unwrap_or_default()
    }

    pub fn round(&mut self, fetched: Result<Export>, now: Instant) {
        let mut warnings = Vec::new();
        match fetched {
            Ok(export) => (self.latest, self.seen) = (Some(export), Some(now)),
            Err(error) => {
                warnings.push(format!("{error:#}"));
                if now - *self.seen.get_or_insert(now) >= self.hold {
                    self.latest = Some(Export::default());
                }
            }
        }
        if let Some(export) = &self.latest {
            let text = export.to_string();
            if self.delivered.as_ref() != Some(&text) {
                // After a failure nobody knows what BIRD has, so even the text from before is due again.
                self.delivered = None;
                match (self.deliver)(&text) {
                    Ok(()) => {
                        self.delivered = Some(text);
                        self.teller.say(&format!("routes exported: {}", export.routes.len()));
                    }
                    Err(error) => warnings.push(format!("the routes are not applied: {error:#}")),
                }
            }
            warnings.extend(export.reports.iter().map(ToString::to_string));
        }
        self.teller.warn(warnings);
    }
}
