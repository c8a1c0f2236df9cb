//! What an action declares about itself, as the log keeps it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::millis;
use crate::text::words;

/// Doubling stops here, unless the first delay is already longer.
const MAX_BACKOFF_MS: u64 = 5 * 60_000;

words! {
    /// What calling an action does to the world. The order is from harmless to strict.
    #[derive(Default, PartialOrd, Ord)]
    Effect {
        /// Changes nothing.
        Read = "read",
        /// A write that is safe to repeat under the same key, for as long as the service keeps it.
        Idempotent = "idempotent",
        /// A write that happens again if it is repeated.
        #[default]
        Once = "once",
    }
}

/// How often, and how soon, a call is tried again where that is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// Attempts in all, the first included.
    pub attempts: u32,
    /// The first delay. Each later one doubles, up to 5 minutes, and gains up to a quarter as jitter.
    pub backoff_ms: u64,
}

impl Retry {
    /// Up to `attempts` in all, with `backoff` as the first delay.
    pub fn new(attempts: u32, backoff: Duration) -> Self {
        Self { attempts: attempts.max(1), backoff_ms: millis(backoff) }
    }

    /// The delay after `failures` failures. `noise` is any number that differs between steps.
    pub(crate) fn delay_ms(self, failures: u32, noise: u64) -> u64 {
        let doubled = self.backoff_ms.saturating_mul(1 << failures.saturating_sub(1).min(40));
        let delay = doubled.min(MAX_BACKOFF_MS.max(self.backoff_ms));
        delay.saturating_add(noise % (delay / 4 + 1))
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 5, backoff_ms: 1000 }
    }
}

/// How an action's check is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckTerms {
    /// How long after an attempt ended its request may still land, or stay hidden from the check. It is `u64::MAX`
    /// if that is not declared.
    pub settle_ms: u64,
    /// How often the check is asked when it gives no answer.
    pub retry: Retry,
}

impl CheckTerms {
    /// Returns `None` if `settle` is not declared, so that "not found" proves nothing.
    pub fn get_settle_ms(self) -> Option<u64> {
        Some(self.settle_ms).filter(|&settle_ms| settle_ms != u64::MAX)
    }
}

/// All that recovery needs to know of a step's action, without its code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(align(64))] // Every thread counts its references, and those counts stay off the line that is read.
pub struct Terms {
    /// The action's name.
    pub action: String,
    /// What it does to the world.
    pub effect: Effect,
    /// How long the service remembers a key.
    pub key_ttl_ms: u64,
    /// Whether an attempt needs a grant or an approval.
    pub needs_grant: bool,
    /// Whether it has an undo.
    pub undo: bool,
    /// Whether it has a business identity, which is applied once across all tasks.
    pub identity: bool,
    /// Its check, if it has one.
    pub check: Option<CheckTerms>,
    /// How its watch is tried, if it has one.
    pub watch: Option<Retry>,
    /// The limit for one attempt.
    pub timeout_ms: u64,
    /// How long an attempt may take to wind down after its timeout.
    pub grace_ms: u64,
    /// How it is tried again.
    pub retry: Retry,
    /// Who does it.
    pub agent: Option<String>,
    /// Where a person finds help.
    pub runbook: Option<String>,
}

impl Terms {
    /// The defaults: a `once` write with no undo, which needs a grant and may take a minute.
    pub fn new(action: impl Into<String>) -> Self {
        Self {
            action: action.into(),
            effect: Effect::Once,
            key_ttl_ms: 24 * 3_600_000,
            needs_grant: true,
            undo: false,
            identity: false,
            check: None,
            watch: None,
            timeout_ms: 60_000,
            grace_ms: 0,
            retry: Retry::default(),
            agent: None,
            runbook: None,
        }
    }

    /// Whether the action changes the world.
    pub fn is_write(&self) -> bool {
        self.effect != Effect::Read
    }

    /// The longest that one attempt can last.
    pub(crate) fn longest_ms(&self) -> u64 {
        self.timeout_ms.saturating_add(self.grace_ms)
    }

    /// Rule 1: today's terms for a step that was attempted under `earlier` ones, and never weaker.
    pub(crate) fn no_weaker_than(mut self, earlier: &Self) -> Self {
        self.effect = self.effect.max(earlier.effect);
        self.key_ttl_ms = self.key_ttl_ms.min(earlier.key_ttl_ms);
        self.needs_grant |= earlier.needs_grant;
        if let (Some(check), Some(settle_ms)) =
            (&mut self.check, earlier.check.and_then(CheckTerms::get_settle_ms))
        {
            check.settle_ms = check.settle_ms.max(settle_ms);
        }
        self
    }
}
