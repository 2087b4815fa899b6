//! Where training runs, and what it tries next when a GPU fails.

use std::fmt;

use anyhow::Result;
use burn::tensor::{Device, FloatDType};
use toolkit_runtime::error::{bad_input, contain_panic};

use crate::gpu::{self, Adapter};
use crate::model::ops;
use crate::options::{DeviceChoice, Precision};

pub const GPU_SUPPORT: bool = cfg!(feature = "gpu");

#[derive(Clone)]
pub struct TrainDevice {
    pub device: Device,
    pub name: String,
    /// The type that matrices are multiplied in, if not f32.
    pub matmul_dtype: Option<FloatDType>,
}

/// What can be changed when a GPU fails, without changing what is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepLimits {
    pub pass_tokens: usize,
    pub matmul_dtype: Option<FloatDType>,
}

#[derive(Debug, thiserror::Error)]
#[error("the loss or its gradient is not finite; lower `learning_rate`")]
pub struct Diverged;

impl StepLimits {
    pub fn precision(&self) -> Precision {
        match self.matmul_dtype {
            Some(FloatDType::BF16) => Precision::Bf16,
            Some(FloatDType::F16) => Precision::F16,
            _ => Precision::F32,
        }
    }

    fn after(self, error: &anyhow::Error) -> Option<Self> {
        if error.is::<Diverged>() {
            return self.matmul_dtype.map(|_| Self { matmul_dtype: None, ..self });
        }
        // burn reports an allocation that failed only as text, in an error or a panic.
        let text = format!("{error:#}").to_lowercase();
        let signs =
            ["out of device memory", "out of memory", "outofmemory", "can't allocate", "buffertoobig"];
        if self.pass_tokens > 1 && signs.iter().any(|sign| text.contains(sign)) {
            return Some(Self { pass_tokens: self.pass_tokens / 2, ..self });
        }
        None
    }
}

impl fmt::Display for StepLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} products and micro_batch = {}", self.precision(), self.pass_tokens)
    }
}

impl TrainDevice {
    pub fn cpu() -> Self {
        Self {
            device: Device::flex(),
            name: format!("cpu ({} threads)", rayon::current_num_threads()),
            matmul_dtype: None,
        }
    }

    pub fn is_cpu(&self) -> bool {
        ops::is_cpu(&self.device)
    }

    /// What to try next: smaller passes when the device's memory ran out, and f32 when narrow products overflowed.
    pub fn fall_back(&self, limits: StepLimits, error: &anyhow::Error) -> Option<StepLimits> {
        let next = limits.after(error).filter(|_| !self.is_cpu())?;
        let _ = contain_panic(|| Ok((self.device.sync(), self.device.memory_cleanup())));
        Some(next)
    }
}

pub fn choose(choice: DeviceChoice, precision: Precision) -> Result<TrainDevice> {
    let chosen = match choice {
        DeviceChoice::Cpu => TrainDevice::cpu(),
        DeviceChoice::Auto => real_gpu().unwrap_or_else(TrainDevice::cpu),
        DeviceChoice::Gpu => real_gpu().or_else(software_gpu).ok_or_else(no_gpu)?,
    };
    let matmul_dtype = match precision {
        _ if chosen.is_cpu() => None,
        Precision::Auto => chosen.matmul_dtype,
        Precision::F32 => None,
        Precision::Bf16 => Some(FloatDType::BF16),
        Precision::F16 => Some(FloatDType::F16),
    };
    if matmul_dtype.is_some_and(|narrow| !chosen.device.supports_dtype(narrow)) {
        return Err(bad_input(format!("{} has no {precision}", chosen.name), "set precision = \"auto\""));
    }
    Ok(TrainDevice { matmul_dtype, ..chosen })
}

fn no_gpu() -> anyhow::Error {
    if !GPU_SUPPORT {
        let help = "build with `make build GPU=1` or with cargo's default features, or set device = \"auto\"";
        return bad_input("device = \"gpu\", but this build has no GPU support", help);
    }
    let help = "install the GPU's Vulkan driver and loader (`toolkit doctor` shows what is found), or set device = \"auto\"";
    bad_input("device = \"gpu\", but no Vulkan adapter was found", help)
}

impl From<Adapter> for TrainDevice {
    fn from(Adapter { device, name }: Adapter) -> Self {
        Self { device, name, matmul_dtype: None }
    }
}

pub fn real_gpu() -> Option<TrainDevice> {
    let found = TrainDevice::from(gpu::real()?);
    let narrow = [FloatDType::BF16, FloatDType::F16];
    let matmul_dtype = narrow.into_iter().find(|dtype| found.device.supports_dtype(*dtype));
    Some(TrainDevice { matmul_dtype, ..found })
}

/// Narrow products are no faster in software, so it keeps f32.
pub fn software_gpu() -> Option<TrainDevice> {
    gpu::software().map(TrainDevice::from)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_full_device_halves_the_pass_and_an_overflow_widens_the_products() {
        let limits = StepLimits { pass_tokens: 512, matmul_dtype: Some(FloatDType::F16) };
        let full = anyhow!("out of device memory allocating 9 bytes");
        let diverged = anyhow!(Diverged).context("at step 3");
        assert_eq!(limits.after(&full), Some(StepLimits { pass_tokens: 256, ..limits }));
        assert_eq!(limits.after(&diverged), Some(StepLimits { matmul_dtype: None, ..limits }));
        let least = StepLimits { pass_tokens: 1, matmul_dtype: None };
        assert_eq!(least.after(&full), None);
        assert_eq!(least.after(&diverged), None);
        assert_eq!(limits.after(&anyhow!("disk full")), None);
    }
}
