//! Which of a machine's GPUs a process may use. Slurm says so in `CUDA_VISIBLE_DEVICES`, which Vulkan ignores.

#![cfg_attr(not(feature = "gpu"), allow(dead_code, reason = "there is no adapter to choose"))]

use std::fs;
use std::path::Path;

use anyhow::Result;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files::env;
use toolkit_store::folder_names;

/// The variable that says which of the visible GPUs to take, from 0.
pub const NUMBER: &str = "TOOLKIT_GPU";
pub const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// `None` if the variable is not set. An empty one hides every GPU.
pub fn list() -> Option<String> {
    std::env::var_os(VISIBLE).map(|list| list.to_string_lossy().into_owned())
}

/// Whether the user has asked for no GPU at all.
pub fn all_hidden() -> bool {
    list().is_some_and(|list| ["", "-1", "NoDevFiles"].contains(&list.trim()))
}

pub fn has_nvidia_driver() -> bool {
    Path::new("/dev/nvidiactl").exists()
}

/// Whether the machine has an NVIDIA card that this process may use, whatever Vulkan finds.
pub fn has_nvidia_card() -> bool {
    !all_hidden() && (list().is_some() || has_nvidia_driver())
}

/// The visible ones among the cards at these PCI addresses.
pub fn among(addresses: &[&str]) -> Vec<usize> {
    let Some(list) = list() else { return (0..addresses.len()).collect() };
    let uuids: Vec<Option<String>> = addresses.iter().map(|address| uuid(address)).collect();
    select(&list, &uuids)
}

/// The number of the GPU to take, among `count`.
pub fn chosen(count: usize) -> Result<usize> {
    let Some(given) = env(NUMBER) else { return Ok(0) };
    given.trim().parse().ok().filter(|number| *number < count).ok_or_else(|| {
        let help = format!("give a number from 0 to {}, or unset it", count - 1);
        bad_input(format!("{NUMBER} is `{given}`, which is no visible GPU"), help)
    })
}

/// From NVIDIA's driver. Vulkan gives no address for a card at the bus's first place, which is then known only if it
/// is the one card.
fn uuid(address: &str) -> Option<String> {
    let folder = Path::new("/proc/driver/nvidia/gpus");
    let all = folder_names(folder);
    let address = match &all[..] {
        [only] if address.is_empty() => only,
        _ => address,
    };
    let information = fs::read_to_string(folder.join(address).join("information")).ok()?;
    Some(information.lines().find_map(|line| line.strip_prefix("GPU UUID:"))?.trim().into())
}

/// As CUDA reads the list: an entry is a number or the start of one card's UUID, the first that is neither ends
/// the list, and a card that is named twice empties it.
fn select(list: &str, uuids: &[Option<String>]) -> Vec<usize> {
    let mut selected = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let is_named = |card: &usize| match entry.parse::<usize>() {
            Ok(number) => number == *card,
            Err(_) => {
                entry.starts_with("GPU-") && uuids[*card].as_ref().is_some_and(|uuid| uuid.starts_with(entry))
            }
        };
        let named: Vec<usize> = (0..uuids.len()).filter(is_named).collect();
        let [card] = named[..] else { break };
        if selected.contains(&card) {
            return Vec::new();
        }
        selected.push(card);
    }
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_read_as_cuda_reads_it() {
        let uuids = [Some("GPU-8932f937".into()), Some("GPU-89aa0001".into()), None];
        let cases: [(&str, &[usize]); 11] = [
            ("2", &[2]),
            ("2, 0", &[2, 0]),
            ("0,2,-1,1", &[0, 2]),
            ("1,3,0", &[1]),
            ("GPU-89a,GPU-8932f937", &[1, 0]),
            ("GPU-89", &[]),
            ("MIG-8932f937", &[]),
            ("1,1", &[]),
            ("", &[]),
            ("-1", &[]),
            ("NoDevFiles", &[]),
        ];
        for (list, expected) in cases {
            assert_eq!(select(list, &uuids), expected, "{list}");
        }
    }
}
