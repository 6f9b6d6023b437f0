//! One HTTP/3 download with quinn and h3 on one thread, as client or server. For measurements only:
//! the client does not verify the server, and the server has one connection at a time.

mod tls;

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use highway_contract::{CONNECTION_WINDOW, Download, Role, STREAM_WINDOW, Site};
use quinn::{ClientConfig, Endpoint, Incoming, ServerConfig, TransportConfig};

fn main() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    match Role::from_environment()? {
        Role::Client(download) => runtime.block_on(fetch(download)),
        Role::Server(site) => runtime.block_on(serve(site)),
    }
}

fn transport() -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config.stream_receive_window(STREAM_WINDOW.into());
    config.receive_window(CONNECTION_WINDOW.into());
    Arc::new(config)
}

async fn fetch(download: Download) -> Result<()> {
    let mut config = ClientConfig::new(tls::client()?);
    config.transport_config(transport());
    let endpoint = Endpoint::client(download.local())?;
    let connecting = endpoint.connect_with(config, download.server, "server")?;
    let quic = connecting.await?;
    let (mut driver, mut http) = h3::client::new(h3_quinn::Connection::new(quic.clone())).await?;
    tokio::spawn(async move { driver.wait_idle().await });

    let url = format!("https://{}{}", download.authority, download.path);
    let mut stream = http.send_request(http::Request::get(url).body(())?).await?;
    stream.finish().await?;
    let status = stream.recv_response().await?.status();
    ensure!(status.is_success(), "the status is {status}");
    // The pieces are as small as packets.
    let mut output = BufWriter::with_capacity(256 << 10, download.output);
    while let Some(mut piece) = stream.recv_data().await? {
        while piece.has_remaining() {
            piece.advance(output.write(piece.chunk())?);
        }
    }
    output.flush()?;
    quic.close(h3::error::Code::H3_NO_ERROR.value().try_into()?, b"");
    // Waiting for the close to finish would add three probe timeouts to the measured time.
    tokio::task::yield_now().await;
    Ok(())
}

async fn serve(site: Site) -> Result<()> {
    let mut config = ServerConfig::with_crypto(tls::server(&site)?);
    config.transport_config(transport());
    let endpoint = Endpoint::server(config, site.address)?;
    while let Some(incoming) = endpoint.accept().await {
        if let Err(error) = answer(&site, incoming).await {
            eprintln!("{error:#}");
        }
    }
    Ok(())
}

async fn answer(site: &Site, incoming: Incoming) -> Result<()> {
    let quic = h3_quinn::Connection::new(incoming.await?);
    let mut http = h3::server::Connection::<_, Bytes>::new(quic).await?;
    while let Some(resolver) = http.accept().await? {
        let (request, mut stream) = resolver.resolve_request().await?;
        let mut body = site.open(request.uri().path())?;
        let response = http::Response::builder().header("content-length", body.left);
        stream.send_response(response.body(())?).await?;
        while body.left > 0 {
            stream.send_data(body.next_piece()?.into()).await?;
        }
        stream.finish().await?;
    }
    Ok(())
}
