//! `listen`, `admin` and `[tls]`.

use super::Reader;
use super::node::{Node, Outcome, misplaced};
use crate::config::settings::{Admin, Tls};
use crate::config::{Address, ListenerUri, key, value};

pub fn listen(reader: &mut Reader, node: &Node) -> Outcome {
    reader.each(node.items(), |reader, item| {
        let listener = listener(item)?;
        let is_taken = |other: &ListenerUri| other.address == listener.address && other.address.port != 0;
        if reader.settings.listen.iter().any(is_taken) {
            return Err(item.problem(format_args!("there is a listener on {} already", listener.address)));
        }
        reader.settings.listen.push(listener);
        Ok(())
    });
    Ok(())
}

/// Reads a listener, which is either a URI or a table of `uri` and further options.
fn listener(item: &Node) -> Outcome<ListenerUri> {
    let parse = |uri: &str, node: &Node| uri.parse().map_err(|error| node.problem(error));
    if !item.is_table() {
        return parse(item.text()?, item);
    }
    let is_uri = |child: &&Node| key::is_same(&child.key, "uri");
    let base = item.needs(item.children()?.iter().find(is_uri), "uri")?;
    let mut uri = base.word()?.to_owned();
    let mut listener = parse(&uri, base)?;
    for option in item.children()?.iter().filter(|child| !is_uri(child)).flat_map(Node::leaves) {
        let value = option.read_each(|text| Ok(text.replace('%', "%25").replace('&', "%26")))?.join(",");
        uri = format!("{uri}{}{}={value}", if uri.contains('?') { '&' } else { '?' }, option.key);
        listener = misplaced(&option).map_or_else(|| parse(&uri, &option), Err)?;
    }
    Ok(listener)
}

/// Reads `admin`, which is an address, a boolean or a table.
pub fn admin(reader: &mut Reader, node: &Node) -> Outcome {
    let at = |address: &Node| address.text()?.parse::<Admin>().map_err(|error| address.problem(error));
    reader.settings.admin = if node.is_table() {
        let [address, tls, hosts] = node.fields(["address listen", "tls", "allowed_hosts"])?;
        let mut admin = address.map_or_else(|| Ok(Admin::default()), at)?;
        admin.tls |= tls.map_or(Ok(false), |tls| tls.read(value::switch))?;
        let host = |text: &str| Ok(Address::parse(text, Some(0))?.host.to_ascii_lowercase());
        admin.allowed_hosts = hosts.map_or(Ok(Vec::new()), |hosts| hosts.read_each(host))?;
        Some(admin)
    } else {
        match value::switch(node.text()?) {
            Ok(is_on) => is_on.then(Admin::default),
            Err(_) => Some(at(node)?),
        }
    };
    Ok(())
}

pub fn tls(reader: &mut Reader, node: &Node) -> Outcome {
    let [certificate, key, client_ca] = node.fields([
        "certificate cert certificate_file",
        "key private_key key_file",
        "client_ca client_ca_file ca client_certificate_authority",
    ])?;
    reader.settings.tls = Some(Tls {
        certificate: reader.path(node.needs(certificate, "certificate")?)?,
        key: reader.path(node.needs(key, "key")?)?,
        client_ca: client_ca.map(|path| reader.path(path)).transpose()?,
    });
    Ok(())
}
