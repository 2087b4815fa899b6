//! Finds this machine's GPUs. burn's own default goes by compiled feature, so the hardware is asked here.
//! An adapter can be opened only once in a process, so each answer is kept.

use std::sync::OnceLock;

use burn::tensor::Device;
use toolkit_runtime::files::env;

/// The variable that says which of several GPUs to take, from 0.
pub const NUMBER: &str = "TOOLKIT_GPU";

#[derive(Clone)]
pub struct Adapter {
    pub device: Device,
    pub name: String,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "gpu"), expect(dead_code, reason = "there is no adapter to number"))]
enum Kind {
    Discrete(usize),
    Integrated,
    Virtual,
    Software,
}

pub fn real() -> Option<Adapter> {
    static FOUND: OnceLock<Option<Adapter>> = OnceLock::new();
    let find = || {
        let number = env(NUMBER).and_then(|number| number.parse().ok()).unwrap_or(0);
        discrete(number).or_else(|| open(Kind::Integrated)).or_else(|| open(Kind::Virtual))
    };
    FOUND.get_or_init(find).clone()
}

/// A driver that runs on the CPU, such as lavapipe.
pub fn software() -> Option<Adapter> {
    static FOUND: OnceLock<Option<Adapter>> = OnceLock::new();
    FOUND.get_or_init(|| open(Kind::Software)).clone()
}

pub fn count() -> usize {
    if real().is_none() {
        return 0;
    }
    1 + (1..).take_while(|number| discrete(*number).is_some()).count()
}

fn discrete(number: usize) -> Option<Adapter> {
    cuda(number).or_else(|| open(Kind::Discrete(number)))
}

#[cfg(feature = "gpu")]
fn open(kind: Kind) -> Option<Adapter> {
    use burn::tensor::DeviceKind;
    use burn::tensor::wgpu::WgpuBackend;
    use toolkit_runtime::error::contain_panic;

    let kind = match kind {
        Kind::Discrete(number) => DeviceKind::DiscreteGpu(number),
        Kind::Integrated => DeviceKind::IntegratedGpu(0),
        Kind::Virtual => DeviceKind::VirtualGpu(0),
        Kind::Software => DeviceKind::Cpu,
    };
    let (api, api_name) = if cfg!(all(feature = "metal", target_os = "macos")) {
        (WgpuBackend::Metal, "Metal")
    } else {
        (WgpuBackend::Vulkan, "Vulkan")
    };
    let options = Device::wgpu_options().graphics_api(api).device_kind(kind);
    let (device, setup) = contain_panic(|| Ok(options.init_with_setup().ok())).ok()??;
    Some(Adapter { device, name: format!("gpu ({}, {api_name})", setup.adapter.get_info().name) })
}

#[cfg(not(feature = "gpu"))]
fn open(_: Kind) -> Option<Adapter> {
    None
}

#[cfg(feature = "cuda")]
fn cuda(number: usize) -> Option<Adapter> {
    let device = Device::cuda(number);
    let identity = toolkit_runtime::error::contain_panic(|| Ok(device.identity())).ok()??;
    Some(Adapter { device, name: format!("gpu ({}, CUDA)", identity.name) })
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize) -> Option<Adapter> {
    None
}
