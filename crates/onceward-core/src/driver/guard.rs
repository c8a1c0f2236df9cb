//! Rule 6 across tasks: a model's next try at a tool, or a client's second sending of a call.
//!
//! A tool has a shared key for the call that is in flight or in doubt, and each set of arguments has one for
//! its latest call. While such a key names a call that has not ended, only that call's task changes it.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Driver;
use crate::guard::{digest_as_format_1, repeat_key};
use crate::task::{Course, Fate, Phase, Step, StepId};
use crate::{CallRef, Event, Guard, Json, Task, Timestamp, Yield};

/// How long an end that nobody has heard is kept for an identical call.
const UNHEARD_MS: u64 = 24 * 3_600_000;

#[derive(PartialEq, Serialize, Deserialize)]
struct Turn {
    call: CallRef,
    in_doubt: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Latest {
    call: CallRef,
    /// Those of its last attempt, or else of its proposal.
    settings: String,
    state: Standing,
    /// The applied call that this one repeats on purpose, which counts again if this has no effect.
    repeats: Option<Box<Latest>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Open {
        heard: bool,
    },
    Unheard {
        applied: bool,
        until: Timestamp,
    },
    Applied(Timestamp),
    /// Applied, and an identical call has been told so.
    Repeated(Timestamp),
}

impl Latest {
    fn is_current(&self, now: Timestamp) -> bool {
        match self.state {
            Standing::Open { .. } => true,
            Standing::Unheard { until, .. } | Standing::Applied(until) | Standing::Repeated(until) => {
                now < until
            }
        }
    }

    /// Itself, or the call that counts again since it had no effect.
    fn unless_failed(self) -> Option<Self> {
        match self.state {
            Standing::Unheard { applied: false, .. } => self.repeats.map(|earlier| *earlier),
            _ => Some(self),
        }
    }
}

/// The keys of a write's tool: its own, and then those of its former names.
fn turn_keys(step: &Step) -> impl Iterator<Item = String> {
    let guard = step.guard.iter().filter(|_| step.is_write());
    let tools =
        guard.flat_map(|guard| [&guard.tool].into_iter().chain(guard.formerly.iter().map(|(tool, _)| tool)));
    tools.map(|tool| format!("turn/{tool}"))
}

/// Why a person is asked, with one more reason.
fn with_reason(guard: &Guard, reason: &str) -> Option<String> {
    Some(match &guard.asks {
        Some(asks) if asks.contains(reason) => asks.clone(),
        Some(asks) => format!("{asks}, and {reason}"),
        None => reason.into(),
    })
}

fn turn_key(step: &Step) -> Option<String> {
    turn_keys(step).next()
}

/// The keys of the same write under its former names, and those that format 1 gave it under any name.
fn former_repeat_keys(step: &Step) -> Vec<String> {
    let (Some(guard), Some(args), true) = (&step.guard, step.ask.intent.args(), step.is_write()) else {
        return Vec::new();
    };
    let former_names = guard.formerly.iter().map(|(tool, account)| (tool, account));
    let names = former_names.chain([(&guard.tool, &guard.account)]);
    let digests = || step.guard_digest.into_iter().chain([digest_as_format_1(args)]);
    let keys = digests()
        .flat_map(|digest| names.clone().map(move |(tool, account)| repeat_key(tool, account, digest)));
    keys.filter(|key| step.repeat_key.as_ref() != Some(key)).collect()
}

/// Checks the value of a `turn/` key.
pub(super) fn check_turn(value: &str) -> serde_json::Result<()> {
    serde_json::from_str::<Turn>(value).map(drop)
}

/// Checks the value of a `repeat/` key.
pub(super) fn check_latest(value: &str) -> serde_json::Result<()> {
    serde_json::from_str::<Latest>(value).map(drop)
}

impl Task {
    /// The shared keys that may name one of its calls after it has ended.
    pub fn repeat_keys(&self) -> BTreeSet<&str> {
        self.steps.iter().filter_map(|step| step.repeat_key.as_deref()).collect()
    }

    /// Whether the value of such a key does.
    pub fn is_named_in(&self, value: &str) -> bool {
        serde_json::from_str(value).is_ok_and(|latest: Latest| latest.call.task == *self.id())
    }
}

impl Driver {
    /// Sets the key of the digests by which identical calls are matched. All hosts of a store use the same one.
    pub fn set_digest_key(&mut self, key: uuid::Uuid) {
        self.digest_key = key;
    }

    pub(super) fn guard_keys(&self, id: StepId) -> BTreeSet<String> {
        let step = &self.task.steps[id];
        turn_keys(step).chain(step.repeat_key.clone()).chain(former_repeat_keys(step)).collect()
    }

    fn call_ref(&self, id: StepId) -> CallRef {
        CallRef {
            task: self.task.id().clone(),
            call: self.task.steps[id].path.call().unwrap_or_default().into(),
        }
    }

    /// Each value was checked when it was read from the store, so `None` means that the key is not set.
    fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.task.shared.get(key)?).ok()
    }

    fn write(&mut self, id: StepId, key: String, value: Option<impl Serialize>) {
        let value = value.and_then(|value| serde_json::to_string(&value).ok());
        if self.task.shared.get(&key) != value.as_ref() {
            self.change_shared(id, key, value);
        }
    }

    /// Keeps a step from its attempt if another call comes first, and says whether one does. Its keys were just read.
    pub(super) fn yields_to_other_call(&mut self, id: StepId) -> bool {
        let Some(guard) = self.task.steps[id].guard.clone() else { return false };
        self.adopt_format_1_key(id, &guard);
        let other = self.identical_call(id, &guard).or_else(|| {
            let mut turns = turn_keys(&self.task.steps[id]).filter_map(|key| self.read::<Turn>(&key));
            let turn = turns.find(|turn| turn.call != self.call_ref(id))?;
            Some((turn.call, if turn.in_doubt { Yield::Held } else { Yield::Busy }))
        });
        match other {
            Some((to, Yield::Busy)) => drop(self.busy.insert(id, to)),
            Some((to, why)) => self.record(id, Event::CallYielded { to, why }),
            None => return false,
        }
        true
    }

    /// Matches the step by the unkeyed digest for as long as a call that format 1 stored under it counts. That digest
    /// rounds numbers, so a call that it does not hold exactly is only treated as one under a former name.
    fn adopt_format_1_key(&mut self, id: StepId, guard: &Guard) {
        let step = &self.task.steps[id];
        let (Some(args), Some(own_key), true) = (step.ask.intent.args(), &step.repeat_key, step.is_write())
        else {
            return;
        };
        let digest = digest_as_format_1(args);
        if self.latest(own_key).is_none()
            && self.latest(&repeat_key(&guard.tool, &guard.account, digest)).is_some()
            && Json::from_text(&args.to_format_1_canonical()) == *args
        {
            self.record(id, Event::ArgumentsDigested { digest });
        }
    }

    fn latest(&self, key: &str) -> Option<Latest> {
        self.read(key).filter(|latest: &Latest| latest.is_current(self.now))
    }

    /// The identical call that answers for this step. With none, the step becomes the latest.
    fn identical_call(&mut self, id: StepId, guard: &Guard) -> Option<(CallRef, Yield)> {
        let key = self.task.steps[id].repeat_key.clone()?;
        let Some(latest) = self.latest(&key) else {
            self.become_latest(id, key, None, guard);
            return None;
        };
        let is_alike = latest.settings == guard.settings;
        let (why, next) = match latest.state {
            _ if latest.call == self.call_ref(id) => return None,
            Standing::Open { heard } => {
                // What is in flight under other settings is only waited for.
                let turn = turn_key(&self.task.steps[id]).and_then(|key| self.read::<Turn>(&key));
                let answers = is_alike || turn.is_none_or(|turn| turn.call != latest.call || turn.in_doubt);
                return answers.then_some((latest.call, if heard { Yield::Repeat } else { Yield::Unheard }));
            }
            Standing::Unheard { .. } if is_alike => (Yield::Unheard, self.once_heard(latest.clone(), guard)),
            Standing::Applied(until) if is_alike => {
                (Yield::Repeat, Some(Latest { state: Standing::Repeated(until), ..latest.clone() }))
            }
            _ => {
                self.become_latest(id, key, latest.unless_failed(), guard);
                return None;
            }
        };
        self.write(id, key, next);
        Some((latest.call, why))
    }

    /// A person is asked if the step `repeats` a call, or one that was made under a former name.
    fn become_latest(&mut self, id: StepId, key: String, repeats: Option<Latest>, guard: &Guard) {
        let formers = former_repeat_keys(&self.task.steps[id])
            .into_iter()
            .filter_map(|key| self.latest(&key)?.unless_failed());
        let earlier = repeats.clone().into_iter().chain(formers).next();
        if let Some(Latest { call, settings, .. }) = earlier {
            let how = if settings == guard.settings {
                "a moment ago"
            } else {
                "with other settings or credentials"
            };
            let asks = with_reason(guard, &format!("it repeats {call}, which was made {how}"));
            self.record(id, Event::CallGuarded(Box::new(Guard { asks, ..guard.clone() })));
        }
        let (call, settings, state) =
            (self.call_ref(id), guard.settings.clone(), Standing::Open { heard: true });
        self.write(id, key, Some(Latest { call, settings, state, repeats: repeats.map(Box::new) }));
    }

    /// What is left of an end that nobody had heard, once someone has.
    fn once_heard(&self, latest: Latest, guard: &Guard) -> Option<Latest> {
        if !matches!(latest.state, Standing::Unheard { applied: true, .. }) {
            return latest.unless_failed();
        }
        let state = Standing::Applied(self.now.plus(guard.repeat_window_ms));
        (guard.repeat_window_ms > 0).then_some(Latest { state, repeats: None, ..latest })
    }

    /// Says whether a process with these settings may carry the step out. One whose client waits for a step that was
    /// proposed under others takes it over, and a person is asked again.
    pub(super) fn may_carry(&mut self, id: StepId, settings: String, has_client: bool) -> bool {
        let step = &self.task.steps[id];
        let Some(guard) = step.guard.as_deref().filter(|guard| guard.settings != settings) else {
            return true;
        };
        let takes_over = has_client && !step.is_finished() && step.phase != Phase::InFlight;
        if takes_over {
            let asks = with_reason(guard, "its settings or credentials have changed since it was proposed");
            self.record(id, Event::CallGuarded(Box::new(Guard { settings, asks, ..guard.clone() })));
        }
        takes_over
    }

    /// The step's key and its entry there, while the step has it to itself.
    fn own_entry(&self, id: StepId) -> Option<(String, Latest, bool)> {
        let key = self.task.steps[id].repeat_key.as_ref()?;
        let latest = self.read(key).filter(|latest: &Latest| latest.call == self.call_ref(id))?;
        let Standing::Open { heard } = latest.state else { return None };
        Some((key.clone(), latest, heard))
    }

    /// Notes whether anyone is waiting for the step's end. If not, the next identical call is given it.
    pub(super) fn set_heard(&mut self, id: StepId, heard: bool) {
        if let Some((key, latest, _)) = self.own_entry(id) {
            self.write(id, key, Some(Latest { state: Standing::Open { heard }, ..latest }));
        }
    }

    /// Goes with each attempt, in the same atomic write.
    pub(super) fn take_turn(&mut self, id: StepId) {
        if let Some(((key, latest, _), guard)) = self.own_entry(id).zip(self.task.steps[id].guard.clone()) {
            self.write(id, key, Some(Latest { settings: guard.settings.clone(), ..latest }));
        }
        if let Some(key) = turn_key(&self.task.steps[id]) {
            self.write(id, key, Some(Turn { call: self.call_ref(id), in_doubt: false }));
        }
    }

    /// Keeps the step's keys true. A task that a person has ended holds nothing up any more.
    pub(super) fn keep_guard(&mut self, id: StepId) {
        let step = &self.task.steps[id];
        let Some(guard) = step.guard.clone() else { return };
        let is_over = step.is_finished() || matches!(self.task.course, Course::Ended(_));
        let (in_flight, applied) = (step.phase == Phase::InFlight, step.applied.is_some());
        // After "it did not happen" the next try is no repeat, and is simply made.
        let is_news = applied
            || (step.is_finished()
                && step.attempts.iter().all(|attempt| attempt.fate != Fate::Absent)
                && step.yielded.is_none());
        let is_own = |key: &String| self.read(key).is_some_and(|turn: Turn| turn.call == self.call_ref(id));
        if let Some(key) = turn_key(step).filter(is_own) {
            let keeps_it = !is_over && (in_flight || step.in_doubt());
            self.write(id, key, keeps_it.then(|| Turn { call: self.call_ref(id), in_doubt: !in_flight }));
        }
        if let Some((key, latest, heard)) = is_over.then(|| self.own_entry(id)).flatten() {
            let ended =
                Latest { state: Standing::Unheard { applied, until: self.now.plus(UNHEARD_MS) }, ..latest };
            let next = if is_news && !heard { Some(ended) } else { self.once_heard(ended, &guard) };
            self.write(id, key, next);
        }
    }
}
