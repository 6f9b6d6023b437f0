//! Joins two new TUN devices by a link with a rate, delay, loss and reordering, for kernels without
//! netem. It carries IP packets, so TCP meets the same link as QUIC.

mod lane;
mod tun;

use std::error::Error;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use lane::{Lane, Shape};

const USAGE: &str = "usage: highway-relay DEVICE DEVICE BITS_A_SECOND QUEUE_BYTES DELAY_SECONDS \
                     LOSS_SHARE REORDER_SHARE REORDER_SECONDS SEED";
/// Packets taken from one device before the clock is read again.
const BURST: usize = 32;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [a, b, rate, queue, delay, loss, reorder, by, seed] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let shape = Shape {
        rate: rate.parse()?,
        queue: queue.parse()?,
        delay: Duration::try_from_secs_f64(delay.parse()?)?,
        loss: loss.parse()?,
        reorder: reorder.parse()?,
        reorder_by: Duration::try_from_secs_f64(by.parse()?)?,
    };
    let seed: u64 = seed.parse()?;
    let mut lanes = [seed, !seed].map(|seed| Lane::new(shape, seed, Instant::now()));
    let devices = [tun::create(a)?, tun::create(b)?];
    println!("ready");

    let mut packet = vec![0; 1 << 16];
    loop {
        for (from, lane) in lanes.iter_mut().enumerate() {
            let now = Instant::now();
            for _ in 0..BURST {
                match (&devices[from]).read(&mut packet) {
                    Ok(len) => lane.push(&packet[..len], now),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error.into()),
                }
            }
            while let Some(packet) = lane.pop(now) {
                // A device that is not up yet refuses packets, which are then lost as on a wire.
                let _ = (&devices[1 - from]).write(&packet);
            }
        }
        let deadline = lanes.iter().filter_map(Lane::deadline).min();
        let timeout = deadline.map(|due| due.saturating_duration_since(Instant::now()));
        tun::wait(&devices, timeout.unwrap_or(Duration::from_secs(60)))?;
    }
}
