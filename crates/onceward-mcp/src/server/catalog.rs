//! All that a server lists of one kind.

use std::collections::HashMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::link::Link;
use crate::wire::{Caller, Object};

const MAX_PAGES: usize = 1000;

/// Something that servers list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub method: &'static str,
    /// The result's key for the items.
    pub field: &'static str,
    pub capability: &'static str,
    /// The key that tells the items apart.
    pub key: &'static str,
}

pub(crate) const TOOLS: Kind =
    Kind { method: "tools/list", field: "tools", capability: "tools", key: "name" };
pub(crate) const PROMPTS: Kind =
    Kind { method: "prompts/list", field: "prompts", capability: "prompts", key: "name" };
pub(crate) const RESOURCES: Kind =
    Kind { method: "resources/list", field: "resources", capability: "resources", key: "uri" };
pub(crate) const TEMPLATES: Kind = Kind {
    method: "resources/templates/list",
    field: "resourceTemplates",
    capability: "resources",
    key: "uriTemplate",
};
pub(crate) const KINDS: [Kind; 4] = [TOOLS, PROMPTS, RESOURCES, TEMPLATES];

#[derive(Default)]
pub(crate) struct Catalog {
    /// Each page's result less its items and cursor, and those items.
    pub pages: Vec<(Object, Vec<Arc<Object>>)>,
    pub by_key: HashMap<String, Arc<Object>>,
}

/// Removes and decodes the field `key` of `page`. Returns `None` only if it is missing or null.
fn take_field<T: DeserializeOwned>(page: &mut Object, key: &str) -> Result<Option<T>, String> {
    let value = page.take(key).map_or(Ok(None), |value| value.decode());
    value.map_err(|error| format!("its `{key}` cannot be decoded: {error}"))
}

impl Catalog {
    pub(super) async fn fetch(link: &Arc<Link>, kind: Kind, mut params: Object) -> Result<Self, String> {
        let mut catalog = Self::default();
        if !link.about().object("capabilities").has(kind.capability) {
            return Ok(catalog);
        }
        while catalog.pages.len() < MAX_PAGES {
            let reply = link.request(kind.method, params.clone(), &Caller::default(), None).await;
            let mut page =
                reply.map_err(|(_, why)| why)?.map_err(|error| error.text("message").unwrap_or_default())?;
            let items: Vec<Arc<Object>> = take_field(&mut page, kind.field)?.unwrap_or_default();
            catalog.by_key.extend(items.iter().filter_map(|item| Some((item.text(kind.key)?, item.clone()))));
            // An empty cursor is a cursor.
            let cursor = take_field::<String>(&mut page, "nextCursor")?;
            catalog.pages.push((page, items));
            match cursor {
                Some(cursor) if !params.is("cursor", &cursor) => params.set("cursor", cursor),
                _ => return Ok(catalog),
            }
        }
        Err(format!("it lists more than {MAX_PAGES} pages"))
    }
}
