//! The rules, tried through commands.
