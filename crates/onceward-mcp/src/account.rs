//! Which server an entry reaches, and as which account, in words that hold for every gateway of a store.
//!
//! Settings that the store has seen mean what they meant then, under any name. New ones carry on what their entry was.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use onceward::{Error, Runtime};
use onceward_flow::ToolFile;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::hash;

/// The ids of a server, and of an account.
type Pair = (String, String);

#[derive(Clone)]
pub(crate) struct Account {
    pub server: String,
    pub id: String,
    /// What stands for the entry exactly as it is.
    pub settings: String,
    /// What it may have been before an edit that left nothing to know it by.
    pub formerly: Arc<[Pair]>,
}

/// Two notes: what some settings stand for, and which settings an entry last had.
struct Trail {
    settings: String,
    entry: String,
    before: Option<String>,
}

impl Trail {
    /// No task's log has the salt, so none helps to guess a secret.
    async fn new(notes: &Runtime, salt: &str, settings: Value, entry: Value) -> Result<Self, Error> {
        let [settings, entry] =
            [settings, entry].map(|what| format!("account/{}", hash(json!([salt, what]))));
        Ok(Self { before: notes.note(&entry).await?, settings, entry })
    }

    async fn follow(&self, notes: &Runtime) -> Result<String, Error> {
        let inherited = match &self.before {
            Some(before) => notes.note(before).await?,
            None => None,
        };
        let id =
            notes.note_once(&self.settings, &inherited.unwrap_or_else(|| hash(json!(self.settings)))).await?;
        notes.change_note(&self.entry, |_| self.settings.clone()).await.map(|_| id)
    }
}

/// What the store remembers of one file.
#[derive(Default, Serialize, Deserialize)]
struct Past {
    ever: BTreeSet<Pair>,
    /// By name: each entry as it last was.
    entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    pair: Pair,
    settings: String,
    /// Those whose settings left the file just when this name came.
    came_for: BTreeSet<Pair>,
}

impl Past {
    fn read(note: Option<&str>) -> Result<Self, serde_json::Error> {
        note.map_or_else(|| Ok(Self::default()), serde_json::from_str)
    }

    fn followed_by(mut self, mut entries: BTreeMap<String, Entry>) -> Self {
        let has_left = |old: &&Entry| entries.values().all(|new| new.settings != old.settings);
        let left: BTreeSet<Pair> =
            self.entries.values().filter(has_left).map(|old| old.pair.clone()).collect();
        for (name, entry) in &mut entries {
            let old = self
                .entries
                .get(name)
                .or_else(|| self.entries.values().find(|old| old.settings == entry.settings));
            entry.came_for = old.map_or(&left, |old| &old.came_for).clone();
            self.ever.insert(entry.pair.clone());
        }
        Self { entries, ..self }
    }

    fn accounts(&self) -> HashMap<String, Account> {
        let gone = self.ever.iter().filter(|&pair| self.entries.values().all(|entry| entry.pair != *pair));
        let account = |Entry { pair, settings, came_for }: &Entry| Account {
            server: pair.0.clone(),
            id: pair.1.clone(),
            settings: settings.clone(),
            formerly: gone.clone().cloned().chain(came_for.clone()).filter(|other| other != pair).collect(),
        };
        self.entries.iter().map(|(name, entry)| (name.clone(), account(entry))).collect()
    }
}

/// The account of each entry, by its name.
pub(crate) async fn accounts(notes: &Runtime, file: &ToolFile) -> Result<HashMap<String, Account>, Error> {
    let (salt, mut trails) =
        (notes.note_once("account/salt", &Uuid::new_v4().to_string()).await?, Vec::new());
    for entry in file.servers().iter().filter_map(|(_, entry)| entry.as_ref().ok()) {
        let (identity, place) = (entry.identity(), json!([file.path().to_string_lossy(), entry.name]));
        let server = Trail::new(notes, &salt, json!(identity), place.clone()).await?.follow(notes).await?;
        let all = json!(entry.settings(file.path().parent().unwrap_or(file.path())));
        trails.push((&entry.name, server, Trail::new(notes, &salt, all, json!([place, "account"])).await?));
    }
    // Credentials that stand side by side are two accounts, whatever they once were. The entry that has not changed keeps its own.
    trails
        .sort_by_key(|(.., trail)| (trail.before.as_ref() != Some(&trail.settings), trail.before.is_none()));
    let (mut found, mut owners) = (BTreeMap::new(), HashMap::new());
    for (name, server, trail) in trails {
        let mut id = trail.follow(notes).await?;
        while *owners.entry(id.clone()).or_insert_with(|| trail.settings.clone()) != trail.settings {
            id = notes.change_note(&trail.settings, |_| hash(json!([id, trail.settings]))).await?;
        }
        let settings = hash(json!(trail.settings));
        found.insert(name.clone(), Entry { pair: (server, id), settings, came_for: BTreeSet::new() });
    }
    let name = format!("account/{}", hash(json!(file.path().to_string_lossy())));
    // A note that cannot be decoded stays as it is: without it, an unknown outcome would no longer block its tool.
    let update = |note: Option<&str>| match Past::read(note) {
        Ok(past) => json!(past.followed_by(found.clone())).to_string(),
        Err(_) => note.unwrap_or_default().into(),
    };
    let past = Past::read(Some(&notes.change_note(&name, update).await?)).map_err(|error| {
        Error::Flow(format!("the store's note `{name}`, of this file's accounts, cannot be decoded: {error}"))
    })?;
    Ok(past.accounts())
}
