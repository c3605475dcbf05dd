//! Errors as OpenWire carries them. Java's class names are only ever treated as text here.

use std::fmt;

use super::field::{layouts, read_counted, write_counted};
use super::{Field, Malformed, Sink, Source, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Throwable {
    pub class: Option<Text>,
    pub message: Option<Text>,
    pub frames: Box<[StackFrame]>,
    pub cause: Option<Box<Throwable>>,
}

layouts! {
    StackFrame {
        class: Option<Text>,
        method: Option<Text>,
        file: Option<Text>,
        line: i32,
    }
}

impl Field for Option<Box<Throwable>> {
    #[inline]
    fn read<'a>(source: &mut impl Source<'a>) -> Result<Self, Malformed> {
        if !source.flag()? {
            return Ok(None);
        }
        let (class, message) = (Field::read(source)?, Field::read(source)?);
        let (frames, cause) = match source.has_stack_traces() {
            true => (read_counted(source)?, source.descend(Field::read)?),
            false => Default::default(),
        };
        Ok(Some(Box::new(Throwable { class, message, frames, cause })))
    }

    fn write(&self, sink: &mut impl Sink) {
        sink.flag(self.is_some());
        if let Some(throwable) = self {
            throwable.class.write(sink);
            throwable.message.write(sink);
            if sink.has_stack_traces() {
                write_counted(&throwable.frames, sink);
                throwable.cause.write(sink);
            }
        }
    }
}

/// The format is that of Java's `toString()`.
impl fmt::Display for Throwable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.class.as_ref().map(Text::to_str).unwrap_or_default())?;
        self.message.iter().try_for_each(|message| write!(f, ": {}", message.to_str()))
    }
}

/// Which exception the client will throw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    General,
    InvalidClientId,
    InvalidSelector,
    InvalidDestination,
    NoSuchDestination,
    MessageFormat,
    /// There is no space, or a limit was reached.
    ResourceAllocation,
    RolledBack,
    Security,
    /// The command names an id that the broker does not know.
    IllegalState,
    Xa,
}

impl FailureKind {
    const CLASSES: [(Self, &str); 12] = [
        (Self::General, "javax.jms.JMSException"),
        (Self::InvalidClientId, "javax.jms.InvalidClientIDException"),
        (Self::InvalidSelector, "javax.jms.InvalidSelectorException"),
        (Self::InvalidDestination, "javax.jms.InvalidDestinationException"),
        (Self::NoSuchDestination, "org.apache.activemq.DestinationDoesNotExistException"),
        (Self::MessageFormat, "javax.jms.MessageFormatException"),
        (Self::ResourceAllocation, "javax.jms.ResourceAllocationException"),
        (Self::RolledBack, "javax.jms.TransactionRolledBackException"),
        (Self::Security, "java.lang.SecurityException"),
        (Self::Security, "javax.jms.JMSSecurityException"),
        (Self::IllegalState, "java.lang.IllegalStateException"),
        (Self::Xa, "javax.transaction.xa.XAException"),
    ];

    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure { kind: self, message: message.to_string() }
    }
}

/// Why a command was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    /// The limit is long enough for any reason, though not for every name that a reason may quote.
    const MESSAGE_LEN_MAX: usize = 4096;

    pub fn to_throwable(&self) -> Box<Throwable> {
        let class = FailureKind::CLASSES.iter().find(|(kind, _)| *kind == self.kind).map(|(_, class)| *class);
        // Escape all characters beyond ASCII, since the C++ client cannot read most of them.
        let mut message = String::new();
        for character in self.message.chars().take(Self::MESSAGE_LEN_MAX) {
            if character.is_ascii() {
                message.push(character)
            } else {
                message.extend(character.escape_unicode())
            }
        }
        message.truncate(2 * Self::MESSAGE_LEN_MAX);
        Box::new(Throwable {
            class: class.map(Text::from),
            message: Some(message.into()),
            ..Default::default()
        })
    }

    pub fn from_throwable(throwable: &Throwable) -> Self {
        let class =
            throwable.class.as_ref().map(Text::to_str).unwrap_or_default().replace("jakarta.", "javax.");
        match (FailureKind::CLASSES.iter().find(|(_, known)| *known == class), &throwable.message) {
            (Some((kind, _)), Some(message)) => kind.because(message.to_str()),
            (known, _) => known.map_or(FailureKind::General, |(kind, _)| *kind).because(throwable),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
