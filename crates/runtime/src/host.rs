//! The machine that a measurement was taken on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub os: String,
    pub cpu: String,
    pub cpu_features: Vec<String>,
    pub threads: usize,
}

impl Host {
    pub fn detect(threads: usize) -> Self {
        Self {
            os: std::env::consts::OS.into(),
            cpu: proc_value("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into()),
            cpu_features: cpu_features().into_iter().map(str::to_owned).collect(),
            threads,
        }
    }
}

/// Those that decide which kernels the runtimes use, and so the speed and the rounding.
pub fn cpu_features() -> Vec<&'static str> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    macro_rules! present {
        ($detected:ident: $($feature:tt),+) => {
            [$(std::arch::$detected!($feature).then_some($feature)),+].into_iter().flatten().collect()
        };
    }
    #[cfg(target_arch = "x86_64")]
    return present!(is_x86_feature_detected: "avx", "avx2", "fma", "f16c", "bmi2", "avxvnni", "avx512f", "avx512vnni");
    #[cfg(target_arch = "aarch64")]
    return present!(is_aarch64_feature_detected: "neon", "dotprod", "i8mm", "sve");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}

/// Those that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// This process's own peak, or none on Windows. On Linux, `ru_maxrss` would carry over the parent's.
#[cfg(not(target_os = "macos"))]
pub fn peak_rss_mib() -> Option<f64> {
    let peak = proc_value("/proc/self/status", "VmHWM")?;
    let kib: f64 = peak.strip_suffix(" kB")?.parse().ok()?;
    Some(kib / 1024.0)
}

#[cfg(target_os = "macos")]
pub fn peak_rss_mib() -> Option<f64> {
    // SAFETY: `rusage` holds only numbers, and `getrusage` writes to nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_SELF, &raw mut usage) == 0).then_some(usage)
    }?;
    Some(usage.ru_maxrss as f64 / f64::from(1 << 20))
}

fn proc_value(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().into())
}
