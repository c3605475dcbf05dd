//! `[[user]]`, `[[permission]]` and `allow_anonymous`.

use super::node::{Content, Node, Outcome};
use super::{Reader, destinations};
use crate::config::access::Grant;
use crate::config::{Password, Right, User, value};

pub fn allow_anonymous(reader: &mut Reader, node: &Node) -> Outcome {
    node.read(value::switch).map(|is_allowed| reader.settings.access.allow_anonymous = is_allowed)
}

pub fn users(reader: &mut Reader, node: &Node) -> Outcome {
    reader.each(node.items(), user);
    Ok(())
}

fn user(reader: &mut Reader, node: &Node) -> Outcome {
    let [name, clear, hash, variable, subject, groups, scraper] = node.fields([
        "name username",
        "password",
        "password_hash",
        "password_env",
        "certificate_subject",
        "groups group",
        "scraper",
    ])?;
    let name = node.needs(name, "name")?;
    if reader.settings.access.console_user(name.word()?).is_some() {
        return Err(name.problem(format_args!("there is a user `{}` already", name.word()?.escape_debug())));
    }
    let password = match (clear, hash, variable) {
        (Some(clear), None, None) => clear_password(clear)?,
        (None, Some(hash), None) => hash.read(hashed_password)?,
        // The error does not quote the variable's name, in case someone has put the password itself here.
        (None, None, Some(variable)) => match (reader.environment)(variable.word()?) {
            Some(password) if !password.is_empty() => Password::clear(&password),
            _ => return Err(variable.bad("this environment variable is empty or not set")),
        },
        (None, None, None) if subject.is_some() => Password::absent(),
        _ => return Err(node.bad("expected exactly one of `password`, `password_hash` and `password_env`")),
    };
    if scraper.map(|node| node.read(value::switch)).transpose()? == Some(true) {
        let user = User { name: name.word()?.into(), groups: Vec::new(), password };
        reader.settings.access.scrapers.insert(user.name.clone(), user.into());
        return subject
            .or(groups)
            .map_or(Ok(()), |node| Err(node.bad("a scraper has only a name and a password")));
    }
    if let Some(subject) = subject
        && let Some(other) =
            reader.settings.access.subjects.insert(subject.read(str::parse)?, name.word()?.into())
    {
        return Err(
            subject.problem(format_args!("the user `{}` has this subject already", other.escape_debug()))
        );
    }
    reader.settings.access.add_user(User { name: name.word()?.into(), groups: names(groups)?, password });
    Ok(())
}

fn clear_password(node: &Node) -> Outcome<Password> {
    match &node.content {
        Content::String(text) if text.starts_with("$argon2") => {
            Err(node.bad("a hash belongs under `password_hash`"))
        }
        Content::String(text) if !text.is_empty() => Ok(Password::clear(text)),
        _ => Err(node.bad("expected some text in quotes")),
    }
}

#[cfg(feature = "password-hash")]
fn hashed_password(text: &str) -> Result<Password, String> {
    Password::hashed(text)
}

#[cfg(not(feature = "password-hash"))]
fn hashed_password(_: &str) -> Result<Password, String> {
    Err("this needs wireloop's feature `password-hash`".into())
}

pub fn permissions(reader: &mut Reader, node: &Node) -> Outcome {
    reader.each(node.items(), permission);
    Ok(())
}

fn permission(reader: &mut Reader, node: &Node) -> Outcome {
    let [queue, topic, read, write, admin] =
        node.fields(["queue queues", "topic topics", "read", "write", "admin"])?;
    for pattern in destinations::patterns(node, queue, topic)? {
        for (right, groups) in [(Right::Read, read), (Right::Write, write), (Right::Admin, admin)] {
            reader.settings.access.grants.push(Grant {
                pattern: pattern.clone(),
                right,
                groups: names(groups)?,
            });
        }
    }
    Ok(())
}

fn names(list: Option<&Node>) -> Outcome<Vec<String>> {
    list.map_or(Ok(Vec::new()), |list| list.read_each(|name| Ok(name.into())))
}
