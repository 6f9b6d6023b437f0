//! A client that makes a new connection for each request.

use std::fmt;
use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use revquic::{Addrs, AppRecvBufMap, Config, Connection, EarlyData, RecvInfo, Ticket};
use revquic_fs0rtt::KeyRecord;
use revquic_h3::{self as h3, Event, Field};

use crate::Result;
use crate::server::Server;

const NAME: &str = "localhost";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Full,
    FetchingRecord,
    Ticket,
    Record,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "1-RTT",
            Self::FetchingRecord => "1-RTT that fetches a record",
            Self::Ticket => "0-RTT with a ticket",
            Self::Record => "forward-secure 0-RTT",
        })
    }
}

/// From before the client builds its hello, until it has the whole answer.
#[derive(Default)]
pub struct Sample {
    pub handshake: Duration,
    pub answer: Duration,
    pub sent: u64,
    pub received: u64,
}

pub struct Client {
    kind: Kind,
    config: Config,
    socket: UdpSocket,
    bufs: AppRecvBufMap,
    ticket: Option<Ticket>,
    record: Option<KeyRecord>,
}

impl Client {
    /// It makes a first request, to get what its kind needs.
    pub fn new(server: &Server, kind: Kind) -> Result<Self> {
        let config = Config::client(server.trust.clone(), &[h3::ALPN]).mtu(1200, 1200);
        let config = match kind {
            Kind::Full | Kind::Ticket => config.early_data(true),
            _ => config.early_key_client(revquic_fs0rtt::Client::new()),
        };
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.connect(server.address)?;
        let mut client = Self {
            kind,
            config: config.build()?,
            socket,
            bufs: AppRecvBufMap::default(),
            ticket: None,
            record: None,
        };
        client.request()?;
        Ok(client)
    }

    pub fn request(&mut self) -> Result<Sample> {
        let path = Addrs::new(self.socket.local_addr()?, self.socket.peer_addr()?);
        let (start, config) = (Instant::now(), &self.config);
        let mut quic = match (self.kind, &self.ticket, &self.record) {
            (Kind::Ticket, Some(ticket), _) => revquic::resume(config, NAME, path, ticket, start),
            (Kind::Record, _, Some(record)) => {
                revquic::connect_early(config, NAME, path, record, None, start)
            }
            _ => revquic::connect(config, NAME, path, start),
        }?;
        let is_first = self.ticket.is_none();
        let mut http = h3::Connection::new(&h3::Config::default());
        let mut sample = Sample::default();
        loop {
            while let Some(event) = http.poll(&mut quic, &mut self.bufs, Instant::now()) {
                match event {
                    Event::RequestsAvailable => {
                        let request = [
                            Field::new(":method", "GET"),
                            Field::new(":scheme", "https"),
                            Field::new(":authority", NAME),
                            Field::new(":path", "/_gen/100"),
                        ];
                        http.send_request(&mut quic, &request, true)?;
                    }
                    Event::Body(stream) => {
                        while let len @ 1.. =
                            http.body_peek(&mut quic, stream, &mut self.bufs)?.len()
                        {
                            http.body_consumed(&mut quic, stream, len, &mut self.bufs)?;
                        }
                    }
                    Event::End(_) => {
                        let stats = quic.stats();
                        (sample.sent, sample.received) = (stats.bytes_sent, stats.bytes_received);
                        sample.answer = start.elapsed();
                    }
                    Event::Transport(revquic::Event::Connected) => {
                        sample.handshake = start.elapsed()
                    }
                    Event::Transport(revquic::Event::Closed(why)) => {
                        return Err(why.to_string().into());
                    }
                    _ => {}
                }
            }
            if !sample.answer.is_zero() && quic.ticket().is_some() {
                break;
            }
            self.flush(&mut quic)?;
            self.receive(&mut quic)?;
        }
        let expects_early = !is_first && matches!(self.kind, Kind::Ticket | Kind::Record);
        if expects_early != (quic.early_data() == EarlyData::Accepted) {
            return Err(format!("{}: early data was {:?}", self.kind, quic.early_data()).into());
        }
        (self.ticket, self.record) = (quic.ticket(), quic.key_record().cloned());
        http.close(&mut quic, Instant::now());
        self.flush(&mut quic)?;
        Ok(sample)
    }

    fn flush(&self, quic: &mut Connection) -> Result<()> {
        let mut datagram = [0; 1500];
        while let Some(sent) = quic.send(&mut datagram, Instant::now())? {
            self.socket.send(&datagram[..sent.len])?;
        }
        Ok(())
    }

    fn receive(&mut self, quic: &mut Connection) -> Result<()> {
        let left = |at: Instant| at.saturating_duration_since(Instant::now());
        let timeout = quic.timeout_instant().map(left);
        (self.socket).set_read_timeout(timeout.map(|it| it.max(Duration::from_micros(1))))?;
        let mut datagram = [0; 1500];
        match self.socket.recv(&mut datagram) {
            Ok(len) => {
                let info = RecvInfo::new(quic.path());
                quic.recv(&mut datagram[..len], &mut self.bufs, info, Instant::now());
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => quic.on_timeout(Instant::now()),
            // A pause of the process interrupts the wait.
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
