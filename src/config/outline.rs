//! What the JSON Schema knows of a key, for diagnostics that serde cannot give.

use serde_json::Value;

use super::problem::Segment;
use super::{Config, KeyPath};

/// The words that a key takes, if it takes nothing else.
pub(super) fn choices_at(key: &KeyPath) -> Vec<String> {
    let root = Config::schema().to_value();
    let shapes = key.0.iter().fold(shapes(&root, &root), |outer, segment| {
        let inner = outer.into_iter().map(|shape| match segment {
            Segment::Key(name) => {
                shape["properties"].get(name).unwrap_or(&shape["additionalProperties"])
            }
            Segment::Index(_) => &shape["items"],
        });
        inner.filter(|inner| inner.is_object()).flat_map(|inner| shapes(inner, &root)).collect()
    });
    let words = shapes.into_iter().filter(|shape| shape["type"] != "null").map(|shape| {
        let list = shape["enum"].as_array().map(Vec::as_slice);
        list.or(shape.get("const").map(std::slice::from_ref))
    });
    let words = words.collect::<Option<Vec<_>>>().unwrap_or_default();
    words.into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

/// Where a key that is unknown at `found` would be valid. In TOML it is easy to add a line under
/// the wrong heading.
pub(super) fn home_of(name: &str, found: &KeyPath) -> Option<String> {
    let root = Config::schema().to_value();
    if root["properties"].get(name).is_some() {
        return Some(format!("`{name}` belongs at the top of the file, above every [table]"));
    }
    // Deeper down, a likeness of names is chance.
    if found.0.len() > 3 {
        return None;
    }
    let has_key = |table: &Value| {
        table.is_object()
            && shapes(table, &root).iter().any(|it| it["properties"].get(name).is_some())
    };
    let headings = root["properties"].as_object()?.iter().filter_map(|(key, table)| {
        (has_key(table).then(|| format!("[{key}]")))
            .or_else(|| has_key(&table["items"]).then(|| format!("[[{key}]]")))
            .or_else(|| has_key(&table["additionalProperties"]).then(|| format!("[{key}.NAME]")))
    });
    let headings: Vec<_> = headings.collect();
    (!headings.is_empty()).then(|| format!("`{name}` belongs under {}", headings.join(" or ")))
}

/// The alternatives of a schema, with references followed.
fn shapes<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    if let Some(target) = schema["$ref"].as_str().and_then(|link| root.pointer(&link[1..])) {
        return shapes(target, root);
    }
    match ["anyOf", "oneOf", "allOf"].iter().find_map(|word| schema[word].as_array()) {
        Some(alternatives) => alternatives.iter().flat_map(|one| shapes(one, root)).collect(),
        None => vec![schema],
    }
}
