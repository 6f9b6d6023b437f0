//! Child processes, and the CPUs that they run on.

use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::sys;

/// One CPU for this process and the clients that it starts, and another for servers.
pub struct Cpus {
    client: usize,
    server: Option<usize>,
}

/// A child process that ends with this value.
pub(crate) struct Running(pub Child);

impl Cpus {
    /// Pins this process.
    pub fn claim() -> Result<Self> {
        let mut allowed = sys::allowed_cpus()?;
        let client = allowed.pop().context("no CPU is allowed")?;
        sys::pin(client)?;
        // Linux numbers the second threads of cores last, so neighbours are separate cores.
        Ok(Self {
            client,
            server: allowed.pop(),
        })
    }

    pub(crate) fn spawn_server(&self, command: &mut Command) -> Result<Running> {
        sys::pin(self.server.context("this measurement needs two CPUs")?)?;
        let child = command.spawn().map(Running);
        sys::pin(self.client)?;
        child.with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
