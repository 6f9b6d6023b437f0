//! The scenarios that run in memory, and who takes part in each.

use crate::Contender::{
    self, Floor, FloorAwsLc, FloorV1, Quiceh, Quiche, Quinn, Reverso, ReversoCopying, V1, V1Copying,
};
use crate::Phase::{self, ClientRecv, ClientSend, ServerRecv, ServerSend};
use crate::stack::Settings;
use crate::workload::{Requests, Transfer, UNIT_LEN};

/// Named sums of phases, each reported for every contender in every scenario.
pub const MEASURES: [(&str, &[Phase]); 5] = [
    ("recv", &[ClientRecv]),
    ("send", &[ServerSend]),
    ("client", &[ClientSend, ClientRecv]),
    ("server", &[ServerSend, ServerRecv]),
    ("total", ALL_PHASES),
];
pub(crate) const ALL_PHASES: &[Phase] = &[ClientSend, ServerRecv, ServerSend, ClientRecv];

/// Work that every contender does alike.
pub struct Scenario {
    /// Its name on the command line and in reports.
    pub name: &'static str,
    /// Those that can do it.
    pub contenders: &'static [Contender],
    /// The names in [`MEASURES`] that it is about.
    pub measures: &'static [&'static str],
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Transfer(Transfer),
    Requests(Requests),
    Handshakes,
}

const EVERYONE: &[Contender] = &[
    Floor,
    FloorV1,
    Reverso,
    V1,
    ReversoCopying,
    V1Copying,
    Quiche,
    Quinn,
    Quiceh,
    FloorAwsLc,
];
const WITH_FLOOR: &[Contender] = &[
    Floor,
    Reverso,
    V1,
    ReversoCopying,
    V1Copying,
    Quiche,
    Quinn,
    Quiceh,
];
const STACKS: &[Contender] = &[
    Reverso,
    V1,
    ReversoCopying,
    V1Copying,
    Quiche,
    Quinn,
    Quiceh,
];
const HTTP3_STACKS: &[Contender] = &[Reverso, V1, ReversoCopying, V1Copying, Quiche, Quiceh];
const OURS: &[Contender] = &[Reverso, V1];

/// 157 datagrams are the 212,992 bytes of Linux's default socket buffer.
pub(crate) const BULK: Transfer = Transfer {
    settings: Settings::DEFAULT,
    batch: 157,
    streams: 1,
    two_way: false,
    lossy: false,
    lag: 0,
};

pub(crate) const SMALL_WINDOWS: Settings = Settings {
    window: 1 << 20,
    short_streams: true,
    ..Settings::DEFAULT
};

const fn transfer(
    name: &'static str,
    contenders: &'static [Contender],
    transfer: Transfer,
) -> Scenario {
    let measures: &[&str] = if transfer.two_way {
        &["total"]
    } else {
        &["recv", "send", "server"]
    };
    Scenario {
        name,
        contenders,
        measures,
        kind: Kind::Transfer(transfer),
    }
}

const fn messages(len: usize) -> Transfer {
    let settings = Settings {
        message_len: Some(len),
        window: 64 << 20,
        ..Settings::DEFAULT
    };
    Transfer { settings, ..BULK }
}

const fn streams(streams: usize) -> Transfer {
    let settings = Settings {
        max_streams: 2000,
        short_streams: true,
        ..Settings::DEFAULT
    };
    Transfer {
        settings,
        streams,
        batch: 400,
        ..BULK
    }
}

const fn requests(
    name: &'static str,
    contenders: &'static [Contender],
    requests: Requests,
) -> Scenario {
    Scenario {
        name,
        contenders,
        measures: &["server", "client"],
        kind: Kind::Requests(requests),
    }
}

const fn small(http3: bool) -> Requests {
    Requests {
        settings: Settings {
            http3,
            ..SMALL_WINDOWS
        },
        clients: 1,
        at_once: 10,
        reply_len: 1000,
    }
}

const fn crowd(clients: usize) -> Requests {
    Requests {
        settings: SMALL_WINDOWS,
        clients,
        at_once: 1,
        reply_len: 64 << 10,
    }
}

/// All of them, in the order of the report.
pub const SCENARIOS: &[Scenario] = &[
    transfer("batch-10", EVERYONE, Transfer { batch: 10, ..BULK }),
    transfer("batch-20", WITH_FLOOR, Transfer { batch: 20, ..BULK }),
    transfer("batch-40", WITH_FLOOR, Transfer { batch: 40, ..BULK }),
    transfer("batch-80", WITH_FLOOR, Transfer { batch: 80, ..BULK }),
    transfer("batch-157", EVERYONE, BULK),
    transfer(
        "http3",
        HTTP3_STACKS,
        Transfer {
            settings: Settings {
                http3: true,
                ..Settings::DEFAULT
            },
            ..BULK
        },
    ),
    transfer("messages-1m", WITH_FLOOR, messages(1 << 20)),
    transfer("messages-16m", WITH_FLOOR, messages(16 << 20)),
    transfer("streams-100", STACKS, streams(100)),
    transfer("streams-1000", OURS, streams(1000)),
    transfer("window-x10", OURS, Transfer { lag: 9, ..BULK }),
    transfer(
        "two-way",
        WITH_FLOOR,
        Transfer {
            two_way: true,
            ..BULK
        },
    ),
    transfer(
        "lossy",
        STACKS,
        Transfer {
            lossy: true,
            ..BULK
        },
    ),
    requests(
        "requests",
        &[Reverso, V1, Quiche, Quinn, Quiceh],
        small(false),
    ),
    requests(
        "requests-http3",
        &[Reverso, V1, Quiche, Quiceh],
        small(true),
    ),
    requests("connections-100", OURS, crowd(100)),
    requests("connections-1000", OURS, crowd(1000)),
    // quiceh has no setting for the key exchange.
    Scenario {
        name: "handshakes",
        contenders: &[Reverso, V1, Quiche, Quinn],
        measures: &["server", "client"],
        kind: Kind::Handshakes,
    },
];

impl Scenario {
    /// Its contenders that this build has.
    pub fn built_contenders(&self) -> impl Iterator<Item = Contender> {
        self.contenders
            .iter()
            .copied()
            .filter(|contender| contender.is_built())
    }

    /// The stream bytes in its unit, if it is a transfer.
    pub fn unit_bytes(&self) -> Option<u64> {
        matches!(self.kind, Kind::Transfer(_)).then_some(UNIT_LEN)
    }

    /// What its costs are counted per.
    pub fn unit(&self) -> &'static str {
        match self.kind {
            Kind::Transfer(_) => "1300 bytes",
            Kind::Requests(_) => "request",
            Kind::Handshakes => "handshake",
        }
    }
}
