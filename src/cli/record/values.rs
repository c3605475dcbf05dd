//! Typed values in JSON. JSON has fewer types than JMS, so a second tree of the same shape names them.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value as Json};

use crate::message::Value;

pub fn object(entries: BTreeMap<String, Value>) -> Json {
    entries.into_iter().map(|(key, value)| (key, to_json(value))).collect()
}

pub fn to_json(value: Value) -> Json {
    // Converting through text keeps a float from growing digits that it never had. JSON has no number for NaN
    // or infinity.
    let number = |text: String| text.parse().map_or(Json::String(text), Json::Number);
    match value {
        Value::Null => Json::Null,
        Value::Bool(value) => value.into(),
        Value::Byte(value) => value.into(),
        Value::Short(value) => value.into(),
        Value::Int(value) => value.into(),
        Value::Long(value) => value.into(),
        Value::Float(value) => number(format!("{value:?}")),
        Value::Double(value) if value.is_finite() => value.into(),
        Value::Double(value) => value.to_string().into(),
        Value::Char(unit) => String::from_utf16_lossy(&[unit]).into(),
        Value::String(text) => text.into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::List(values) => values.into_iter().map(to_json).collect(),
        Value::Map(entries) => object(entries),
    }
}

/// Names the types that JSON does not show. The result is null if there are none.
pub fn types_of(value: &Value) -> Json {
    Json::from(match value {
        Value::Null | Value::Bool(_) | Value::String(_) => return Json::Null,
        Value::Byte(_) => "byte",
        Value::Short(_) => "short",
        Value::Int(_) => "int",
        Value::Long(_) => "long",
        Value::Float(_) => "float",
        Value::Double(_) => "double",
        Value::Char(_) => "char",
        Value::Bytes(_) => "bytes",
        Value::List(values) => return types_of_list(values),
        Value::Map(entries) => return types_of_map(entries),
    })
}

pub fn types_of_list(values: &[Value]) -> Json {
    let types: Vec<_> = values.iter().map(types_of).collect();
    if types.iter().all(Json::is_null) { Json::Null } else { types.into() }
}

pub fn types_of_map(entries: &BTreeMap<String, Value>) -> Json {
    let types = entries.iter().map(|(key, value)| (key.clone(), types_of(value)));
    let types: Map<_, _> = types.filter(|(_, name)| !name.is_null()).collect();
    if types.is_empty() { Json::Null } else { types.into() }
}

/// Reads a value. Without a type, a whole number is an `int` if it fits and otherwise a `long`.
pub fn from_json(json: Json, types: &Json) -> anyhow::Result<Value> {
    Ok(match (json, types) {
        (Json::Null, _) => Value::Null,
        (json, Json::String(name)) => {
            let name = name.trim().to_ascii_lowercase();
            typed(&json, &name)?.with_context(|| format!("{json} is not of type {name}"))?
        }
        (Json::Array(values), Json::Null | Json::Array(_)) => Value::List(list_from_json(values, types)?),
        (Json::Object(entries), Json::Null | Json::Object(_)) => Value::Map(map_from_json(entries, types)?),
        (Json::Bool(value), Json::Null) => value.into(),
        (Json::String(text), Json::Null) => text.into(),
        (Json::Number(number), Json::Null) => match number.as_i64() {
            Some(whole) => i32::try_from(whole).map_or(whole.into(), Value::Int),
            None => number.as_f64().filter(|_| number.is_f64()).context("it is too large for a long")?.into(),
        },
        _ => bail!("its type must be a name, or have the shape of the value"),
    })
}

pub fn list_from_json(values: Vec<Json>, types: &Json) -> anyhow::Result<Vec<Value>> {
    let read = |(index, json)| from_json(json, &types[index]).with_context(|| format!("element {index}"));
    values.into_iter().enumerate().map(read).collect()
}

pub fn map_from_json(entries: Map<String, Json>, types: &Json) -> anyhow::Result<BTreeMap<String, Value>> {
    if let Some(stray) =
        types.as_object().into_iter().flatten().map(|(key, _)| key).find(|key| !entries.contains_key(*key))
    {
        bail!("{stray:?} has a type, but no value");
    }
    let read = |(key, json): (String, Json)| {
        let value = from_json(json, &types[&key]).with_context(|| format!("{key:?}"))?;
        Ok((key, value))
    };
    entries.into_iter().map(read).collect()
}

/// Returns `None` if the value does not fit the type.
fn typed(json: &Json, name: &str) -> anyhow::Result<Option<Value>> {
    fn number<T: FromStr + Into<Value>>(json: &Json) -> Option<Value> {
        json.as_str().map_or_else(|| json.to_string().parse(), str::parse).ok().map(T::into)
    }
    let text = json.as_str();
    Ok(match name {
        "string" => text.map(Value::from),
        "boolean" => json.as_bool().map(Value::from),
        "byte" => number::<i8>(json),
        "short" => number::<i16>(json),
        "int" => number::<i32>(json),
        "long" => number::<i64>(json),
        "float" => number::<f32>(json).filter(|_| json.as_f64().is_none_or(|it| (it as f32).is_finite())),
        "double" => number::<f64>(json),
        "char" => text.and_then(|text| match text.encode_utf16().take(2).collect::<Vec<_>>()[..] {
            [unit] => Some(Value::Char(unit)),
            _ => None,
        }),
        "bytes" => text.and_then(|text| BASE64_STANDARD.decode(text).ok()).map(Value::from),
        _ => bail!("{name:?} is not string, boolean, byte, short, int, long, float, double, char or bytes"),
    })
}
