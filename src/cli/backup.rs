//! `wireloop backup`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::port::Port;
use crate::store::{self, FileName};

const EXAMPLES: &str = "\
The copy has every persistent message that was confirmed before it began, and is checked at the end. To restore it,
serve from it, or from a copy of it.

Example:
  wireloop backup --admin 127.0.0.1:8161 /backups/2027-01-31
  wireloop serve --data /backups/2027-01-31";

/// A file has this name until it is whole and synced.
const UNFINISHED: &str = "unfinished";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A directory that is new or empty
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    port: Port,
}

pub fn run(Args { directory, port }: Args) -> anyhow::Result<()> {
    let name = directory.display();
    let has_files =
        |mut entries: fs::ReadDir| entries.any(|it| !it.is_ok_and(|it| it.file_name() == "lost+found"));
    let is_new = match fs::read_dir(&directory).map(has_files) {
        Ok(true) => bail!("{name} is not empty, and a backup replaces nothing"),
        Ok(false) => false,
        Err(cause) if cause.kind() == ErrorKind::NotFound => true,
        Err(cause) => bail!("cannot use {name}: {cause}"),
    };
    let archive = port.stream("backup")?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_context(|| format!("cannot create {name}"))?;
    let mut written = Vec::new();
    let (bytes, messages) = copy(archive, &directory, &mut written)
        .inspect_err(|_| {
            // The first failure is the one to report.
            written.iter().rev().for_each(|path| _ = fs::remove_file(path));
            _ = is_new.then(|| fs::remove_dir(&directory));
        })
        .with_context(|| format!("there is no backup in {name}"))?;
    Ok(writeln!(io::stdout(), "backed up {messages} message(s), {bytes} bytes, to {name}")?)
}

/// Returns the bytes and the messages of the checked copy. `written` gets the files that have been made.
fn copy(archive: impl Read, directory: &Path, written: &mut Vec<PathBuf>) -> anyhow::Result<(u64, u64)> {
    const CUT: &str = "the broker has cut the copy short; its log says why, unless it has stopped";
    let (unfinished, mut bytes) = (directory.join(UNFINISHED), 0);
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry.context(CUT)?;
        let name = FileName::parse(&String::from_utf8_lossy(&entry.path_bytes()))
            .context("the answer is no store")?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
        written.push(unfinished.clone());
        ensure!(io::copy(&mut entry, &mut file)? == entry.size(), CUT);
        file.sync_all()?;
        // The format file comes last, and makes the directory a store. So all the others must be durable before it.
        if name == FileName::Format {
            File::open(directory)?.sync_all()?;
        }
        fs::rename(&unfinished, written.push_mut(directory.join(name.to_string())))?;
        bytes += entry.size();
    }
    ensure!(written.last() == Some(&directory.join(FileName::Format.to_string())), CUT);
    File::open(directory)?.sync_all()?;
    File::open(directory.join(".."))?.sync_all()?;
    let report = store::check(directory)?;
    ensure!(
        report.is_sound(),
        "the broker's store is damaged: {}",
        report.damage.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    );
    Ok((bytes, report.messages))
}
