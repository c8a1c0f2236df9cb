//! Made-up values that have what a flow reads, for running it against a simulated world.

use serde_json::{Value, json};

use crate::model::{Kind, Model};

/// Gives `value` all that is read below the path `root`. Each leaf is 1, which serves as a number, a truth and text.
fn shape(model: &Model, root: &str, value: &mut Value) {
    let root = format!("{root}.");
    for path in model.shapes.iter().filter_map(|path| path.strip_prefix(&root)) {
        let leaf = path.split('.').take(100).fold(&mut *value, |value, name| match name {
            "[]" => {
                if !value.is_array() {
                    *value = json!([1]);
                }
                &mut value[0]
            }
            name => {
                if !value.is_object() {
                    *value = json!({});
                }
                &mut value[name]
            }
        });
        if leaf.is_null() {
            *leaf = 1.into();
        }
    }
}

pub(crate) fn outputs(model: &Model, action: &str) -> Vec<Value> {
    let given = model
        .actions
        .get(action)
        .map(|action| action.examples.clone())
        .filter(|examples| !examples.is_empty());
    given.unwrap_or_else(|| {
        let mut output = json!({});
        model
            .calls()
            .filter(|call| call.action == action)
            .for_each(|call| shape(model, &format!("steps.{}", call.name), &mut output));
        vec![output]
    })
}

pub(crate) fn input(model: &Model) -> Value {
    let example = |kind| match kind {
        "string" => json!("example"),
        "boolean" => json!(true),
        "object" => json!({}),
        "array" | "list" => json!([1]),
        _ => json!(1),
    };
    let mut input = model
        .input
        .declared
        .iter()
        .flatten()
        .map(|(name, field)| (name.clone(), example(field.kind.0)))
        .collect();
    shape(model, "input", &mut input);
    input
}

pub(crate) fn signals(model: &Model) -> Vec<(String, Value)> {
    let example = |step: &Kind| {
        let (Kind::WaitFor { signal, .. }, mut data) = (step, json!({})) else { return None };
        shape(model, &format!("steps.{signal}"), &mut data);
        Some((signal.clone(), data))
    };
    model.all_steps().into_iter().filter_map(example).collect()
}
