//! A NAT between one client and a server, which keeps changing the client's port.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub struct Relay {
    pub addr: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<usize>,
}

impl Relay {
    /// Takes a new port after every `rebind_after` bytes from the server.
    pub fn start(server: SocketAddr, rebind_after: usize) -> Self {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let front = bind();
        let (addr, stop) = (
            front.local_addr().unwrap(),
            Arc::new(AtomicBool::new(false)),
        );
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            let (mut back, mut client, mut buffer) = (bind(), addr, [0; 2048]);
            let (mut relayed, mut rebinds) = (0, 0);
            while !stopped.load(Ordering::Relaxed) {
                let mut sockets = [
                    PollFd::new(&front, PollFlags::IN),
                    PollFd::new(&back, PollFlags::IN),
                ];
                poll(
                    &mut sockets,
                    Some(&Timespec {
                        tv_sec: 0,
                        tv_nsec: 20_000_000,
                    }),
                )
                .unwrap();
                let [from_client, from_server] = sockets.map(|socket| !socket.revents().is_empty());
                if from_server {
                    let len = back.recv(&mut buffer).unwrap();
                    front.send_to(&buffer[..len], client).unwrap();
                    relayed += len;
                }
                if from_client {
                    let len;
                    (len, client) = front.recv_from(&mut buffer).unwrap();
                    if relayed >= rebind_after {
                        (back, relayed, rebinds) = (bind(), 0, rebinds + 1);
                    }
                    back.send_to(&buffer[..len], server).unwrap();
                }
            }
            rebinds
        });
        Self { addr, stop, thread }
    }

    /// Returns how often the port changed.
    pub fn stop(self) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}
