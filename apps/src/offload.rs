//! `--offload` in both programs. Whatever goes wrong with the device is only worth a warning.

use std::path::PathBuf;

use clap::Args;
use revquic::Config;

use crate::net::EventLoop;

#[derive(Args, Debug)]
pub(crate) struct OffloadArgs {
    /// Let this FPGA device decrypt packets; it is given the receive keys
    #[arg(long, value_name = "DEVICE", value_parser = device)]
    #[cfg_attr(not(feature = "offload"), allow(dead_code))]
    offload: Option<PathBuf>,
}

fn device(path: &str) -> Result<PathBuf, &'static str> {
    match cfg!(feature = "offload") {
        true => Ok(path.into()),
        false => Err("this program was built without `--features offload`"),
    }
}

#[cfg(feature = "offload")]
impl OffloadArgs {
    /// Gives `net` a queue of the device, or returns a warning.
    pub(crate) fn open(&self, net: &mut EventLoop) -> Option<String> {
        let path = self.offload.as_ref()?;
        let (error, path) = (net.open_offload(path).err()?, path.display());
        Some(format!(
            "decrypting in software, as {path} cannot be used: {error}"
        ))
    }
}

#[cfg(feature = "offload")]
pub(crate) fn configure(config: &Config, net: &EventLoop) -> Config {
    net.offloaded(config)
}

/// A warning, once, if the device of `net` has failed.
#[cfg(feature = "offload")]
pub(crate) fn news(net: &mut EventLoop) -> Option<String> {
    let error = net.take_offload_failure()?;
    Some(format!(
        "decrypting in software, as the offload device failed: {error}"
    ))
}

#[cfg(not(feature = "offload"))]
impl OffloadArgs {
    pub(crate) fn open(&self, _: &mut EventLoop) -> Option<String> {
        None
    }
}

#[cfg(not(feature = "offload"))]
pub(crate) fn configure(config: &Config, _: &EventLoop) -> Config {
    config.clone()
}

#[cfg(not(feature = "offload"))]
pub(crate) fn news(_: &mut EventLoop) -> Option<String> {
    None
}
