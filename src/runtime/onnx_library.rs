//! Finds the ONNX Runtime library: `ORT_DYLIB_PATH`, the toolkit's cache, the system, or else Microsoft's wheel.

use std::env::consts::{ARCH, DLL_SUFFIX, OS};
use std::ffi::CStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use ort::sys::OrtApiBase;

use crate::error::bad_input;
use crate::log;
use crate::store::{self, Digest, atomic};

const VERSION: &str = "1.32.0";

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

const BRING_YOUR_OWN: &str = "set ORT_DYLIB_PATH to an ONNX Runtime library of version 1.22 or later";

#[derive(Clone)]
pub struct Library {
    pub path: PathBuf,
    pub version: String,
}

pub fn find(fetch: bool) -> Result<Library> {
    static FOUND: OnceLock<Library> = OnceLock::new();
    if let Some(library) = FOUND.get() {
        return Ok(library.clone());
    }
    let name = format!("libonnxruntime{DLL_SUFFIX}");
    let cached = store::user_cache().join("toolkit").join(format!("onnxruntime-{VERSION}")).join(&name);
    let library = if let Some(path) = store::env("ORT_DYLIB_PATH") {
        let help = format!("unset it, or {BRING_YOUR_OWN}");
        probe(Path::new(&path))
            .map_err(|error| bad_input(format!("ORT_DYLIB_PATH={path}: {error:#}"), help))?
    } else if let Some(library) =
        [cached.clone()].into_iter().chain(system_paths(&name)).find_map(|path| probe(&path).ok())
    {
        library
    } else {
        ensure!(fetch, "ONNX Runtime is not installed; it is fetched with pip when first needed");
        download(&cached)
            .with_context(|| format!("cannot fetch ONNX Runtime (install pip, or {BRING_YOUR_OWN})"))?;
        probe(&cached)?
    };
    Ok(FOUND.get_or_init(|| library).clone())
}

fn system_paths(name: &str) -> Vec<PathBuf> {
    let listed = store::env("LD_LIBRARY_PATH").unwrap_or_default();
    let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
    let usual = ["/usr/local/lib", "/opt/homebrew/lib", "/usr/lib", "/usr/lib64", &multiarch];
    let folders = listed.split(':').filter(|folder| !folder.is_empty()).chain(usual).map(Path::new);
    folders.flat_map(|folder| [folder.join(name), folder.join(format!("{name}.1"))]).collect()
}

fn probe(path: &Path) -> Result<Library> {
    let path = path.canonicalize()?;
    // SAFETY: `OrtGetApiBase` has had this signature in every release, and returns a static table whose
    // version string is static too. The library is never unloaded, so both stay valid.
    let version = unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(&path)?);
        let base = library.get::<unsafe extern "C" fn() -> *const OrtApiBase>(b"OrtGetApiBase")?();
        CStr::from_ptr((base.as_ref().context("it has no API")?.GetVersionString)())
            .to_string_lossy()
            .into_owned()
    };
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    ensure!(minor >= Some(ort::MINOR_VERSION), "version {version} is too old");
    Ok(Library { path, version })
}

fn download(target: &Path) -> Result<()> {
    let Some([.., platform, sha256]) = WHEELS.iter().find(|[os, arch, ..]| (*os, *arch) == (OS, ARCH)) else {
        bail!("there is no pinned wheel for {OS} on {ARCH}");
    };
    let folder = target.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let _lock = store::lock(&folder.join("lock"))?;
    if probe(target).is_ok() {
        return Ok(());
    }
    log::info(format_args!("fetching ONNX Runtime {VERSION} with pip"));
    let scratch = tempfile::tempdir_in(folder)?;
    let pip = |program: &[&str]| {
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).args([
            "download",
            "--quiet",
            "--no-deps",
            "--only-binary=:all:",
            "--python-version=3.11",
        ]);
        command
            .args(["--platform", platform, &format!("onnxruntime=={VERSION}"), "--dest"])
            .arg(scratch.path());
        command.stdin(Stdio::null()).output()
    };
    let output = pip(&["pip3"])
        .or_else(|_| pip(&["pip"]))
        .or_else(|_| pip(&["python3", "-m", "pip"]))
        .context("pip was not found")?;
    ensure!(output.status.success(), "pip failed: {}", String::from_utf8_lossy(&output.stderr).trim());

    let wheel =
        scratch.path().join(store::files_below(scratch.path())?.first().context("pip fetched nothing")?);
    let found = Digest::of_file(&wheel)?;
    ensure!(found.as_str() == *sha256, "the wheel's SHA-256 is {found}, not the pinned {sha256}");
    let member = if OS == "macos" { format!("{VERSION}.dylib") } else { format!("so.{VERSION}") };
    let mut archive = zip::ZipArchive::new(File::open(&wheel)?)?;
    let mut library = archive.by_name(&format!("onnxruntime/capi/libonnxruntime.{member}"))?;
    atomic::write_with(target, |file| Ok(std::io::copy(&mut library, file).map(drop)?))
}
