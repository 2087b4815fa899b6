//! Fetches Microsoft's ONNX Runtime wheel with pip, where no library is installed.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::engine::onnx_library::{self, BRING_YOUR_OWN, CACHED_VERSION};
use toolkit_store::{self as store, atomic, log};

/// System, architecture, pip's platform tag, and the SHA-256 of the CPython 3.11 wheel.
const WHEELS: [[&str; 4]; 3] = [
    [
        "linux",
        "x86_64",
        "manylinux_2_28_x86_64",
        "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d",
    ],
    [
        "linux",
        "aarch64",
        "manylinux_2_28_aarch64",
        "2303372a85299b6757b0e11e1cbf13e410ddf7e10c37f4b37e99d1c90e7daf7c",
    ],
    [
        "macos",
        "aarch64",
        "macosx_14_0_arm64",
        "366b9e53d07812cc5c92822cecf7563b76a8a0f32ba3bb8dd232a206ac3bcb6c",
    ],
];

/// The library's path. `fetch` allows a download.
pub fn locate(fetch: bool) -> Result<PathBuf> {
    if onnx_library::installed()?.is_none() {
        ensure!(fetch, "ONNX Runtime is not installed; it is fetched with pip when first needed");
        download(&onnx_library::cached_path())
            .with_context(|| format!("cannot fetch ONNX Runtime (install pip; or {BRING_YOUR_OWN})"))?;
    }
    Ok(onnx_library::find()?.path)
}

fn download(target: &Path) -> Result<()> {
    let Some([.., platform, sha256]) = WHEELS.iter().find(|[os, arch, ..]| (*os, *arch) == (OS, ARCH)) else {
        bail!("there is no pinned wheel for {OS} on {ARCH}");
    };
    let folder = target.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let _lock = store::lock(&folder.join("lock"))?;
    if onnx_library::installed()?.is_some() {
        return Ok(());
    }
    log::info(format_args!("fetching ONNX Runtime {CACHED_VERSION} with pip"));
    let scratch = tempfile::tempdir_in(folder)?;
    let wheel = pip_download(platform, scratch.path())?;
    let found = Digest::of_file(&wheel)?;
    ensure!(found.as_str() == *sha256, "the wheel's SHA-256 is {found}, not the pinned {sha256}");
    let ending =
        if OS == "macos" { format!("{CACHED_VERSION}.dylib") } else { format!("so.{CACHED_VERSION}") };
    let mut archive = zip::ZipArchive::new(File::open(&wheel)?)?;
    let mut library = archive.by_name(&format!("onnxruntime/capi/libonnxruntime.{ending}"))?;
    atomic::write_with(target, |file| {
        std::io::copy(&mut library, file)?;
        Ok(())
    })?;
    onnx_library::probe(target)?;
    Ok(())
}

/// Returns the wheel's path in `folder`, which is empty.
fn pip_download(platform: &str, folder: &Path) -> Result<PathBuf> {
    let pip = |program: &[&str]| {
        let mut command = Command::new(program[0]);
        command.args(&program[1..]);
        command.args(["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]);
        command
            .args(["--platform", platform, &format!("onnxruntime=={CACHED_VERSION}"), "--dest"])
            .arg(folder);
        command.stdin(Stdio::null()).output()
    };
    let output = pip(&["pip3"])
        .or_else(|_| pip(&["pip"]))
        .or_else(|_| pip(&["python3", "-m", "pip"]))
        .context("pip was not found")?;
    ensure!(output.status.success(), "pip failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(folder.join(store::files_below(folder)?.first().context("pip fetched nothing")?))
}
