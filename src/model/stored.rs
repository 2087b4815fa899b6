//! A checkpoint's tensors, by the architecture's slots.

use std::collections::BTreeMap;

use anyhow::Result;
use ndarray::Axis;

use super::location::Location;
use super::{Architecture, Matrix, Role, Slot, TensorFile};
use crate::error::bad_input;

pub struct Stored<'a> {
    location: &'a Location,
    architecture: &'a Architecture,
    files: Vec<TensorFile>,
    holders: BTreeMap<String, usize>,
}

impl<'a> Stored<'a> {
    pub fn open(location: &'a Location, architecture: &'a Architecture) -> Result<Self> {
        let files: Vec<_> =
            location.weight_files()?.iter().map(|path| TensorFile::open(path)).collect::<Result<_>>()?;
        Self::of(files, location, architecture)
    }

    pub fn of(
        files: Vec<TensorFile>,
        location: &'a Location,
        architecture: &'a Architecture,
    ) -> Result<Self> {
        let names = files
            .iter()
            .enumerate()
            .flat_map(|(at, file)| file.names().into_iter().map(move |name| (name, at)));
        let stored = Self { location, architecture, holders: names.collect(), files };
        let unbiased = architecture
            .slots()
            .into_iter()
            .map(|slot| slot.with(Role::Bias))
            .filter(|bias| !architecture.has(*bias));
        if let Some((name, _)) =
            unbiased.flat_map(|bias| architecture.stored(bias)).find_map(|(name, _)| stored.find(&name))
        {
            let help = "choose another base; this family has no such bias";
            return Err(bad_input(format!("{location}: tensor {name} is not implemented"), help));
        }
        Ok(stored)
    }

    /// A checkpoint of the bare model has no prefix, and old ones call a norm's tensors gamma and beta.
    fn find(&self, name: &str) -> Option<(&String, &usize)> {
        let old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        let bare = |name| str::trim_start_matches(name, self.architecture.family.prefix);
        [name, bare(name), &old, bare(&old)].into_iter().find_map(|name| self.holders.get_key_value(name))
    }

    pub fn read(&self, slot: Slot) -> Result<Matrix> {
        let read = |(name, shape): (String, _)| {
            let (name, file) =
                self.find(&name).ok_or_else(|| self.location.missing(&format!("tensor {name}")))?;
            self.files[*file].matrix(name, shape)
        };
        let mut parts: Vec<Matrix> =
            self.architecture.stored(slot).into_iter().map(read).collect::<Result<_>>()?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let views: Vec<_> = parts.iter().map(|part| part.view()).collect();
        Ok(ndarray::concatenate(Axis(slot.is_vector().into()), &views)?.as_standard_layout().into_owned())
    }
}
