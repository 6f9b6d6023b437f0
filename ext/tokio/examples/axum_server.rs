//! Serves an axum router over HTTP/3, on every core, until Ctrl-C.
//!
//!     cargo run -p revquic-tokio --example axum_server -- [ADDRESS]

use axum::Router;
use axum::body::Body;
use axum::extract::{Extension, Path};
use axum::routing::{get, post};
use revquic_tokio::{Config, Connection, Identity, Listener, http3};

async fn hello(Path(name): Path<String>, Extension(connection): Extension<Connection>) -> String {
    let (addr, version) = (connection.remote_addr(), connection.version());
    format!("Hello, {name}, at {addr} in {version}\n")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addr = std::env::args().nth(1).unwrap_or("127.0.0.1:4433".into());
    let router = Router::new()
        .route("/hello/{name}", get(hello))
        .route("/echo", post(async |body: Body| body));

    let config = Config::server(Identity::self_signed(&["localhost"])?, &[http3::ALPN]).build()?;
    let listener = Listener::bind(addr.parse()?, config)?;
    println!(
        "try: revquic-client -k https://{}/hello/you",
        listener.local_addr()
    );

    let stop = async { _ = tokio::signal::ctrl_c().await };
    Ok(http3::Server::new(router)
        .serve_until(listener, stop)
        .await?)
}
