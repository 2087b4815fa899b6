//! Where training runs, and what it tries next when a GPU fails.

use std::fmt;

use anyhow::Result;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::weights::Weights;
use toolkit_store::log;

use crate::cpu::learner::CpuLearner;
use crate::cpu::transformer::Transformer;
use crate::gpu::{self, Gpu};
use crate::learner::{Learner, Setup};
use crate::model::inference::Inference;
use crate::options::{DeviceChoice, Precision};
use crate::visible;

const GPU_SUPPORT: bool = cfg!(feature = "gpu");

#[derive(Clone)]
pub struct TrainDevice {
    gpu: Option<Gpu>,
    pub name: String,
    /// What matrices are multiplied in during training. Never `Auto`.
    pub precision: Precision,
}

/// What can be changed when a GPU fails, without changing what is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepLimits {
    pub pass_tokens: usize,
    pub precision: Precision,
}

#[derive(Debug, thiserror::Error)]
#[error("the loss or its gradient is not finite; lower `learning_rate`")]
pub struct Diverged;

#[derive(Debug, thiserror::Error)]
#[error("the GPU's memory ran out")]
pub struct OutOfMemory;

/// Why no GPU is found, and what to do about it.
pub struct NoGpu {
    pub cause: String,
    pub remedy: String,
}

impl StepLimits {
    fn after(self, error: &anyhow::Error) -> Option<Self> {
        if error.is::<Diverged>() {
            return (self.precision != Precision::F32).then_some(Self { precision: Precision::F32, ..self });
        }
        (self.pass_tokens > 1 && error.is::<OutOfMemory>())
            .then_some(Self { pass_tokens: self.pass_tokens / 2, ..self })
    }
}

/// CubeCL tells of a failed allocation only in the text of a long error, or of a panic. This gives it a type.
pub fn classify(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}").to_lowercase();
    let signs = ["out of device memory", "out of memory", "out-of-memory", "outofmemory", "can't allocate"];
    if signs.iter().any(|sign| text.contains(sign)) { OutOfMemory.into() } else { error }
}

impl fmt::Display for StepLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} products and micro_batch = {}", self.precision, self.pass_tokens)
    }
}

impl TrainDevice {
    pub fn cpu() -> Self {
        let name = format!("cpu ({} threads)", rayon::current_num_threads());
        Self { gpu: None, name, precision: Precision::F32 }
    }

    /// The GPU that `choice` takes, if the machine has one. It multiplies in f16 if it has tensor cores.
    pub fn gpu(choice: DeviceChoice) -> Result<Option<Self>> {
        if choice == DeviceChoice::Cpu {
            return Ok(None);
        }
        let Some(gpu) = gpu::open(choice == DeviceChoice::Gpu)? else { return Ok(None) };
        let precision = if gpu.has_tensor_cores(Precision::F16) { Precision::F16 } else { Precision::F32 };
        Ok(Some(Self { name: gpu.name().into(), precision, gpu: Some(gpu) }))
    }

    pub fn is_cpu(&self) -> bool {
        self.gpu.is_none()
    }

    /// Puts a model on the device, to run in f32.
    pub fn load(&self, architecture: &Architecture, weights: Weights) -> Box<dyn Inference> {
        match &self.gpu {
            Some(gpu) => gpu.load(architecture, weights),
            None => Box::new(Transformer::new(architecture, weights)),
        }
    }

    pub fn learner(&self, setup: Setup, precision: Precision) -> Box<dyn Learner> {
        match &self.gpu {
            Some(gpu) => gpu.learner(setup, precision),
            None => Box::new(CpuLearner::new(setup)),
        }
    }

    /// What to try next: smaller passes when the device's memory ran out, and f32 when half precision overflowed.
    pub fn fall_back(&self, limits: StepLimits, error: &anyhow::Error) -> Option<StepLimits> {
        let gpu = self.gpu.as_ref()?;
        let next = limits.after(error)?;
        gpu.release_memory();
        Some(next)
    }
}

/// The real GPUs that this process may use.
pub fn gpu_count() -> usize {
    gpu::count()
}

/// `auto` warns when it takes the CPU on a machine that has a GPU.
pub fn choose(choice: DeviceChoice, precision: Precision) -> Result<TrainDevice> {
    let chosen = match TrainDevice::gpu(choice) {
        Ok(Some(chosen)) => chosen,
        Ok(None) if choice == DeviceChoice::Gpu => {
            let NoGpu { cause, remedy } = NoGpu::diagnose();
            let help = format!("{remedy}; or set device = \"auto\"");
            return Err(bad_input(format!("device = \"gpu\", but {cause}"), help));
        }
        Ok(None) => {
            if choice == DeviceChoice::Auto && visible::has_nvidia_card() {
                let NoGpu { cause, remedy } = NoGpu::diagnose();
                log::warn(format_args!("training on the CPU, because {cause}; {remedy}"));
            }
            TrainDevice::cpu()
        }
        Err(error) if choice == DeviceChoice::Gpu => return Err(error),
        Err(error) => {
            log::warn(format_args!("training on the CPU, because {error:#}"));
            TrainDevice::cpu()
        }
    };
    match &chosen.gpu {
        Some(gpu) if precision != Precision::Auto => {
            if !gpu.supports(precision) {
                return Err(bad_input(
                    format!("{} has no {precision}", chosen.name),
                    "set precision = \"auto\"",
                ));
            }
            Ok(TrainDevice { precision, ..chosen })
        }
        _ => Ok(chosen),
    }
}

impl NoGpu {
    pub fn diagnose() -> Self {
        let variable = visible::VISIBLE;
        let (cause, remedy) = if !GPU_SUPPORT {
            let remedy = "build with `make build GPU=1`, or with cargo's default features";
            ("this build has no GPU support".into(), remedy.into())
        } else if visible::all_hidden() {
            (format!("{variable} hides every GPU"), "unset it, or on Slurm ask for `gpus`".into())
        } else if visible::has_nvidia_card() {
            let mut remedy = "install Vulkan's loader (`apt install libvulkan1 libegl1`, or conda-forge's \
                libvulkan-loader), and start a container with NVIDIA_DRIVER_CAPABILITIES=all"
                .to_owned();
            if let Some(list) = visible::list() {
                remedy += &format!("; {variable} is `{list}`, and must name a whole card, not a MIG slice");
            }
            ("Vulkan does not find this machine's NVIDIA GPU".into(), remedy)
        } else {
            ("no Vulkan adapter was found".into(), "install the GPU's Vulkan driver and loader".into())
        };
        Self { cause, remedy }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_full_device_halves_the_pass_and_an_overflow_widens_the_products() {
        let limits = StepLimits { pass_tokens: 512, precision: Precision::F16 };
        let full = classify(anyhow!("out of device memory allocating 9 bytes"));
        let diverged = anyhow!(Diverged).context("at step 3");
        assert_eq!(limits.after(&full), Some(StepLimits { pass_tokens: 256, ..limits }));
        assert_eq!(limits.after(&diverged), Some(StepLimits { precision: Precision::F32, ..limits }));
        let least = StepLimits { pass_tokens: 1, precision: Precision::F32 };
        assert_eq!(least.after(&full), None);
        assert_eq!(least.after(&diverged), None);
        assert_eq!(limits.after(&classify(anyhow!("disk full"))), None);
    }
}
