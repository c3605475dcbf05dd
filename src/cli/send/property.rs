//! `--property NAME=VALUE`.

use std::str::FromStr;

use crate::message::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Property {
    pub name: String,
    pub value: Value,
}

impl FromStr for Property {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE or NAME:TYPE=VALUE")?;
        let (name, value) = match name.rsplit_once(':') {
            Some((name, type_name)) => (name, typed(&type_name.trim().to_ascii_lowercase(), value)?),
            None => (name, inferred(value)),
        };
        match name.trim() {
            "" => Err("the property needs a name".into()),
            "JMSXGroupID" => Err("this is a header: use --group".into()),
            "JMSCorrelationID" => Err("this is a header: use --correlation-id".into()),
            "JMSType" => Err("this is a header: use --type".into()),
            name => Ok(Self { name: name.into(), value }),
        }
    }
}

fn typed(type_name: &str, text: &str) -> Result<Value, String> {
    fn parse<T: FromStr + Into<Value>>(text: &str) -> Option<Value> {
        text.trim().to_ascii_lowercase().parse::<T>().ok().map(T::into)
    }
    let value = match type_name {
        "string" => Some(text.into()),
        "boolean" | "bool" => parse::<bool>(text),
        "byte" => parse::<i8>(text),
        "short" => parse::<i16>(text),
        "int" => parse::<i32>(text),
        "long" => parse::<i64>(text),
        "float" => parse::<f32>(text),
        "double" => parse::<f64>(text),
        _ => {
            return Err(format!(
                "{type_name:?} is not string, boolean, byte, short, int, long, float or double"
            ));
        }
    };
    value.ok_or_else(|| format!("{text:?} is not of type {type_name}"))
}

/// Infers a value's type. The text stays a string if a number would lose something, such as the zeros of 007
/// or some of 20 digits.
fn inferred(text: &str) -> Value {
    fn exactly<T: FromStr + ToString + Into<Value>>(text: &str) -> Option<Value> {
        text.parse::<T>().ok().filter(|value| value.to_string() == text).map(T::into)
    }
    let decimal = || {
        let (whole, fraction) = text.split_once('.').filter(|(_, fraction)| !fraction.is_empty())?;
        exactly::<f64>(format!("{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.'))
            .filter(|_| fraction.bytes().chain(whole.bytes().last()).all(|byte| byte.is_ascii_digit()))
    };
    let integer = || exactly::<i32>(text).or_else(|| exactly::<i64>(text));
    exactly::<bool>(text).or_else(integer).or_else(decimal).unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<Value, String> {
        text.parse::<Property>().map(|property| property.value)
    }

    #[test]
    fn a_value_is_a_number_only_if_nothing_is_lost() {
        assert_eq!(value("a=-5"), Ok(Value::Int(-5)));
        assert_eq!(value("a=5000000000"), Ok(Value::Long(5_000_000_000)));
        assert_eq!(value("a=0.80"), Ok(Value::Double(0.8)));
        assert_eq!(value("a=2.0"), Ok(Value::Double(2.0)));
        assert_eq!(value("a=true"), Ok(Value::Bool(true)));
        for text in
            ["007", "+49", "1e3", "NaN", "inf.0", "1.", "1..", "1.2.3", "99999999999999999999", "", "b=c"]
        {
            assert_eq!(value(&format!("a={text}")), Ok(text.into()));
        }
    }

    #[test]
    fn a_type_overrides_the_look_of_a_value() {
        assert_eq!(value("zip:String=12345"), Ok("12345".into()));
        assert_eq!(value("n : long = 5"), Ok(Value::Long(5)));
        assert_eq!(value("n:byte=300"), Err("\"300\" is not of type byte".into()));
        assert!(value("n:number=3").is_err() && value("n").is_err() && value("=3").is_err());
    }
}
