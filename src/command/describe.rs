//! Walks over any structure's fields, to log it or to estimate its memory.

use std::fmt::{self, Write};

use bytes::Bytes;

use super::{Cacheable, Command, Nested, Sink, Text};

/// Displays a structure on one line, without passwords, bodies, properties or unset fields.
pub struct Described<'a, T>(pub &'a T);

impl<T: Nested> Described<'_, T> {
    /// An upper estimate of the memory that a structure of any shape takes.
    pub(super) fn footprint(structure: &T) -> usize {
        let mut walk = Walk { text: None, label: "", weight: size_of::<T>() };
        structure.write_fields(&mut walk);
        walk.weight
    }
}

impl<T: Nested> fmt::Display for Described<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut walk = Walk { text: Some(String::new()), label: "", weight: 0 };
        self.0.write_fields(&mut walk);
        let name = Command::name_of(self.0.code()).unwrap_or("an internal command");
        write!(f, "{name}{}", walk.text.unwrap_or_default())
    }
}

struct Walk {
    text: Option<String>,
    label: &'static str,
    weight: usize,
}

impl Walk {
    fn show(&mut self, value: impl fmt::Display) {
        if let Some(text) = &mut self.text {
            let _ = write!(text, " {}={value}", self.label);
        }
    }
}

impl Sink for Walk {
    fn version(&self) -> u8 {
        u8::MAX
    }

    fn has_stack_traces(&self) -> bool {
        self.text.is_none()
    }

    fn label(&mut self, name: &'static str) {
        self.label = name;
    }

    fn flag(&mut self, value: bool) {
        if value {
            self.show(value);
        }
    }

    fn fixed<const N: usize>(&mut self, bytes: [u8; N]) {
        self.long(bytes.into_iter().fold(0, |value, byte| value << 8 | i64::from(byte)));
    }

    fn long(&mut self, value: i64) {
        if value != 0 {
            self.show(value);
        }
    }

    fn string(&mut self, value: Option<&[u8]>) {
        self.weight += size_of::<Text>() + value.map_or(0, <[u8]>::len);
        if let Some(value) = value.filter(|_| self.label != "password") {
            self.show(format_args!("{:?}", Text::decode(value)));
        }
    }

    fn bytes(&mut self, value: Option<&Bytes>) {
        if let Some(value) = value {
            self.weight += value.len();
            self.show(format_args!("({} bytes)", value.len()));
        }
    }

    fn nested<T: Nested>(&mut self, value: Option<&T>) {
        self.weight += size_of::<T>();
        if let Some(value) = value {
            self.weight += size_of::<Command>();
            self.show('{');
            value.write_fields(self);
            self.text.iter_mut().for_each(|text| text.push_str(" }"));
        }
    }

    fn cached<T: Cacheable>(&mut self, value: Option<&T>) {
        self.nested(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{ConnectionInfo, Message};

    #[test]
    fn passwords_and_bodies_are_left_out() {
        let login = ConnectionInfo {
            user_name: Some("ada".into()),
            password: Some("secret".into()),
            ..Default::default()
        };
        assert_eq!(Described(&login).to_string(), r#"ConnectionInfo user_name="ada""#);
        let message = Message { content: Some("secret".into()), ..Default::default() };
        assert_eq!(Described(&message).to_string(), "Message content=(6 bytes)");
    }
}
