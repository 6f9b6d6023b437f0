//! The handshake's part in [early keys](crate::early_key). Without them, none of it is allocated.

mod client;
mod server;

pub(super) use client::Client;
pub(super) use server::Server;

use super::Connection;
use crate::crypto::keys::TrafficSecret;
use crate::early_key::message::Offer;
use crate::early_key::{KemSecret, Verdict};
use crate::tls::HelloDigest;

impl Connection {
    /// The server's verdict, if the client has sent early data under an early key.
    ///
    /// After [`Event::EarlyDataRejected`](crate::Event::EarlyDataRejected), sending the data again
    /// may have it acted on twice, unless this is [`Verdict::NeverAccepted`].
    pub fn early_key_verdict(&self) -> Option<Verdict> {
        self.verdict
    }

    fn early_secret(&self, offer: &Offer, kem: &KemSecret, hello: &HelloDigest) -> TrafficSecret {
        let secret = offer.traffic_secret(kem, hello);
        self.config.tls().log_early_secret(hello, &secret);
        TrafficSecret::new(self.version, offer.suite, &secret)
    }
}
