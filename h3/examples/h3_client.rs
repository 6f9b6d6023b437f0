//! An HTTP/3 client that prints one page from a server whose certificate names `localhost`.
//!
//! ```text
//! cargo run -p revquic-h3 --example h3_client -- 127.0.0.1:4433 target/cert.pem /
//! ```

mod udp;

use std::error::Error;
use std::io::Write;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Instant, SystemTime};

use revquic::{Addrs, AppRecvBufMap, Config, Endpoint, Trust};
use revquic_h3::{self as h3, Event, Field};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [address, certificate, path] = &args[..] else {
        return Err("usage: h3_client ADDRESS:PORT CERTIFICATE_FILE PATH".into());
    };
    let server: SocketAddr = address.parse()?;
    let socket = UdpSocket::bind(if server.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    })?;
    let config = Config::client(Trust::from_pem_file(certificate)?, &[h3::ALPN]).build()?;
    let mut endpoint = Endpoint::new(config, Instant::now(), SystemTime::now());
    let handle = endpoint.connect(
        "localhost",
        Addrs::new(socket.local_addr()?, server),
        Instant::now(),
    )?;

    let mut http = h3::Connection::new(&h3::Config::default());
    let mut bufs = AppRecvBufMap::default();
    loop {
        udp::flush(&socket, &mut endpoint)?;
        udp::wait(&socket, &mut endpoint, &mut bufs)?;
        let quic = endpoint.get_mut(handle).ok_or("the connection is gone")?;
        while let Some(event) = http.poll(quic, &mut bufs, Instant::now()) {
            match event {
                Event::RequestsAvailable => {
                    let request = [
                        Field::new(":method", "GET"),
                        Field::new(":scheme", "https"),
                        Field::new(":authority", "localhost"),
                        Field::new(":path", path),
                    ];
                    http.send_request(quic, &request, true)?;
                }
                Event::Response { headers, .. } => eprintln!("{}: {headers:?}", quic.version()),
                Event::Body(stream) => loop {
                    let data = http.body_peek(quic, stream, &mut bufs)?;
                    if data.is_empty() {
                        break;
                    }
                    std::io::stdout().write_all(data)?;
                    http.body_consumed(quic, stream, data.len(), &mut bufs)?;
                },
                Event::End(_) => {
                    http.close(quic, Instant::now());
                    return Ok(udp::flush(&socket, &mut endpoint)?);
                }
                Event::Reset { error, .. } => return Err(error.to_string().into()),
                Event::Transport(revquic::Event::Closed(why)) => {
                    return Err(why.to_string().into());
                }
                _ => {}
            }
        }
    }
}
