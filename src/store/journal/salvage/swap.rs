//! Replaces a damaged store with a repaired one. The directory itself stays, since it may be a mount point.
//!
//! The work is done in a subdirectory, which keeps brokers out for as long as it exists. The name of the new store
//! inside it tells how far the work has come, so a repair that was interrupted can be run again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use super::{Report, examine};
use crate::store::disk::{FileName, OsDisk};
use crate::store::journal::REPAIR_DIR;
use crate::store::journal::files::Files;
use crate::store::journal::refuse_cache;
use crate::store::{Journal, Store, StoreError};

const BUILDING: &str = "new.building";
const BUILT: &str = "new.built";
const MOVING: &str = "new.moving";

pub struct Repair {
    /// The report on the damaged store, or `None` if this run only finished an interrupted repair.
    pub report: Option<Report>,
    /// Where the damaged files are now, if they were replaced.
    pub original: Option<PathBuf>,
}

/// Reads and verifies every record, and changes nothing.
pub fn check(directory: &Path) -> Result<Report, StoreError> {
    examine(&mut Files::new(Box::new(OsDisk::inspect(directory)?), 0), None)
}

/// Repairs a store. With a `target`, the repaired store goes there and `directory` stays as it is. Otherwise
/// it replaces the store in `directory`, unless that is undamaged.
pub fn repair(directory: &Path, target: Option<&Path>) -> Result<Repair, StoreError> {
    let mut files = Files::new(Box::new(OsDisk::inspect(directory)?), 0);
    if let Some(target) = target {
        if target.exists() && !is_empty(target) {
            return Err(StoreError::io("write a new store to", target)(
                io::ErrorKind::DirectoryNotEmpty.into(),
            ));
        }
        return Ok(Repair { report: Some(build(&mut files, target)?), original: None });
    }
    refuse_cache(directory)?;
    let repair_dir = directory.join(REPAIR_DIR);
    let is_built = repair_dir.exists() && !repair_dir.join(BUILDING).exists() && !is_empty(&repair_dir);
    if !repair_dir.exists() {
        let report = examine(&mut files, None)?;
        if report.is_sound() {
            return Ok(Repair { report: Some(report), original: None });
        }
    }
    drop(files);
    let mut files = Files::new(Box::new(OsDisk::open(directory)?), 0);
    let report = if is_built { None } else { Some(build_in(&mut files, &repair_dir)?) };
    files.check_lock()?;
    let original =
        swap(directory, &repair_dir).map_err(StoreError::io("put the repaired store in", directory))?;
    Ok(Repair { report, original: Some(original) })
}

fn is_empty(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none())
}

fn build(files: &mut Files, target: &Path) -> Result<Report, StoreError> {
    let mut copy = Journal::open(target, u64::MAX)?;
    let report = examine(files, Some(&mut copy))?;
    copy.close()?;
    copy_ownership(files.directory(), target).map_err(StoreError::io("set the owner of", target))?;
    Ok(report)
}

/// Gives the new files the owner and permissions of the old ones. A repair is often run by root, and the
/// broker's own user must be able to open the result.
fn copy_ownership(from: &Path, to: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(from)?.flatten();
    let model = entries.find(|entry| entry.file_name().to_str().and_then(FileName::parse).is_some());
    let Some(model) = model.map(|entry| entry.metadata()).transpose()? else { return Ok(()) };
    let give = |path: &Path| match chown(path, Some(model.uid()), Some(model.gid())) {
        // Only root may give a file away.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    };
    for entry in fs::read_dir(to)? {
        let path = entry?.path();
        give(&path).and_then(|()| fs::set_permissions(&path, model.permissions()))?;
    }
    give(to)
}

fn build_in(files: &mut Files, repair_dir: &Path) -> Result<Report, StoreError> {
    let building = repair_dir.join(BUILDING);
    let clear = || fs::remove_dir_all(&building).and_then(|()| fs::remove_dir(repair_dir));
    if building.exists() {
        clear().map_err(StoreError::io("remove", &building))?;
    }
    let report = build(files, &building).inspect_err(|_| _ = clear())?;
    rename(&building, &repair_dir.join(BUILT)).map_err(StoreError::io("rename", &building))?;
    Ok(report)
}

fn swap(directory: &Path, repair_dir: &Path) -> io::Result<PathBuf> {
    let (built, moving) = (repair_dir.join(BUILT), repair_dir.join(MOVING));
    if built.exists() {
        move_store(directory, repair_dir)?;
        rename(&built, &moving)?;
    }
    if moving.exists() {
        move_store(&moving, directory)?;
        fs::remove_dir_all(&moving)?;
    }
    let mut names = (1..).map(|number| directory.join(format!("original-{number}")));
    let original = names.find(|path| !path.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
    rename(repair_dir, &original).map(|()| original)
}

fn move_store(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        if entry.file_name().to_str().and_then(FileName::parse).is_some() {
            fs::rename(entry.path(), to.join(entry.file_name()))?;
        }
    }
    [to, from].into_iter().try_for_each(|directory| File::open(directory)?.sync_all())
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(to.join(".."))?.sync_all()
}
