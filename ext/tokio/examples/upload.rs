//! Uploads a file with a streamed HTTP/3 PUT, to a server that counts its bytes.
//!
//!     cargo run -p revquic-tokio --example upload -- FILE

use revquic_tokio::http3::http::{Request, Response};
use revquic_tokio::http3::{ALPN, Body, BoxError, Client, Server};
use revquic_tokio::{Config, Connector, Identity, Listener};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let path = std::env::args_os().nth(1).ok_or("usage: upload FILE")?;
    let body = Body::from_file(path).await?;

    let identity = Identity::self_signed(&["localhost"])?;
    let trust = identity.trust();
    let any_port = "127.0.0.1:0".parse()?;

    let listener = Listener::bind(any_port, Config::server(identity, &[ALPN]).build()?)?;
    let addr = listener.local_addr();
    tokio::spawn(Server::from_fn(count).serve(listener));

    let connector = Connector::bind(any_port, Config::client(trust, &[ALPN]).build()?)?;
    let client = Client::new(connector.connect(addr, "localhost").await?)?;
    let request = Request::put("https://localhost/upload").body(body)?;
    let mut response = client.send(request).await?;
    let answer = String::from_utf8(response.body_mut().read_to_end(1024).await?)?;
    client.shutdown().await?;

    println!("{}: {answer}", response.status());
    Ok(())
}

/// Counts the body as it arrives, so that memory does not grow with the file.
async fn count(mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let mut len = 0;
    while let Some(chunk) = request.body_mut().read_chunk().await? {
        len += chunk.len() as u64;
    }
    Ok(Response::new(format!("received {len} bytes").into()))
}
