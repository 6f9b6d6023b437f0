//! A download between two processes on two CPUs, over UDP with GSO and GRO.
//!
//! Every contender runs in the same loop on the same sockets. The floor in that loop is the limit.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use crate::Contender::{
    self, Floor, Quiceh, Quiche, Quinn, Reverso, ReversoCopying, V1, V1Copying,
};
use crate::application::Job;
use crate::bench::{self, Bench, median};
use crate::link::Side;
use crate::process::{Cpus, Server};
use crate::report::Results;
use crate::scenario::BULK;
use crate::stack::{Batch, Flight, MAX_SEGMENTS, Settings};
use crate::sys;

const CONTENDERS: [Contender; 8] = [
    Floor,
    Reverso,
    V1,
    ReversoCopying,
    V1Copying,
    Quiche,
    Quinn,
    Quiceh,
];
pub(crate) const DOWNLOAD_LEN: u64 = 256 << 20;
pub(crate) const SOCKET_BUFFER_LEN: usize = 4 << 20;
/// GRO reads in one system call.
const READS: usize = 4;
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Socket {
    pub udp: UdpSocket,
    state: UdpSocketState,
    incoming: [Batch; READS],
    outgoing: Flight,
}

impl Socket {
    pub(crate) fn bind() -> Result<Self> {
        let udp = UdpSocket::bind("127.0.0.1:0")?;
        let state = UdpSocketState::new((&udp).into())?;
        state.set_recv_buffer_size((&udp).into(), SOCKET_BUFFER_LEN)?;
        state.set_send_buffer_size((&udp).into(), SOCKET_BUFFER_LEN)?;
        let offload = state.max_gso_segments().min(state.gro_segments());
        ensure!(offload >= MAX_SEGMENTS, "this kernel lacks UDP GSO or GRO");
        Ok(Self {
            udp,
            state,
            incoming: Default::default(),
            outgoing: Flight::default(),
        })
    }

    /// A window that the socket's buffer always holds, so that nobody loses a packet.
    pub(crate) fn settings(&self) -> Result<Settings> {
        let window = self.state.recv_buffer_size((&self.udp).into())? as u64 / 4;
        Ok(Settings {
            window,
            on_socket: true,
            ..Settings::DEFAULT
        })
    }

    /// Receives once and sends once. Returns whether either found something to do.
    fn turn(&mut self, side: &mut Side) -> Result<bool> {
        let mut meta = [RecvMeta::default(); READS];
        let mut buffers = self
            .incoming
            .each_mut()
            .map(|batch| IoSliceMut::new(&mut batch.buffer));
        let reads = match self.state.recv((&self.udp).into(), &mut buffers, &mut meta) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            reads => reads?,
        };
        let now = Instant::now();
        if reads > 0 {
            let batches = &mut self.incoming[..reads];
            for (batch, meta) in batches.iter_mut().zip(meta) {
                (batch.len, batch.segment_len, batch.remote) = (meta.len, meta.stride, meta.addr);
            }
            side.peer.stage(batches);
            side.receive_path(batches, now)?;
        }
        let sent = side.send_path(&mut self.outgoing, MAX_SEGMENTS, now)?;
        for batch in self.outgoing.batches() {
            let transmit = Transmit {
                destination: batch.remote,
                ecn: None,
                contents: batch.bytes(),
                segment_size: Some(batch.segment_len),
                src_ip: None,
            };
            self.state.try_send((&self.udp).into(), &transmit)?;
        }
        Ok(reads + sent > 0)
    }
}

fn time_to_sleep(side: &mut Side) -> Duration {
    let deadline = side.peer.deadline();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    left.unwrap_or(Duration::MAX).min(Duration::from_secs(1))
}

/// The server's process. Prints its address, serves one download, and when its standard input
/// ends prints the CPU time that took.
pub fn serve(folder: &Path, contender: Contender) -> Result<()> {
    sys::keep_freed_memory();
    let mut socket = Socket::bind()?;
    let local = socket.udp.local_addr()?;
    let stack = bench::stack(folder, contender, socket.settings()?, BULK.batch)?;
    let mut side = Side::new(stack.server(local, Instant::now())?);
    println!("{local}");
    let start = sys::thread_cpu_time();
    loop {
        let busy = socket.turn(&mut side)?;
        if let Some(stream) = side.application.accepted.pop() {
            let job = Job {
                stream,
                offset: 0,
                end: DOWNLOAD_LEN,
                fin: false,
            };
            side.application.jobs.push_back(job);
        } else if !busy {
            let stdin = io::stdin();
            let [_, ended] = sys::wait_readable(
                [socket.udp.as_fd(), stdin.as_fd()],
                time_to_sleep(&mut side),
            )?;
            if ended {
                println!("{}", (sys::thread_cpu_time() - start).as_secs_f64());
                return Ok(());
            }
        }
    }
}

/// Returns the seconds that passed, and the client's CPU seconds.
fn download(socket: &mut Socket, side: &mut Side) -> Result<[f64; 2]> {
    let settings = socket.settings()?;
    let begun = Instant::now();
    let mut run_until = |side: &mut Side, done: fn(&Side) -> bool| -> Result<()> {
        while !done(side) {
            if !socket.turn(side)? {
                ensure!(begun.elapsed() < TIME_LIMIT, "the download stalled");
                sys::wait_readable([socket.udp.as_fd()], time_to_sleep(side))?;
            }
        }
        Ok(())
    };
    run_until(side, |side| side.peer.established() > 0)?;
    let (start, start_cpu) = (Instant::now(), sys::thread_cpu_time());
    side.application.request(&mut *side.peer, &settings, true)?;
    run_until(side, |side| side.application.received_bytes >= DOWNLOAD_LEN)?;
    Ok([start.elapsed(), sys::thread_cpu_time() - start_cpu].map(|time| time.as_secs_f64()))
}

/// Downloads from every contender in turn, `rounds` times over, and records the medians.
/// The servers are this program again, started with `--serve CONTENDER --folder FOLDER`.
pub fn measure(bench: &Bench, cpus: &Cpus, rounds: usize, results: &mut Results) -> Result<()> {
    let settings = Socket::bind()?.settings()?;
    let mut entries = Vec::new();
    for contender in CONTENDERS
        .into_iter()
        .filter(|contender| contender.is_built())
    {
        let stack = bench::stack(bench.folder(), contender, settings, BULK.batch)?;
        entries.push((contender.name(), stack, Vec::new()));
    }
    for _ in 0..rounds {
        for (name, stack, runs) in &mut entries {
            let server = Server::start(cpus, "--serve", name, bench.folder())?;
            let mut socket = Socket::bind()?;
            let mut side = Side::new(stack.client(
                socket.udp.local_addr()?,
                server.address,
                Instant::now(),
            )?);
            let [seconds, client] =
                download(&mut socket, &mut side).with_context(|| format!("{name} on loopback"))?;
            runs.push([seconds, client, server.finish()?]);
        }
    }
    for (name, _, runs) in entries {
        record(results, "loopback", &name, &runs);
    }
    Ok(())
}

/// Each run has the seconds that passed, the client's CPU seconds and the server's.
pub(crate) fn record(results: &mut Results, scenario: &str, name: &str, runs: &[[f64; 3]]) {
    let gigabytes = DOWNLOAD_LEN as f64 / 1e9;
    let [seconds, client, server] =
        [0, 1, 2].map(|column| median(runs.iter().map(|run| run[column])));
    results.set(scenario, name, "gbit_per_s", 8.0 * gigabytes / seconds);
    results.set(scenario, name, "client_cpu_s_per_gb", client / gigabytes);
    results.set(scenario, name, "server_cpu_s_per_gb", server / gigabytes);
}
