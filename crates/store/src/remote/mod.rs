//! Places that a folder is pushed to and pulled from. A push shows there whole, or not at all.

mod hub;
mod interface;
mod s3;

use anyhow::Result;
use toolkit_runtime::error::bad_input;

use self::hub::HubRemote;
pub use self::interface::Remote;
use self::s3::S3Remote;

pub fn open(url: &str) -> Result<Box<dyn Remote>> {
    let malformed = || {
        bad_input(format!("`{url}` is no place for a bundle"), "write s3://BUCKET/PREFIX or hf://OWNER/NAME")
    };
    let (scheme, address) = url.split_once("://").ok_or_else(malformed)?;
    let address = address.trim_end_matches('/');
    match scheme.to_lowercase().as_str() {
        "s3" => Ok(Box::new(S3Remote::new(address)?.ok_or_else(malformed)?)),
        "hf" => Ok(Box::new(HubRemote::new(address).ok_or_else(malformed)?)),
        _ => Err(malformed()),
    }
}
