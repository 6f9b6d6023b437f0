//! Steps that many tests share.

use std::net::SocketAddr;

use revquic::congestion::{Bbr, Cubic, NewReno};
use revquic::{AppCode, CloseReason, ConfigBuilder, Event, StreamId, StreamKind, Version};
use revquic_sim::{Datagram, Fate, Pair, Role, each_version};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const CODE: AppCode = AppCode::new(77);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    NewReno,
    Cubic,
    Bbr,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::NewReno, Self::Cubic, Self::Bbr];

    pub fn set(self, config: ConfigBuilder) -> ConfigBuilder {
        config.congestion(move |start| match self {
            Self::NewReno => Box::new(NewReno::new(start)),
            Self::Cubic => Box::new(Cubic::new(start)),
            Self::Bbr => Box::new(Bbr::new(start)),
        })
    }
}

/// Runs `test` in every wire format, with each end in the leading part.
pub fn each_version_and_role(mut test: impl FnMut(Version, Role)) {
    each_version(|version| {
        for role in Role::BOTH {
            println!("role: {role:?}");
            test(version, role);
        }
    });
}

pub fn addr(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// Receive windows that never grow.
pub fn fixed_windows(
    stream: usize,
    connection: usize,
) -> impl Fn(ConfigBuilder) -> ConfigBuilder + Clone {
    let (stream, connection) = (stream as u64, connection as u64);
    move |config| {
        config
            .stream_window(stream, stream)
            .connection_window(connection, connection)
    }
}

/// Lets the handshake's last packets and the MTU search finish, and discards their events.
pub fn quiet(mut pair: Pair) -> Pair {
    pair.settle();
    for role in Role::BOTH {
        pair.side(role).events();
    }
    pair
}

/// Opens a stream and writes all of `data` to it.
#[track_caller]
pub fn open_with(
    pair: &mut Pair,
    role: Role,
    kind: StreamKind,
    data: &[u8],
    fin: bool,
) -> StreamId {
    let id = pair.side(role).stream_open(kind).unwrap();
    write(pair, role, id, data, fin);
    id
}

/// Writes all of `data`, running the network while it does not fit.
#[track_caller]
pub fn write(pair: &mut Pair, role: Role, id: StreamId, mut data: &[u8], fin: bool) {
    pair.run_until(|pair| {
        let written = pair.side(role).stream_send(id, data, fin).unwrap();
        data = &data[written.len..];
        data.is_empty() && written.fin == fin
    });
}

/// Reads a stream up to its end.
#[track_caller]
pub fn read_to_end(pair: &mut Pair, role: Role, id: StreamId) -> Vec<u8> {
    let mut all = Vec::new();
    pair.run_until(
        |pair| match pair.try_side(role).map(|mut side| side.read(id)) {
            Some(Ok((bytes, fin))) => {
                all.extend(bytes);
                fin
            }
            _ => false,
        },
    );
    all
}

#[track_caller]
pub fn wait_for_close(pair: &mut Pair, role: Role) -> CloseReason {
    match pair.wait_for(role, |event| matches!(event, Event::Closed(_))) {
        Event::Closed(reason) => reason,
        _ => unreachable!(),
    }
}

/// Takes what the hosts have to send now off the wire, to be lost or injected later.
pub fn intercept(pair: &mut Pair) -> Vec<Datagram> {
    pair.record();
    pair.set_tap(|_| Fate::Drop);
    pair.flush();
    pair.clear_tap();
    pair.take_recording()
        .into_iter()
        .map(|(_, datagram)| datagram)
        .collect()
}

/// Drops the datagrams with these positions among all that either side sends from now on.
pub fn drop_nth(pair: &mut Pair, positions: impl IntoIterator<Item = usize>) {
    let (positions, mut count) = (Vec::from_iter(positions), 0);
    pair.set_tap(move |_| {
        count += 1;
        if positions.contains(&(count - 1)) {
            Fate::Drop
        } else {
            Fate::Pass
        }
    });
}

#[track_caller]
pub fn assert_no_streams(pair: &mut Pair) {
    pair.settle();
    let counts = Role::BOTH.map(|role| pair.side(role).stream_count());
    assert_eq!(counts, [0, 0], "streams left at the client and the server");
}

#[track_caller]
pub fn assert_open(pair: &mut Pair) {
    for role in Role::BOTH {
        assert_eq!(pair.side(role).close_reason(), None, "{role:?}");
    }
}
