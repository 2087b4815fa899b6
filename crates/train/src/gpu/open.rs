//! Finds this machine's GPUs, and opens the one that this process may use.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use cubecl::future::block_on;
use cubecl::wgpu::wgpu::{self, DeviceType};
use cubecl::wgpu::{RuntimeOptions, WgpuDevice, WgpuDeviceKind, try_init_setup};
use toolkit_runtime::error::contain_panic;

use crate::gpu::device::Gpu;
use crate::gpu::kernels::attention::TEAM;
use crate::gpu::trace;
use crate::visible;

const NVIDIA: u32 = 0x10de;
const ON_METAL: bool = cfg!(target_os = "macos");

/// An adapter can be opened only once in a process.
static OPENED: Mutex<Vec<(Card, Gpu)>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
enum Card {
    Wgpu(WgpuDeviceKind),
    #[cfg(feature = "cuda")]
    Cuda(usize),
}

/// The real GPUs that this process may use.
pub fn count() -> usize {
    cards(false).len()
}

/// With `software`, a machine without a real GPU gives a driver that runs on the CPU, such as lavapipe.
pub fn open(software: bool) -> Result<Option<Gpu>> {
    let mut cards = cards(software);
    if cards.is_empty() {
        return Ok(None);
    }
    let card = cards.swap_remove(visible::chosen(cards.len())?);
    let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, gpu)) = opened.iter().find(|(other, _)| *other == card) {
        return Ok(Some(gpu.clone()));
    }
    trace::begin()?;
    let gpu = contain_panic(|| connect(&card)).context("the GPU cannot be opened")?;
    opened.push((card, gpu.clone()));
    Ok(Some(gpu))
}

fn connect(card: &Card) -> Result<Gpu> {
    match card {
        Card::Wgpu(kind) => {
            let device = WgpuDevice::new(kind.clone());
            let options = RuntimeOptions::try_default()?;
            let setup = if ON_METAL {
                try_init_setup::<cubecl::wgpu::Metal>(&device, options)?
            } else {
                try_init_setup::<cubecl::wgpu::Vulkan>(&device, options)?
            };
            let client = cubecl::Device::Wgpu(device).client();
            let plane = client.properties().hardware.plane_size_min as usize;
            ensure!(
                setup.adapter.features().contains(wgpu::Features::SUBGROUP) && plane >= TEAM,
                "{} has no subgroups of {TEAM} threads or more",
                setup.adapter.get_info().name
            );
            Ok(Gpu::new(client, if ON_METAL { "Metal" } else { "Vulkan" }))
        }
        #[cfg(feature = "cuda")]
        Card::Cuda(number) => Ok(Gpu::new(cubecl::Device::cuda(*number)?.client(), "CUDA")),
    }
}

/// The visible adapters of the best kind that the machine has, in the order of the PCI bus, as Slurm numbers them.
fn cards(software: bool) -> Vec<Card> {
    // CUDA leaves out by itself those that are not visible.
    #[cfg(feature = "cuda")]
    {
        let exists = |number: &usize| contain_panic(|| Ok(cubecl::Device::cuda(*number)?)).is_ok();
        let cards: Vec<Card> = (0..).take_while(exists).map(Card::Cuda).collect();
        if !cards.is_empty() {
            return cards;
        }
    }
    let adapters = adapters();
    // Beside an NVIDIA card, another maker's would be taken for it in silence, and be counted among CUDA's numbers.
    let counts = |info: &wgpu::AdapterInfo| {
        info.vendor == NVIDIA || info.device_type == DeviceType::Cpu || !visible::has_nvidia_driver()
    };
    let of_type = |wanted: DeviceType| -> Vec<(&str, usize)> {
        let numbered = adapters.iter().filter(|info| info.device_type == wanted).zip(0..);
        numbered
            .filter(|(info, _)| counts(info))
            .map(|(info, number)| (info.device_pci_bus_id.as_str(), number))
            .collect()
    };
    let mut types = vec![DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu];
    types.extend(software.then_some(DeviceType::Cpu));
    let Some(best) = types.into_iter().find(|wanted| !of_type(*wanted).is_empty()) else { return Vec::new() };

    let mut found = of_type(best);
    found.sort();
    // A card with two drivers is listed twice.
    found.dedup_by(|(a, _), (b, _)| a == b && !a.is_empty());
    let addresses: Vec<&str> = found.iter().map(|(address, _)| *address).collect();
    let kind = |number: usize| match best {
        DeviceType::DiscreteGpu => WgpuDeviceKind::DiscreteGpu(number),
        DeviceType::IntegratedGpu => WgpuDeviceKind::IntegratedGpu(number),
        DeviceType::VirtualGpu => WgpuDeviceKind::VirtualGpu(number),
        _ => WgpuDeviceKind::Cpu,
    };
    visible::among(&addresses).into_iter().map(|at| Card::Wgpu(kind(found[at].1))).collect()
}

fn adapters() -> Vec<wgpu::AdapterInfo> {
    let backends = if ON_METAL { wgpu::Backends::METAL } else { wgpu::Backends::VULKAN };
    let descriptor =
        wgpu::InstanceDescriptor { backends, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    let adapters = block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    adapters.iter().map(wgpu::Adapter::get_info).collect()
}
