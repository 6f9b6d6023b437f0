//! Steps that many tests share.

use std::net::SocketAddr;

use revquic::{ConfigBuilder, StreamId, Version};
use revquic_sim::script::{Frame, Level, Opened, Script};
use revquic_sim::{Role, each_version, heap};

pub const MAX_VARINT: u64 = (1 << 62) - 1;

/// Runs `test` for a subject in each role and every wire format.
pub fn each_subject(mut test: impl FnMut(Role, Version)) {
    each_version(|version| {
        for role in Role::BOTH {
            println!("subject: {role:?}");
            test(role, version);
        }
    });
}

/// Runs `test` on a subject that can read packets of `level`, for every subject that ever can.
pub fn each_at(level: Level, mut test: impl FnMut(Script)) {
    println!("level: {level:?}");
    each_subject(|role, version| {
        let builder = Script::against(role, version);
        let mut script = match (level, role) {
            (Level::Initial, _) => return test(builder.start()),
            (Level::OneRtt, _) => return test(builder.connect()),
            (Level::ZeroRtt, Role::Client) => return,
            (Level::ZeroRtt, Role::Server) => builder.early_data().start(),
            (Level::Handshake, _) => builder.start(),
        };
        script.send_crypto(Level::Initial);
        script.receive();
        test(script);
    });
}

/// Receive windows that never grow.
pub fn windows(stream: u64, connection: u64) -> impl Fn(ConfigBuilder) -> ConfigBuilder + Clone {
    move |config| {
        config
            .stream_window(stream, stream)
            .connection_window(connection, connection)
    }
}

pub fn stream_id(number: u64) -> StreamId {
    StreamId::new(number).unwrap()
}

pub fn addr(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// The frames of one type in these packets.
pub fn of_kind(packets: &[Opened], kind: u64) -> Vec<Frame> {
    let frames = packets.iter().flat_map(|packet| &packet.frames);
    frames
        .filter(|frame| frame.kind() == kind)
        .cloned()
        .collect()
}

/// Runs `rounds` steps to fill what they can fill, and checks that twice as many again add nothing.
#[track_caller]
pub fn assert_flat(script: &mut Script, rounds: u64, mut step: impl FnMut(&mut Script, u64)) {
    (0..rounds).for_each(|round| step(script, round));
    let before = heap::usage().live;
    (rounds..3 * rounds).for_each(|round| step(script, round));
    let growth = heap::usage().live - before;
    assert!(growth < 1000, "the heap grew by {growth} bytes");
    script.assert_open();
}
