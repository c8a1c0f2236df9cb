//! Between a task's events and the store: large values are stored as differences, and secrets sealed.
//!
//! Either takes the place of the value, as `{"$onceward":{…}}`, so a store needs to know of neither.

mod delta;
mod key;
mod secrets;
mod value_set;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use foldhash::HashMap;
use onceward_core::{Content, Event, Json, Record};
use serde::{Deserialize, Serialize};

use self::key::NO_KEY;
pub use self::key::SecretKey;
use self::secrets::Secrets;
use crate::Error;

const MARKER: &str = r#"{"$onceward":"#;
/// Smaller values are stored as they are.
const MIN_DELTA_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
enum Wrapper {
    #[serde(rename = "$onceward")]
    Wrapped(Packed),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Packed {
    /// Content that happens to start with the marker.
    Plain(String),
    /// In base 64, the difference from the last large value in its place.
    Delta(String),
    /// The content encrypted, in base 64, and the content with its secrets masked.
    Sealed(String, String),
}

/// What is made of a sealed value on reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Masked,
    Unsealed,
}

/// Packs or unpacks one task's records, in order from its first.
#[derive(Default)]
pub(crate) struct Packer {
    /// The last large value in each place: a step's name, and whether it is what the step was asked.
    earlier: HashMap<(String, bool), Json>,
    secrets: Secrets,
    key: Option<SecretKey>,
    /// Whether a field became secret after the task started, so that earlier records have it in clear.
    has_late_secrets: bool,
    has_started: bool,
}

struct Piece<'a>(Content<'a>);

impl Piece<'_> {
    fn text(&self) -> &str {
        match &self.0 {
            Content::Value(json) => json.as_str(),
            Content::Text(text) => text,
        }
    }

    fn set(&mut self, text: String) {
        match &mut self.0 {
            Content::Value(json) => **json = Json::from_text(&text),
            Content::Text(own) => **own = text,
        }
    }

    fn wrap(&mut self, packed: Packed) -> Result<(), String> {
        serde_json::to_string(&Wrapper::Wrapped(packed))
            .map(|text| self.set(text))
            .map_err(|error| error.to_string())
    }

    fn large(&self) -> Option<Json> {
        if let Content::Value(json) = &self.0 {
            (json.as_str().len() >= MIN_DELTA_BYTES).then(|| Json::clone(json))
        } else {
            None
        }
    }
}

/// Gives `visit` each piece of a record's content, with the record's place.
fn each_piece(
    record: &mut Record,
    mut visit: impl FnMut(Piece<'_>, &dyn Fn() -> (String, bool)) -> Result<(), String>,
) -> Result<(), Error> {
    let (path, is_asked, mut result) =
        (&record.step, matches!(record.event, Event::StepReached { .. }), Ok(()));
    let place = || (path.as_ref().map_or("", |path| path.name()).to_owned(), is_asked);
    record.event.visit_content(&mut |content| {
        result = std::mem::replace(&mut result, Ok(())).and_then(|()| visit(Piece(content), &place))
    });
    result.map_err(|problem| Error::Packed { seq: record.seq, problem })
}

impl Packer {
    pub fn new(key: Option<SecretKey>) -> Self {
        Self { key, ..Self::default() }
    }

    /// Treats these fields as secret from the first record on.
    pub fn with_secret_names(mut self, names: &[String]) -> Self {
        self.declare_late_secrets(names);
        self
    }

    fn declare_late_secrets(&mut self, names: &[String]) {
        self.secrets.declare(names);
        self.has_late_secrets |= !names.is_empty();
    }

    /// Takes the names that a log declares after its start. Call it before unpacking the log's first record.
    pub fn scan_secret_names(&mut self, log: &[Record]) {
        for record in log {
            if let Event::SecretsDeclared { names } = &record.event {
                self.declare_late_secrets(names);
            }
        }
    }

    /// Whether it has packed or unpacked a record.
    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn has_secret_names(&self, names: &[String]) -> bool {
        self.secrets.has_all(names)
    }

    /// Masks the secrets that it has seen in a message.
    pub fn mask_message(&self, message: String) -> String {
        self.secrets.mask_text(&message).unwrap_or(message)
    }

    /// Learns the secrets of a record that is not packed.
    pub fn learn_secrets(&mut self, record: &mut Record) {
        self.has_started = true;
        self.secrets.learn(&mut record.event);
    }

    fn mask_record(&self, record: &mut Record) {
        record.event.visit_content(&mut |content| {
            self.secrets.mask(&content).map_or((), |masked| Piece(content).set(masked))
        });
    }

    pub fn has_secrets(&self) -> bool {
        self.secrets.are_declared()
    }

    /// Whether a value has any of the task's secrets in it.
    pub fn would_seal(&self, value: &Json) -> bool {
        self.secrets.mask(&Content::Value(&mut value.clone())).is_some()
    }

    /// Whether a stored record can be read only together with those before it.
    pub fn needs_history(record: &mut Record) -> bool {
        let mut needs = false;
        record.event.visit_content(&mut |content| needs |= Piece(content).text().starts_with(MARKER));
        needs
    }

    /// Turns a record into what is stored. For a task with secrets, gives what may be shown of it.
    pub fn pack(&mut self, record: &mut Record) -> Result<Option<Record>, Error> {
        self.learn_secrets(record);
        let mut shown = self.has_secrets().then(|| record.clone());
        shown.iter_mut().for_each(|shown| self.mask_record(shown));
        each_piece(record, |mut piece, place| {
            if let Some(masked) = self.secrets.mask(&piece.0) {
                let sealed = self.key.as_ref().ok_or(NO_KEY)?.seal(piece.text())?;
                return piece.wrap(Packed::Sealed(BASE64_STANDARD.encode(sealed), masked));
            }
            let earlier = piece.large().and_then(|value| self.earlier.insert(place(), value));
            match earlier.and_then(|earlier| delta::make(earlier.as_str(), piece.text())) {
                Some(delta) => piece.wrap(Packed::Delta(BASE64_STANDARD.encode(delta))),
                None if piece.text().starts_with(MARKER) => piece.wrap(Packed::Plain(piece.text().into())),
                None => Ok(()),
            }
        })?;
        Ok(shown)
    }

    /// Turns what is stored back into its record.
    pub fn unpack(&mut self, record: &mut Record, reading: Reading) -> Result<(), Error> {
        each_piece(record, |mut piece, place| {
            if piece.text().starts_with(MARKER) {
                let decode = |text: String| BASE64_STANDARD.decode(text).map_err(|error| error.to_string());
                let Wrapper::Wrapped(packed) =
                    serde_json::from_str(piece.text()).map_err(|error| error.to_string())?;
                match packed {
                    Packed::Plain(text) => piece.set(text),
                    Packed::Delta(delta) => piece.set(delta::apply(
                        self.earlier.get(&place()).ok_or("what it differs from is missing")?.as_str(),
                        &decode(delta)?,
                    )?),
                    Packed::Sealed(sealed, masked) => {
                        let key = (reading == Reading::Unsealed)
                            .then(|| self.key.as_ref().ok_or(NO_KEY))
                            .transpose()?;
                        piece.set(if let Some(key) = key { key.open(&decode(sealed)?)? } else { masked });
                        return Ok(());
                    }
                }
            }
            self.earlier.extend(piece.large().map(|value| (place(), value)));
            Ok(())
        })?;
        self.learn_secrets(record);
        if self.has_late_secrets && reading == Reading::Masked {
            self.mask_record(record);
        }
        Ok(())
    }

    /// Unpacks and folds a log a record at a time, so that its large values are never all in memory.
    pub fn fold(&mut self, log: Vec<Record>, reading: Reading) -> Result<Option<onceward_core::Task>, Error> {
        let mut task: Option<onceward_core::Task> = None;
        self.scan_secret_names(&log);
        for mut record in log {
            self.unpack(&mut record, reading)?;
            match &mut task {
                Some(task) => task.apply(&record)?,
                None => task = Some(onceward_core::Task::fold([&record])?),
            }
        }
        Ok(task)
    }
}
