//! An endpoint for the QUIC Interop Runner. Environment variables tell it what to do;
//! docs/testing.md lists them.

mod client;
mod hq;
mod http;
mod http3;
mod server;
mod settings;

use std::process::ExitCode;

use settings::{Case, variable};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The runner's code for "this endpoint does not have that case".
const UNSUPPORTED: u8 = 127;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("revquic-interop: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let name = variable("TESTCASE").ok_or("set TESTCASE, for example to transfer")?;
    let Some(case) = Case::named(&name) else {
        eprintln!("revquic-interop: unsupported case {name:?}");
        return Ok(ExitCode::from(UNSUPPORTED));
    };
    match variable("ROLE").as_deref() {
        Some("client") => client::run(case)?,
        Some("server") => server::run(case)?,
        _ => return Err("set ROLE to client or server".into()),
    }
    Ok(ExitCode::SUCCESS)
}
