//! A JSON object that is taken apart one level at a time.

use indexmap::IndexMap;
use onceward::Json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Its values stay text until they are looked into, so that the order of keys and the digits of numbers pass through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Object(pub IndexMap<String, Json>);

fn encode(value: impl Serialize) -> Json {
    serde_json::to_string(&value).map_or_else(|_| Json::null(), |text| Json::from_text(&text))
}

impl Object {
    pub fn raw(&self, key: &str) -> Option<&Json> {
        self.0.get(key).filter(|value| value.as_str() != "null")
    }

    pub fn has(&self, key: &str) -> bool {
        self.raw(key).is_some()
    }

    /// Nothing, unless the key is there with a value of this type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.raw(key)?.decode().ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key)
    }

    pub fn is(&self, key: &str, text: &str) -> bool {
        self.text(key).is_some_and(|own| own == text)
    }

    /// Empty, unless the key is there with an object.
    pub fn object(&self, key: &str) -> Self {
        self.get(key).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(key.into(), encode(value));
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    pub fn set_default(&mut self, key: &str, value: impl Serialize) {
        if !self.has(key) {
            self.set(key, value);
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.shift_remove(key)
    }

    /// Changes the object under a key. One that is then empty is left out.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        let mut inner = self.object(key);
        change(&mut inner);
        if inner.0.is_empty() { drop(self.take(key)) } else { self.set(key, inner) }
    }

    pub fn json(&self) -> Json {
        encode(self)
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Json::from(value).decode().unwrap_or_default()
    }
}
