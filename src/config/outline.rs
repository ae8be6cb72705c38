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
    let headings = root["properties"].as_object()?.iter().filter_map(|(key, schema)| {
        let (heading, table) = section(key, schema, &root)?;
        table["properties"].get(name).map(|_| heading)
    });
    let headings: Vec<_> = headings.collect();
    (!headings.is_empty()).then(|| format!("`{name}` belongs under {}", headings.join(" or ")))
}

/// How a top-level key that holds tables is written as a heading.
pub(super) fn heading_of(key: &KeyPath) -> Option<String> {
    let [Segment::Key(name)] = &key.0[..] else { return None };
    let root = Config::schema().to_value();
    section(name, root["properties"].get(name)?, &root).map(|(heading, _)| heading)
}

/// The heading of a top-level key, and the schema of the table under it.
fn section<'a>(key: &str, schema: &'a Value, root: &'a Value) -> Option<(String, &'a Value)> {
    let forms = [
        (format!("[{key}]"), schema),
        (format!("[[{key}]]"), &schema["items"]),
        (format!("[{key}.NAME]"), &schema["additionalProperties"]),
    ];
    forms.into_iter().find_map(|(heading, schema)| {
        let table = shapes(schema, root).into_iter().find(|it| it.get("properties").is_some())?;
        Some((heading, table))
    })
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
