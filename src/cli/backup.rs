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
put a copy of it in the place of the data directory.

Example:
  wireloop backup --admin 127.0.0.1:8161 /backups/2027-01-31";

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
    let path = |name: FileName| directory.join(name.to_string());
    let mut create =
        |name| File::options().write(true).create_new(true).mode(0o600).open(written.push_mut(path(name)));
    // A broker refuses a directory that has this file and no format file, where it would take an empty one for new.
    create(FileName::NewCheckpoint)?.write_all(b"This backup is unfinished.\n")?;
    let mut bytes = 0;
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry.context(CUT)?;
        let name = FileName::parse(&String::from_utf8_lossy(&entry.path_bytes()))
            .context("the answer is no store")?;
        let mut file = create(if name == FileName::Format { FileName::NewFormat } else { name })?;
        ensure!(io::copy(&mut entry, &mut file)? == entry.size(), CUT);
        file.sync_all()?;
        bytes += entry.size();
    }
    ensure!(written.last() == Some(&path(FileName::NewFormat)), CUT);
    // The format file makes the directory a store, so all the others must be durable before it.
    File::open(directory)?.sync_all()?;
    fs::rename(path(FileName::NewFormat), written.push_mut(path(FileName::Format)))?;
    fs::remove_file(path(FileName::NewCheckpoint))?;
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
