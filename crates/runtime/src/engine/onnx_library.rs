//! Finds the ONNX Runtime library: at `ORT_DYLIB_PATH`, in the toolkit's cache, or on the system.

use std::env::consts::{ARCH, DLL_PREFIX, DLL_SUFFIX};
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use ort::sys::OrtApiBase;

use crate::error::bad_input;
use crate::files::{env, user_cache};

/// The version that the `toolkit` command downloads.
pub const CACHED_VERSION: &str = "1.32.0";
pub const BRING_YOUR_OWN: &str = "set ORT_DYLIB_PATH to an ONNX Runtime library of version 1.23 or later; or use \
    a gguf-q8_0 export with runtime = \"native\", which needs no library";
/// 1.22 has the interface that is needed, but aborts the process on the device policy that `ort` sets.
const LEAST_MINOR_VERSION: u32 = 23;

#[derive(Clone)]
pub struct Library {
    pub path: PathBuf,
    pub version: String,
}

static FOUND: OnceLock<Library> = OnceLock::new();

/// Takes this library, unless the process has one already.
pub fn adopt(path: &Path) -> Result<()> {
    if FOUND.get().is_none() {
        let _ = FOUND.set(
            probe(path)
                .map_err(|error| bad_input(format!("{}: {error:#}", path.display()), BRING_YOUR_OWN))?,
        );
    }
    Ok(())
}

pub fn find() -> Result<Library> {
    installed()?.ok_or_else(|| bad_input("ONNX Runtime is not installed", BRING_YOUR_OWN))
}

/// Fails only if `ORT_DYLIB_PATH` names something that will not do.
pub fn installed() -> Result<Option<Library>> {
    if let Some(library) = FOUND.get() {
        return Ok(Some(library.clone()));
    }
    let library = match env("ORT_DYLIB_PATH") {
        Some(path) => Some(probe(Path::new(&path)).map_err(|error| {
            bad_input(format!("ORT_DYLIB_PATH={path}: {error:#}"), format!("unset it, or {BRING_YOUR_OWN}"))
        })?),
        None => usual_paths().iter().find_map(|path| probe(path).ok()),
    };
    Ok(library.map(|library| FOUND.get_or_init(|| library).clone()))
}

fn file_name() -> String {
    format!("{DLL_PREFIX}onnxruntime{DLL_SUFFIX}")
}

pub fn cached_path() -> PathBuf {
    user_cache().join("toolkit").join(format!("onnxruntime-{CACHED_VERSION}")).join(file_name())
}

fn usual_paths() -> Vec<PathBuf> {
    let listed = env("LD_LIBRARY_PATH").unwrap_or_default();
    let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
    let system = ["/usr/local/lib", "/opt/homebrew/lib", "/usr/lib", "/usr/lib64", &multiarch];
    let name = file_name();
    let mut paths = vec![cached_path()];
    for folder in std::env::split_paths(&listed)
        .filter(|folder| folder != Path::new(""))
        .chain(system.map(PathBuf::from))
    {
        paths.push(folder.join(&name));
        paths.push(folder.join(format!("{name}.1")));
    }
    paths
}

/// Loads a library, and fails if it is not ONNX Runtime or is too old.
pub fn probe(path: &Path) -> Result<Library> {
    let path = path.canonicalize()?;
    if std::env::var_os("ORT_DISABLE_TELEMETRY").is_none() {
        // SAFETY: the binary has set this before its first thread. In another program, Rust's own reads of the
        // environment take a lock, and only foreign code that reads it at this moment could race.
        unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
    }
    // SAFETY: `OrtGetApiBase` has had this signature in every release, and returns a static table whose
    // version string is static too. The library is never unloaded, so both stay valid.
    let version = unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(&path)?);
        let base = library.get::<unsafe extern "C" fn() -> *const OrtApiBase>(b"OrtGetApiBase")?();
        CStr::from_ptr((base.as_ref().context("it has no API")?.GetVersionString)())
    };
    let version = version.to_string_lossy().into_owned();
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    ensure!(minor >= Some(LEAST_MINOR_VERSION.max(ort::MINOR_VERSION)), "version {version} is too old");
    Ok(Library { path, version })
}
