//! What a thief of the server's keys, or of all its memory, can do with a recorded flight.

use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{Options, Server, Verdict};
use revquic_sim::each_version;

use crate::flight::{Flight, ciphertext};
use crate::net::{Net, Outcome, PATIENCE, client, record_of, server};

#[test]
fn the_keys_from_before_a_connection_open_its_early_data_and_those_from_after_do_not() {
    let keys = Server::start(Options::default().capacity(100)).unwrap();
    assert!(keys.wait_for_key(PATIENCE));
    each_version(|version| {
        let record = record_of(server(keys.clone()), version);
        let mut net = Net::new(client(version).pacing(false), server(keys.clone()));
        let flight = Flight::capture(&mut net, &record);
        let before = Fixed::stolen_from(&keys);
        flight.inject(&mut net, 0);
        assert_eq!(net.finish(), Outcome::Early);
        let after = Fixed::stolen_from(&keys);

        let hello = flight.hello();
        let ciphertext = &hello[ciphertext(&hello, &record)];
        assert!(!before.inverted_slots(ciphertext).is_empty());
        assert!(after.inverted_slots(ciphertext).is_empty());
        let [before, after] = [before, after].map(|stolen| server(stolen).build().unwrap());
        assert_eq!(flight.show_to(&before), (Some(Verdict::Accepted), true));
        assert_eq!(
            flight.show_to(&after),
            (Some(Verdict::NeverAccepted), false)
        );

        // The stolen keys are otherwise whole.
        let unsent = Flight::capture(&mut net, &record);
        assert_eq!(unsent.show_to(&after), (Some(Verdict::Accepted), true));
    });
}

#[cfg(target_os = "linux")]
mod memory {
    use std::fs::{self, File};
    use std::os::unix::fs::FileExt;
    use std::sync::{Arc, Mutex};

    use revquic::Version;
    use revquic::early_key::{Encapsulator, PublicKey};
    use revquic_fs0rtt::Client;
    use revquic_fs0rtt::testing::inverted_limbs;
    use revquic_sim::{client_config, secs};
    use ring::hmac;
    use zeroize::Zeroize;

    use super::*;

    /// The start of a secret, inverted so that the test's own copy is not found.
    type Needle = [u8; 16];

    #[derive(Clone, Default)]
    struct Needles(Arc<Mutex<Vec<Needle>>>);

    impl Needles {
        fn add(&self, byte: impl Fn(usize) -> u8) {
            self.0
                .lock()
                .unwrap()
                .push(std::array::from_fn(|at| !byte(at)));
        }

        /// How many of them are in this process's heaps and stacks.
        fn found(&self) -> usize {
            let mut missing = self.0.lock().unwrap().clone();
            let count = missing.len();
            let mut starts = vec![false; 1 << 16];
            for needle in &missing {
                starts[usize::from(u16::from_be_bytes([!needle[0], !needle[1]]))] = true;
            }
            let (memory, mut page) = (File::open("/proc/self/mem").unwrap(), vec![0; 1 << 16]);
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            for line in maps.lines().filter(|line| line.contains(" rw-p ")) {
                let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
                let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
                for at in (start..end).step_by(page.len() - size_of::<Needle>()) {
                    // Other tests unmap memory meanwhile.
                    let len = memory.read_at(&mut page, at).unwrap_or(0);
                    for bytes in page[..len].windows(size_of::<Needle>()) {
                        if starts[usize::from(u16::from_be_bytes([bytes[0], bytes[1]]))] {
                            missing
                                .retain(|needle| needle.iter().zip(bytes).any(|(a, b)| !a != *b));
                        }
                    }
                }
            }
            page.zeroize();
            count - missing.len()
        }
    }

    impl Encapsulator for Needles {
        fn encapsulate(&self, key: &PublicKey, secret: &mut [u8; 32]) -> Result<Vec<u8>, String> {
            let ciphertext = Client::new().encapsulate(key, secret);
            self.add(|at| secret[at]);
            ciphertext
        }
    }

    #[test]
    fn the_master_secret_is_gone_once_the_key_is_made() {
        let needles = Needles::default();
        let watched = needles.clone();
        let spy = move |master: [Needle; 2]| {
            watched.0.lock().unwrap().extend(master);
            assert_eq!(watched.found(), 2);
        };
        let _keys = Fixed::watched(8, 0.001, Some(Box::new(spy)));
        assert_eq!(needles.0.lock().unwrap().len(), 2);
        assert_eq!(needles.found(), 0);
    }

    /// Adds the early traffic secret and its packet key. The caller wipes this stack.
    fn add_logged(needles: &Needles, line: &str) {
        let Some(rest) = line.strip_prefix("CLIENT_EARLY_TRAFFIC_SECRET ") else {
            return;
        };
        let byte = |at: usize| u8::from_str_radix(&rest[65 + 2 * at..][..2], 16).unwrap();
        let secret: [u8; 32] = std::array::from_fn(byte);
        let label = b"\0\x10\x0etls13 quic key\0\x01";
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret), label);
        needles.add(byte);
        needles.add(|at| key.as_ref()[at]);
    }

    #[test]
    fn no_copy_of_the_slots_or_the_secrets_stays_in_memory() {
        for closes_at_once in [false, true] {
            let (needles, keys) = (Needles::default(), Fixed::new(8, 0.001));
            let logged = needles.clone();
            let client = client_config(Version::V1)
                .pacing(false)
                .early_key_client(Arc::new(needles.clone()))
                .key_log(move |line| add_logged(&logged, line));
            let record = record_of(server(keys.clone()), Version::V1);
            let mut net = Net::new(client, server(keys.clone()));
            net.sim[net.server].endpoint.defer_early_keys(|| {});
            let flight = Flight::capture(&mut net, &record);
            let hello = flight.hello();
            for slot in keys.inverted_slots(&hello[ciphertext(&hello, &record)]) {
                let forms = [*slot.first_chunk().unwrap(), inverted_limbs(&slot)];
                needles.0.lock().unwrap().extend(forms);
            }
            assert_eq!(needles.0.lock().unwrap().len(), 23);
            // The ten slots, and the client's packet key if its AES keeps that as it is.
            assert!((10..=11).contains(&needles.found()));
            flight.inject(&mut net, 0);
            assert_eq!(net.finish(), Outcome::Early);
            if closes_at_once {
                let now = net.sim.now();
                net.conn().close(Default::default(), b"", now);
            }
            net.sim.run_for(secs(1));
            assert_eq!(needles.found(), 0, "closes at once: {closes_at_once}");
        }
    }
}
