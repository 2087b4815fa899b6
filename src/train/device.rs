//! Where training runs. burn's own default goes by compiled feature, so the hardware is asked here.

use anyhow::Result;
use burn::tensor::wgpu::WgpuBackend;
use burn::tensor::{Device, DeviceKind};

use crate::error::{bad_input, contain_panic};
use crate::recipe::DeviceChoice;

#[derive(Clone)]
pub struct Chosen {
    pub device: Device,
    pub name: String,
    pub is_cpu: bool,
}

impl Chosen {
    pub fn cpu() -> Self {
        Self {
            device: Device::flex(),
            name: format!("cpu ({} threads)", rayon::current_num_threads()),
            is_cpu: true,
        }
    }
}

pub fn choose(choice: DeviceChoice) -> Result<Chosen> {
    match choice {
        DeviceChoice::Cpu => Ok(Chosen::cpu()),
        DeviceChoice::Auto => Ok(real_gpu().unwrap_or_else(Chosen::cpu)),
        DeviceChoice::Gpu => real_gpu().or_else(software_gpu).ok_or_else(|| {
            let help = "install the GPU's Vulkan driver and loader (`toolkit doctor` shows what is found), or set device = \"auto\"";
            bad_input("device = \"gpu\", but no Vulkan adapter was found", help)
        }),
    }
}

/// An adapter can be opened only once in a process, so each answer is kept.
pub fn real_gpu() -> Option<Chosen> {
    static FOUND: std::sync::OnceLock<Option<Chosen>> = std::sync::OnceLock::new();
    let kinds = [DeviceKind::DiscreteGpu(0), DeviceKind::IntegratedGpu(0), DeviceKind::VirtualGpu(0)];
    FOUND.get_or_init(|| kinds.into_iter().find_map(open)).clone()
}

pub fn software_gpu() -> Option<Chosen> {
    static FOUND: std::sync::OnceLock<Option<Chosen>> = std::sync::OnceLock::new();
    FOUND.get_or_init(|| open(DeviceKind::Cpu)).clone()
}

fn open(kind: DeviceKind) -> Option<Chosen> {
    let options = Device::wgpu_options().graphics_api(WgpuBackend::Vulkan).device_kind(kind);
    let (device, setup) = contain_panic(|| Ok(options.init_with_setup().ok())).ok()??;
    Some(Chosen { device, name: format!("gpu ({}, Vulkan)", setup.adapter.get_info().name), is_cpu: false })
}
