//! Parses a Jolokia request from its JSON form.

use serde_json::{Map, Value};

use super::name::ObjectName;

/// The longest object name, which bounds the work of matching it against each bean.
const NAME_LEN_MAX: usize = 4096;

/// One request, or one part of a bulk request.
pub struct Query {
    /// The request, in the form in which the answer echoes it.
    pub echo: Map<String, Value>,
    pub kind: Result<Kind, Fault>,
}

pub enum Kind {
    Version,
    Search(ObjectName),
    Read(ReadRequest),
}

pub struct ReadRequest {
    pub name: ObjectName,
    /// The requested attributes. An empty list requests all of them.
    pub attributes: Vec<String>,
    /// True if one attribute was named outside a list, so that its value is returned without its name.
    pub is_bare: bool,
    pub ignores_errors: bool,
}

/// An error as Java would report it.
pub struct Fault {
    pub status: u16,
    pub class: &'static str,
    pub message: String,
}

impl Fault {
    fn illegal(message: impl Into<String>) -> Self {
        Self { status: 400, class: "java.lang.IllegalArgumentException", message: message.into() }
    }
}

impl Query {
    pub fn new(asked: Value, ignores_errors: bool) -> Self {
        let kind = Kind::of(&asked, ignores_errors);
        let repeated = ["mbean", "attribute", "operation", "type"]
            .map(|key| Some((key.to_owned(), asked.get(key)?.clone())));
        let mut echo: Map<String, Value> = repeated.into_iter().flatten().collect();
        // Metricbeat looks its mappings up by the canonical name.
        if let Ok(Kind::Search(name) | Kind::Read(ReadRequest { name, .. })) = &kind {
            echo.insert("mbean".into(), name.to_string().into());
        }
        Self { echo, kind }
    }
}

impl Kind {
    fn of(asked: &Value, ignores_errors: bool) -> Result<Self, Fault> {
        let name = || {
            let text = asked["mbean"].as_str().ok_or_else(|| Fault::illegal("the request names no mbean"))?;
            if text.len() > NAME_LEN_MAX {
                return Err(Fault::illegal(format!("an object name may have {NAME_LEN_MAX} bytes")));
            }
            ObjectName::parse(text).ok_or_else(|| Fault::illegal(format!("{text} is no object name")))
        };
        let refuse = |message: String| Fault { status: 403, class: "java.lang.SecurityException", message };
        match asked["type"].as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
            _ if !asked["target"].is_null() => Err(refuse("this broker is no JMX proxy".into())),
            "version" => Ok(Self::Version),
            "search" => Ok(Self::Search(name()?)),
            "read" if asked["path"].as_str().is_some_and(|path| !path.is_empty()) => {
                Err(Fault::illegal("inner paths are not supported"))
            }
            "read" => {
                let attribute = &asked["attribute"];
                let listed = attribute.as_array().map_or(std::slice::from_ref(attribute), Vec::as_slice);
                let mut attributes: Vec<String> =
                    listed.iter().filter_map(Value::as_str).map(str::to_owned).collect();
                attributes.sort();
                attributes.dedup();
                let option = &asked["config"]["ignoreErrors"];
                let ignores_errors = ignores_errors || option == true || option == "true";
                Ok(Self::Read(ReadRequest {
                    name: name()?,
                    attributes,
                    is_bare: attribute.is_string(),
                    ignores_errors,
                }))
            }
            // This operation changes nothing, and returns what the attribute has.
            "exec"
                if asked["operation"]
                    .as_str()
                    .is_some_and(|it| it.trim_end_matches("()") == "healthStatus") =>
            {
                let attributes = vec!["CurrentStatus".into()];
                Ok(Self::Read(ReadRequest { name: name()?, attributes, is_bare: true, ignores_errors }))
            }
            kind @ ("write" | "exec") => Err(refuse(format!(
                "Jolokia is read-only here, so there is no {kind}: see /api/destinations"
            ))),
            kind => Err(Fault::illegal(format!("the type {kind:?} is not one of read, search and version"))),
        }
    }
}
