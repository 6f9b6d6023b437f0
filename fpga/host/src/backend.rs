//! Keeps the device's tables in step with the connections, and hands its packets to them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use revquic::offload::{Backend, Opened, Session, SessionId, State};
use revquic::{Addrs, CipherSuite, Version};

use crate::device::{Control, PacketKeys, Ring, Route, Slot};
use crate::entry::Entry;

/// One ring of the device, and the connections whose packets arrive in it.
///
/// Dropping it removes their keys from the device, and they go on in software.
pub struct Offload<R> {
    device: Arc<Device>,
    pub(crate) ring: R,
}

struct Device {
    next_cookie: AtomicU32,
    /// `None` once nobody reads the ring any more, so that no `Config` keeps the device open.
    queue: Mutex<Option<Queue>>,
}

struct Queue {
    control: Box<dyn Control>,
    /// By slot and cookie. An entry can outlive its connection, and the slot have a new user.
    users: HashMap<(u32, u32), User>,
}

#[derive(Clone, Copy)]
struct User {
    session: SessionId,
    /// The device reports no scope for link-local addresses, so this path supplies it.
    path: Addrs,
}

impl Device {
    fn queue(&self) -> MutexGuard<'_, Option<Queue>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the device from putting packets where nobody would find them.
    fn shut(&self) {
        if let Some(Queue { control, users }) = self.queue().take() {
            users
                .into_keys()
                .for_each(|(slot, _)| drop(control.remove(slot)));
        }
    }
}

impl<R: Ring> Offload<R> {
    /// Uses a driver other than the built-in one. It is trusted as much as the cipher is.
    pub fn with_driver(control: impl Control + 'static, ring: R) -> Self {
        let device = Device {
            next_cookie: AtomicU32::new(0),
            queue: Mutex::new(Some(Queue {
                control: Box::new(control),
                users: HashMap::new(),
            })),
        };
        Self {
            device: Arc::new(device),
            ring,
        }
    }

    /// The argument for [`ConfigBuilder::offload`](revquic::ConfigBuilder::offload).
    ///
    /// A connection stays in software if it has another cipher than AES-128-GCM, or if the device
    /// is full or has failed.
    pub fn backend(&self) -> Arc<dyn Backend> {
        Arc::new(Attacher(self.device.clone()))
    }

    /// How many connections have their keys in the device.
    pub fn connections(&self) -> usize {
        (self.device.queue().as_ref()).map_or(0, |queue| queue.users.len())
    }

    /// Gives each waiting packet and its path to `deliver`, which should call `recv_opened`.
    /// Returns how many there were. Call it until that is zero before you wait again.
    ///
    /// An error means that the device has failed or is gone. It is returned once, and all
    /// connections go on in software.
    pub fn receive(&mut self, mut deliver: impl FnMut(Opened<'_>, Addrs)) -> io::Result<usize> {
        if self.device.queue().is_none() {
            return Ok(0);
        }
        let waiting = (self.ring.advance()).inspect_err(|_| self.device.shut())?;
        for mut entry in (0..waiting).filter_map(|index| Entry::parse(self.ring.entry(index))) {
            // The lock must not be held while a connection runs, as that may end a session.
            let key = (entry.slot, entry.cookie);
            let user =
                (self.device.queue().as_ref()).and_then(|queue| queue.users.get(&key).copied());
            if let Some(User { session, path }) = user {
                entry.info.path = spelled_like(entry.info.path, path);
                let (generation, number) = (entry.generation.into(), entry.number);
                deliver(
                    Opened::new(session, generation, number, entry.packet, entry.info),
                    entry.info.path,
                );
            }
        }
        Ok(waiting)
    }
}

impl<R> Drop for Offload<R> {
    fn drop(&mut self) {
        self.device.shut();
    }
}

impl<R> fmt::Debug for Offload<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offload")
            .field("has_failed", &self.device.queue().is_none())
            .finish_non_exhaustive()
    }
}

/// `path` as the application would write it, given one that it wrote: with the same IPv6 scope,
/// and with IPv4 addresses mapped if they are there.
fn spelled_like(path: Addrs, known: Addrs) -> Addrs {
    let spell = |address: SocketAddr, mut known: SocketAddr| {
        match (address, &mut known) {
            (SocketAddr::V6(new), SocketAddr::V6(known)) if new.ip().is_unicast_link_local() => {
                known.set_ip(*new.ip());
            }
            (_, known) if known.ip().to_canonical() == address.ip() => {}
            _ => return address,
        }
        known.set_port(address.port());
        known
    };
    Addrs::new(
        spell(path.local, known.local),
        spell(path.remote, known.remote),
    )
}

struct Attacher(Arc<Device>);

impl Backend for Attacher {
    fn attach(&self, state: &State<'_>) -> Option<Box<dyn Session>> {
        if state.suite() != CipherSuite::Aes128Gcm || routes(state).is_empty() {
            return None;
        }
        let keys = packet_keys(state)?;
        let mut queue = self.0.queue();
        let queue = queue.as_mut()?;
        let contents = Slot {
            reverso: state.version() == Version::Reverso,
            cookie: self.0.next_cookie.fetch_add(1, Ordering::Relaxed),
            expected_number: state.expected_number(),
            header_key: state.header_key().try_into().ok()?,
            keys: &keys,
        };
        let mut installed = Installed {
            device: self.0.clone(),
            slot: queue.control.install(&contents).ok()?,
            cookie: contents.cookie,
            generation: keys.generation,
            routes: Vec::new(),
        };
        installed.follow_routes(state, queue);
        Some(Box::new(installed))
    }
}

/// A connection in a slot. Whatever fails here only makes the device pass packets on to software.
struct Installed {
    device: Arc<Device>,
    slot: u32,
    cookie: u32,
    generation: u32,
    routes: Vec<(Route, u32)>,
}

impl Installed {
    fn follow_routes(&mut self, state: &State<'_>, Queue { control, users }: &mut Queue) {
        if let Some(&path) = state.paths().first() {
            let session = state.session();
            users.insert((self.slot, self.cookie), User { session, path });
        }
        let wanted = routes(state);
        self.routes.retain(|(route, number)| {
            wanted.contains(route) || control.remove_route(*number).is_err()
        });
        for route in wanted {
            if !self.routes.iter().any(|(known, _)| *known == route)
                && let Ok(number) = control.add_route(self.slot, &route)
            {
                self.routes.push((route, number));
            }
        }
    }
}

impl Session for Installed {
    fn update(&mut self, state: &State<'_>) {
        let device = self.device.clone();
        let Some(queue) = &mut *device.queue() else {
            return;
        };
        if let Some(keys) = packet_keys(state).filter(|keys| keys.generation != self.generation)
            && queue.control.update(self.slot, &keys).is_ok()
        {
            self.generation = keys.generation;
        }
        self.follow_routes(state, queue);
        let _ = queue.control.raise(self.slot, state.expected_number());
    }

    fn expect_number(&mut self, number: u64) {
        if let Some(queue) = &*self.device.queue() {
            let _ = queue.control.raise(self.slot, number);
        }
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        if let Some(queue) = &mut *self.device.queue() {
            queue.users.remove(&(self.slot, self.cookie));
            // If this fails, the driver tries again when the device is closed.
            let _ = queue.control.remove(self.slot);
        }
    }
}

fn packet_keys(state: &State<'_>) -> Option<PacketKeys> {
    let [current, next] = state.packet_keys();
    Some(PacketKeys {
        generation: u32::try_from(next.generation).ok()? - 1,
        keys: [current.key.try_into().ok()?, next.key.try_into().ok()?],
        ivs: [current.iv, next.iv],
    })
}

/// Each connection ID at each local address. The peer's address does not matter unless the ID is
/// empty, so its packets are still opened after it has moved.
fn routes(state: &State<'_>) -> Vec<Route> {
    let mut routes = Vec::new();
    for path in state.paths() {
        for id in state.connection_ids() {
            let route = Route {
                id: id.to_vec(),
                local: path.local,
                remote: id.is_empty().then_some(path.remote),
            };
            if !path.local.ip().to_canonical().is_unspecified() && !routes.contains(&route) {
                routes.push(route);
            }
        }
    }
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_keep_the_spelling_of_the_application() {
        let path =
            |local: &str, remote: &str| Addrs::new(local.parse().unwrap(), remote.parse().unwrap());
        let known = path("[fe80::1%3]:443", "[::ffff:192.0.2.1]:50000");
        assert_eq!(
            spelled_like(path("[fe80::1]:443", "192.0.2.1:50001"), known),
            path("[fe80::1%3]:443", "[::ffff:192.0.2.1]:50001")
        );
        assert_eq!(
            spelled_like(
                path("[fe80::1]:443", "[fe80::b]:1"),
                path("[fe80::1%3]:443", "[fe80::a%3]:1")
            ),
            path("[fe80::1%3]:443", "[fe80::b%3]:1")
        );
        let elsewhere = path("[2001:db8::1]:443", "[2001:db8::2]:50000");
        assert_eq!(spelled_like(elsewhere, known), elsewhere);
    }
}
