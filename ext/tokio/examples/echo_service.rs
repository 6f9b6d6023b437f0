//! An echo service for many connections and streams, and a client that checks it.

use revquic_tokio::{
    AppCode, Config, Connection, Connector, Identity, Listener, RecvStream, SendStream,
};
use tokio::task::JoinSet;

type Error = Box<dyn std::error::Error + Send + Sync>;

const ALPN: &[u8] = b"echo";
const STREAMS: usize = 4;
const LEN: usize = 8_000_000;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let identity = Identity::self_signed(&["localhost"])?;
    let trust = identity.trust();
    let any_port = "127.0.0.1:0".parse()?;

    let listener = Listener::bind(any_port, Config::server(identity, &[ALPN]).build()?)?;
    let connector = Connector::bind(any_port, Config::client(trust, &[ALPN]).build()?)?;

    tokio::spawn(serve(listener.clone()));

    let connection = connector
        .connect(listener.local_addr(), "localhost")
        .await?;
    let checks: JoinSet<_> = (0..STREAMS)
        .map(|seed| check_echo(connection.clone(), seed))
        .collect();
    for result in checks.join_all().await {
        result?;
    }
    connection.shutdown(AppCode::new(0), b"done").await?;
    listener.shutdown().await;

    println!("{STREAMS} streams each echoed {LEN} bytes intact");
    Ok(())
}

async fn serve(listener: Listener) {
    while let Some(connection) = listener.accept().await {
        tokio::spawn(async move {
            while let Ok((send, recv)) = connection.accept_bi().await {
                // A failure drops `send` unfinished, which tells the client.
                tokio::spawn(echo(send, recv));
            }
        });
    }
}

async fn echo(mut send: SendStream, mut recv: RecvStream) -> Result<(), Error> {
    // Each chunk is encrypted from the memory that it was decrypted into.
    while let Some(mut chunk) = recv.read_chunk().await? {
        send.write_chunk(&mut chunk).await?;
    }
    Ok(send.finish()?)
}

async fn check_echo(connection: Connection, seed: usize) -> Result<(), Error> {
    let data: Vec<u8> = (0..LEN).map(|i| ((i + seed) % 251) as u8).collect();
    let (mut send, mut recv) = connection.open_bi().await?;
    let write = async {
        send.write_all(&data).await?;
        send.finish()
    };
    // Read while writing: an unread echo would stall the server, and so the write.
    let ((), echoed) = tokio::try_join!(write, recv.read_to_end(LEN))?;
    if echoed != data {
        return Err("the echo differs".into());
    }
    Ok(())
}
