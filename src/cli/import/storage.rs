//! The data directory or the database, and the limits.

use std::path::PathBuf;

use super::jdbc;
use super::placeholders::normalized;
use super::toml_text::{self, Table, quoted};
use super::xml::Element;
use crate::config::{Settings, parse_duration, parse_size};

/// ActiveMQ's stores that keep their files in a `directory`.
const FILE_STORES: &str = "kahaDB mKahaDB levelDB amqPersistenceAdapter kahaPersistenceAdapter";

pub fn data_directory(root: Element, broker: Element, broker_name: &str, top: &mut Table) {
    let adapters = broker.all("persistenceAdapter persistenceFactory");
    if broker.switch("persistent") == Some(false)
        || broker.first("persistenceAdapter/memoryPersistenceAdapter").is_some()
    {
        broker.skip("dataDirectory");
        adapters.into_iter().for_each(Element::mark_whole);
        return top.set("persistent", false);
    }
    if let Some(adapter) = broker.first("persistenceAdapter/jdbcPersistenceAdapter") {
        let data = broker.attribute("dataDirectory").unwrap_or("activemq-data".into());
        let cache = broker.source.placeholders.directory("activemq.base").join(data).join("wireloop-cache");
        jdbc::store_url(root, adapter).into_iter().for_each(|url| top.set("store", quoted(&url)));
        top.explain("Only a cache of the database. Each broker needs its own.");
        return top.set(
            "data",
            quoted(&normalized(&std::path::absolute(&cache).unwrap_or(cache)).to_string_lossy()),
        );
    }
    let store = broker.first(&format!("persistenceAdapter/{FILE_STORES}"));
    let is_foreign = |store: &Element| !store.is_read() && store.is("bean ref");
    for store in adapters.into_iter().flat_map(Element::elements).filter(is_foreign) {
        store.block("this store is defined by a bean, and may be one that wireloop has no equivalent of");
    }

    let (origin, name, directory) = match store.and_then(|store| Some((store, store.attribute("directory")?)))
    {
        Some((store, directory)) => (store, "directory", PathBuf::from(directory)),
        None => {
            let data = broker.attribute("dataDirectory").unwrap_or("activemq-data".into());
            (broker, "dataDirectory", PathBuf::from(data).join(broker_name).join("KahaDB"))
        }
    };
    broker.skip("dataDirectory");
    let base = broker.source.placeholders.directory("activemq.base");
    if directory.is_relative() {
        origin.source.minor(
            origin.line_of(name),
            format_args!("the store's directory is relative; it is taken to start at {}", base.display()),
        );
    }
    let directory = normalized(&std::path::absolute(base.join(&directory)).unwrap_or(directory));
    let Some(last) = directory.file_name() else {
        return origin.block("there is no place beside the store's directory");
    };
    top.explain("Beside ActiveMQ's store, never in it.");
    top.explain("If a fail-over pair shares the store's disk, see that this is on that disk too.");
    top.set(
        "data",
        quoted(&directory.with_file_name(format!("{}-wireloop", last.display())).to_string_lossy()),
    );
}

pub fn limits(broker: Element) -> Table {
    let mut table = Table::new("[limits]");
    let Some(usage) = broker.first("systemUsage/systemUsage") else { return table };
    for (path, key) in [("memoryUsage/memoryUsage", "memory"), ("storeUsage/storeUsage", "disk")] {
        let Some(element) = usage.first(path) else { continue };
        element.skip("name");
        let Some(bytes) = element.read("limit", parse_size) else { continue };
        match Settings::default().limit(key, bytes) {
            Ok(_) => table.set(key, toml_text::size(bytes)),
            Err(_) => element.note(
                "limit",
                format_args!("a limit of {bytes} bytes is left out, so `{key}` has its default"),
            ),
        }
    }
    if let Some(fails) = usage.switch("sendFailIfNoSpace") {
        table.set("send_fail_if_no_space", fails);
    }
    if let Some(timeout) = usage.read("sendFailIfNoSpaceAfterTimeout", parse_duration) {
        table.set("send_fail_if_no_space_after_timeout", timeout.as_millis());
    }
    table
}
