//! `[[network]]`.

use std::path::Path;

use super::Reader;
use super::node::{Node, Outcome, misplaced};
use crate::config::{Connector, key};

pub fn connectors(reader: &mut Reader, node: &Node) -> Outcome {
    reader.each(node.items(), connector);
    Ok(())
}

fn connector(reader: &mut Reader, table: &Node) -> Outcome {
    let children = table.children()?;
    table.needs(children.iter().find(|child| key::is_same(&child.key, "uri")), "uri")?;
    let entry = |child: &Node| match key::is_same(&child.key, "password_env") {
        true => (reader.environment)(child.word()?)
            .filter(|password| !password.is_empty())
            .map(|password| ("password".to_owned(), password))
            .ok_or_else(|| child.bad("this environment variable is empty or not set")),
        false => {
            let texts: Vec<_> = child.items().iter().map(Node::text).collect::<Outcome<_>>()?;
            Ok((child.key.clone(), texts.join(",")))
        }
    };
    let entries: Vec<_> = children.iter().map(entry).collect::<Outcome<_>>()?;
    let entries: Vec<_> = entries.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let mut connector = Connector::of(&entries).map_err(|(index, problem)| {
        let child = &children[index];
        misplaced(child).unwrap_or_else(|| child.problem(problem))
    })?;
    connector.uri.rebase(reader.path.parent().unwrap_or(Path::new("")));
    reader.settings.add_connector(connector).map_err(|problem| table.problem(problem))
}
