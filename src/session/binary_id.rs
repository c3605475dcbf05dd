//! A binary id as text, in the form that ActiveMQ has for AMQP.

const PREFIX: &str = "AMQP_BINARY:";

pub fn to_text(bytes: &[u8]) -> String {
    bytes.iter().fold(PREFIX.into(), |text, byte| text + &format!("{byte:02X}"))
}

pub fn from_text(id: &str) -> Option<Vec<u8>> {
    let digits = id.strip_prefix(PREFIX).filter(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()))?;
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}
