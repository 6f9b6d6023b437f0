//! A VReverso client and file server on the crate `quiceh`, for testing revquic against an
//! implementation that it shares no code with. It speaks HTTP/3 and, on raw streams, HTTP/0.9.

mod client;
mod server;
mod transport;

use std::process::ExitCode;

use clap::Parser;

/// A VReverso client and file server on quiceh. Both honour SSLKEYLOGFILE.
#[derive(Parser)]
enum Role {
    /// Download URLs in parallel on one connection
    Client(client::Options),
    /// Serve a folder, over h3 or hq-interop as the client chooses
    Server(server::Options),
}

fn main() -> ExitCode {
    let outcome = match Role::parse() {
        Role::Client(options) => client::run(&options),
        Role::Server(options) => server::run(&options),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("quiceh-peer: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
