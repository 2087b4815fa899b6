//! Where training runs. burn's own default goes by compiled feature, so the hardware is asked here.

use std::fmt;
use std::sync::OnceLock;

use anyhow::Result;
use burn::tensor::wgpu::WgpuBackend;
use burn::tensor::{Device, DeviceKind, FloatDType};

use crate::error::{bad_input, contain_panic};
use crate::model::ops;
use crate::recipe::{DeviceChoice, Precision};
use crate::store;

/// Which of several GPUs to take, from 0.
pub const GPU_NUMBER: &str = "TOOLKIT_GPU";

#[derive(Clone)]
pub struct Chosen {
    pub device: Device,
    pub name: String,
    /// The type that matrices are multiplied in, if not f32.
    pub products: Option<FloatDType>,
}

/// What can be changed when a GPU fails, without changing what is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    pub pass_tokens: usize,
    pub products: Option<FloatDType>,
}

#[derive(Debug)]
pub struct Diverged;

impl fmt::Display for Diverged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the loss or its gradient is not finite; lower `learning_rate`")
    }
}

impl std::error::Error for Diverged {}

impl Effort {
    pub fn precision(&self) -> String {
        format!("{:?}", self.products.unwrap_or(FloatDType::F32)).to_lowercase()
    }

    fn after(self, error: &anyhow::Error) -> Option<Self> {
        // burn reports an allocation that failed only as text, in an error or a panic.
        let text = format!("{error:#}").to_lowercase();
        if error.is::<Diverged>() {
            self.products.map(|_| Self { products: None, ..self })
        } else {
            let full =
                ["out of device memory", "out of memory", "outofmemory", "can't allocate", "buffertoobig"];
            (full.iter().any(|sign| text.contains(sign)) && self.pass_tokens > 1)
                .then_some(Self { pass_tokens: self.pass_tokens / 2, ..self })
        }
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} products and micro_batch = {}", self.precision(), self.pass_tokens)
    }
}

impl Chosen {
    pub fn cpu() -> Self {
        Self {
            device: Device::flex(),
            name: format!("cpu ({} threads)", rayon::current_num_threads()),
            products: None,
        }
    }

    pub fn is_cpu(&self) -> bool {
        ops::is_cpu(&self.device)
    }

    /// What to try next: smaller passes when the device's memory ran out, and f32 when narrow products overflowed.
    pub fn fall_back(&self, effort: Effort, error: &anyhow::Error) -> Option<Effort> {
        let next = effort.after(error).filter(|_| !self.is_cpu())?;
        let _ = contain_panic(|| Ok((self.device.sync(), self.device.memory_cleanup())));
        Some(next)
    }
}

pub fn choose(choice: DeviceChoice, precision: Precision) -> Result<Chosen> {
    let chosen = match choice {
        DeviceChoice::Cpu => Chosen::cpu(),
        DeviceChoice::Auto => real_gpu().unwrap_or_else(Chosen::cpu),
        DeviceChoice::Gpu => real_gpu().or_else(software_gpu).ok_or_else(|| {
            let help = "install the GPU's Vulkan driver and loader (`toolkit doctor` shows what is found), or set device = \"auto\"";
            bad_input("device = \"gpu\", but no Vulkan adapter was found", help)
        })?,
    };
    let products = match precision {
        _ if chosen.is_cpu() => None,
        Precision::Auto => chosen.products,
        Precision::F32 => None,
        Precision::Bf16 => Some(FloatDType::BF16),
        Precision::F16 => Some(FloatDType::F16),
    };
    if products.is_some_and(|narrow| !chosen.device.supports_dtype(narrow)) {
        return Err(bad_input(format!("{} has no {precision}", chosen.name), "set precision = \"auto\""));
    }
    Ok(Chosen { products, ..chosen })
}

/// An adapter can be opened only once in a process, so each answer is kept.
pub fn real_gpu() -> Option<Chosen> {
    static FOUND: OnceLock<Option<Chosen>> = OnceLock::new();
    let number = store::env(GPU_NUMBER).and_then(|number| number.parse().ok()).unwrap_or(0);
    let kinds = [DeviceKind::DiscreteGpu(number), DeviceKind::IntegratedGpu(0), DeviceKind::VirtualGpu(0)];
    let find = || {
        let found = cuda(number).or_else(|| kinds.into_iter().find_map(open))?;
        let products = [FloatDType::BF16, FloatDType::F16]
            .into_iter()
            .find(|narrow| found.device.supports_dtype(*narrow));
        Some(Chosen { products, ..found })
    };
    FOUND.get_or_init(find).clone()
}

pub fn gpu_count() -> usize {
    let further =
        (1..).take_while(|number| cuda(*number).or_else(|| open(DeviceKind::DiscreteGpu(*number))).is_some());
    real_gpu().map_or(0, |_| 1 + further.count())
}

/// Narrow products are no faster in software, so it keeps f32.
pub fn software_gpu() -> Option<Chosen> {
    static FOUND: OnceLock<Option<Chosen>> = OnceLock::new();
    FOUND.get_or_init(|| open(DeviceKind::Cpu)).clone()
}

fn open(kind: DeviceKind) -> Option<Chosen> {
    let api = if cfg!(all(feature = "metal", target_os = "macos")) {
        WgpuBackend::Metal
    } else {
        WgpuBackend::Vulkan
    };
    let options = Device::wgpu_options().graphics_api(api).device_kind(kind);
    let (device, setup) = contain_panic(|| Ok(options.init_with_setup().ok())).ok()??;
    Some(Chosen { device, name: format!("gpu ({}, {api:?})", setup.adapter.get_info().name), products: None })
}

#[cfg(feature = "cuda")]
fn cuda(number: usize) -> Option<Chosen> {
    let device = Device::cuda(number);
    let identity = contain_panic(|| Ok(device.identity())).ok()??;
    Some(Chosen { device, name: format!("gpu ({}, CUDA)", identity.name), products: None })
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize) -> Option<Chosen> {
    None
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_full_device_halves_the_pass_and_an_overflow_widens_the_products() {
        let effort = Effort { pass_tokens: 512, products: Some(FloatDType::F16) };
        let (full, diverged) =
            (anyhow!("out of device memory allocating 9 bytes"), anyhow!(Diverged).context("at step 3"));
        assert_eq!(effort.after(&full), Some(Effort { pass_tokens: 256, ..effort }));
        assert_eq!(effort.after(&diverged), Some(Effort { products: None, ..effort }));
        let least = Effort { pass_tokens: 1, products: None };
        assert_eq!(
            [least.after(&full), least.after(&diverged), effort.after(&anyhow!("disk full"))],
            [None; 3]
        );
    }
}
