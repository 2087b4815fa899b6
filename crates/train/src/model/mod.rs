//! The transformer's forward pass, whatever the device.

pub mod dropout;
pub mod engine;
pub mod forward;
pub mod inference;
pub mod layout;
