//! The workers behind one listener or connector.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use revquic::{Addrs, AppCode, AppRecvBufMap, Config, Endpoint, Ticket};
use tokio::runtime;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::driver::Driver;
use super::link::Link;
use super::socket::{self, Socket};
use super::steering::{MAX_WORKERS, Steering};
use super::worker::{State, Worker};
use crate::{ConnectError, Connection, ConnectionError, Options};

pub(crate) struct Group {
    workers: Vec<Arc<Worker>>,
    pub local_addr: SocketAddr,
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}

impl Group {
    /// Binds the sockets and spawns the drivers. A server gives the queue for its connections.
    pub(crate) fn start(
        addr: SocketAddr,
        config: &Config,
        options: &Options,
        arrivals: Option<UnboundedSender<Connection>>,
    ) -> io::Result<Self> {
        let runtime = runtime::Handle::try_current().map_err(io::Error::other)?;
        let is_server = arrivals.is_some();
        let count = match (is_server, config.is_server(), options.workers) {
            (true, false, _) => return Err(invalid("a Listener needs a Config::server")),
            (false, true, _) => return Err(invalid("a Connector needs a Config::client")),
            (false, false, _) => 1,
            (true, true, Some(count @ 1..=MAX_WORKERS)) => count,
            (true, true, Some(_)) => return Err(invalid("workers must be from 1 to 128")),
            // Other systems give all datagrams to one of the sockets.
            (true, true, None) if !cfg!(target_os = "linux") => 1,
            (true, true, None) => runtime.metrics().num_workers().min(MAX_WORKERS),
        };
        if (options.ids.as_ref()).is_some_and(|ids| !(3..=19).contains(&ids.id_len())) {
            return Err(invalid("connection_ids must have a length from 3 to 19"));
        }
        let bound = socket::bind_group(addr, count)?;
        let local_addr = bound[0].local_addr()?;
        let prepare = |udp| Socket::new(udp, options.socket_buffer, is_server);
        let sockets: Vec<_> = bound.into_iter().map(prepare).collect::<Result<_, _>>()?;

        let (leases, lease) = watch::channel(());
        let start = |(socket, steering): (Socket, Steering)| {
            let (now, wall) = (Instant::now(), SystemTime::now());
            let ids = steering.endpoint_options(options);
            let endpoint = Endpoint::with_options(config.clone(), ids, now, wall);
            let bufs = (options.memory_budget)
                .map_or_else(AppRecvBufMap::default, AppRecvBufMap::with_budget);
            let worker = Worker::new(State::new(endpoint, bufs, arrivals.clone()));
            let driver = Driver::new(Arc::clone(&worker), socket, steering, lease.clone());
            runtime.spawn(driver.run(leases.clone()));
            worker
        };
        let seats = sockets
            .into_iter()
            .zip(Steering::for_workers(count, options));
        Ok(Self {
            workers: seats.map(start).collect(),
            local_addr,
        })
    }

    pub(crate) fn connect(
        &self,
        remote: SocketAddr,
        name: &str,
        ticket: Option<&Ticket>,
    ) -> Result<Arc<Link>, ConnectError> {
        let (worker, path) = (&self.workers[0], Addrs::new(self.local_addr, remote));
        worker.with(|state| {
            if let Some(failure) = &state.failure {
                return Err(failure.clone().into());
            }
            let handle = match ticket {
                Some(ticket) => state.endpoint.resume(name, path, ticket, Instant::now()),
                None => state.endpoint.connect(name, path, Instant::now()),
            }?;
            state.wake_driver();
            Ok(Link::new(worker, state.enroll(handle)))
        })
    }

    fn for_each(&self, action: impl Fn(&mut State)) {
        for worker in &self.workers {
            worker.with(|state| {
                action(state);
                state.wake_driver();
            });
        }
    }

    pub(crate) fn stop_accepting(&self) {
        for worker in &self.workers {
            // The sender is dropped outside the lock, since that wakes the listener.
            let _queue = worker.with(|state| {
                state.endpoint.set_accepting(false);
                state.arrivals.take()
            });
        }
    }

    pub(crate) fn close_all(&self, code: AppCode, reason: &[u8]) {
        self.for_each(|state| state.close_all(code, reason));
    }

    /// Why a driver stopped, if one has.
    #[cfg_attr(not(feature = "http3"), expect(dead_code))]
    pub(crate) fn failure(&self) -> Option<ConnectionError> {
        let mut workers = self.workers.iter();
        workers.find_map(|worker| worker.with(|state| state.failure.clone()))
    }

    pub(crate) async fn wait_idle(&self) {
        for worker in &self.workers {
            let on_idle = worker.with(|state| Arc::clone(&state.on_idle));
            loop {
                let idle = on_idle.notified();
                if worker.with(|state| state.live == 0) {
                    break;
                }
                idle.await;
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.stop_accepting();
        self.for_each(|state| state.is_owned = false);
    }
}
