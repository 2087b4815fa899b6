//! Write aside, sync, rename: a reader sees the old file or folder, or the new one, and never a part.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::files::files_below;

pub fn write_with(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let aside = aside(path);
    let attempt = || {
        fs::create_dir_all(parent(path))?;
        let mut writer = BufWriter::with_capacity(1 << 20, File::create(&aside)?);
        fill(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        fs::rename(&aside, path)?;
        sync_folder(parent(path))
    };
    let written = attempt();
    if written.is_err() {
        let _ = fs::remove_file(&aside);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |file| Ok(file.write_all(bytes.as_ref())?))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value)? + "\n")
}

pub fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    sync_folder(parent(path))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    write_with(to, |file| Ok(std::io::copy(&mut source, file).map(drop)?))
}

pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for file in files_below(from)? {
        copy(&from.join(&file), &to.join(&file))?;
    }
    Ok(())
}

/// Makes `path` a symbolic link to `target`, in place of any link that stood there.
pub fn link(path: &Path, target: &Path) -> Result<()> {
    let aside = aside(path);
    // On Windows, a link to a folder is removed as a folder is.
    let _ = fs::remove_file(&aside).or_else(|_| fs::remove_dir(&aside));
    symlink(target, &aside)?;
    fs::rename(&aside, path)?;
    sync_folder(parent(path))
}

#[cfg(unix)]
pub(crate) fn symlink(target: &Path, link: &Path) -> Result<()> {
    Ok(std::os::unix::fs::symlink(target, link)?)
}

#[cfg(windows)]
pub(crate) fn symlink(target: &Path, link: &Path) -> Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};

    // A link's target is not found if it has forward slashes.
    let target: PathBuf = target.components().collect();
    let made = if parent(link).join(&target).is_dir() {
        symlink_dir(target, link)
    } else {
        symlink_file(target, link)
    };
    made.context("cannot make a symbolic link; switch on Windows' Developer Mode")
}

/// Builds a folder beside `path` and then puts it there, in place of any that stood there.
/// The caller holds the lock on what surrounds it.
pub fn write_folder<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let aside = aside(path);
    let _ = fs::remove_dir_all(&aside);
    fs::create_dir_all(&aside).with_context(|| format!("cannot create {}", aside.display()))?;
    let result = fill(&aside).and_then(|value| {
        swap_in(&aside, path)
            .with_context(|| format!("cannot move a finished folder to {}", path.display()))?;
        Ok(value)
    });
    let _ = fs::remove_dir_all(&aside);
    result
}

fn swap_in(new: &Path, path: &Path) -> Result<()> {
    if !path.exists() {
        fs::rename(new, path)?;
    } else if !exchange(new, path) {
        // Without an atomic exchange, a kill between these renames leaves the old folder whole at `.old`.
        let old = path.with_extension("old");
        let _ = fs::remove_dir_all(&old);
        fs::rename(path, &old)?;
        fs::rename(new, path)?;
        let _ = fs::remove_dir_all(&old);
    }
    sync_folder(parent(path))
}

#[cfg(target_os = "linux")]
fn exchange(a: &Path, b: &Path) -> bool {
    use rustix::fs::{CWD, RenameFlags, renameat_with};

    renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn exchange(_: &Path, _: &Path) -> bool {
    false
}

/// The name is fixed, so that what a killed run left behind is overwritten and does not pile up.
fn aside(path: &Path) -> PathBuf {
    parent(path).join(format!(".{}.partial", path.file_name().unwrap_or_default().to_string_lossy()))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Windows cannot open a folder as a file.
pub fn sync_folder(folder: &Path) -> Result<()> {
    if cfg!(windows) { Ok(()) } else { Ok(File::open(folder)?.sync_all()?) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_content_and_no_litter() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("result");
        write_folder(&folder, |aside| write(&aside.join("a"), "old")).unwrap();
        let full_disk = |file: &mut BufWriter<File>| {
            file.write_all(b"half")?;
            anyhow::bail!("no space left")
        };
        assert!(write_with(&folder.join("a"), full_disk).is_err());
        assert!(write_folder(&folder, |aside| write_with(&aside.join("a"), full_disk)).is_err());
        assert_eq!(files_below(root.path()).unwrap(), ["result/a"]);
        assert_eq!(fs::read(folder.join("a")).unwrap(), b"old");

        write_folder(&folder, |aside| write(&aside.join("b"), "new")).unwrap();
        assert_eq!(files_below(root.path()).unwrap(), ["result/b"]);
    }
}
