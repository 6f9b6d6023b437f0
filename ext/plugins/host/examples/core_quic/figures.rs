//! Figures 3 to 6.

use std::fs;

use revquic_sim::{CLIENT_ADDR, Link, Pair, Role, ms, secs};

use crate::{Result, in_checkout, load, pair, quantiles};

/// Each datagram of a download, with its sender, its time in milliseconds and its size.
fn download(mut pair: Pair, bytes: usize) -> Vec<(Role, f64, usize)> {
    let start = pair.now();
    pair.record();
    pair.handshake();
    pair.transfer(Role::Server, bytes);
    let datagrams = pair.take_recording().into_iter().map(|(at, datagram)| {
        let role = Role::BOTH[usize::from(datagram.from != CLIENT_ADDR)];
        (role, (at - start).as_secs_f64() * 1e3, datagram.bytes.len())
    });
    datagrams.collect()
}

fn save(name: &str, csv: String) -> Result {
    Ok(fs::write(
        in_checkout(&format!("target/plugins/{name}.csv")),
        csv,
    )?)
}

pub(crate) fn padding() -> Result {
    println!("Figures 3 and 4: 30 downloads of 500 kB at 50 Mbit/s and 40 ms");
    let mut csv = String::from("setup,run,sender,ms,bytes\n");
    for (setup, plugins) in [("plain", None), ("padded", Some(load(&["padding"])?))] {
        let (mut times, mut sizes, mut busy) = (Vec::new(), Vec::new(), Vec::new());
        for run in 0..30 {
            let builder = pair(plugins.clone(), plugins.clone()).seed(run);
            let datagrams = download(builder.link(Link::bottleneck(50, ms(40))).start(), 500_000);
            let mut bins = vec![0.0; datagrams[datagrams.len() - 1].1 as usize / 10 + 1];
            for (role, at, len) in datagrams {
                csv += &format!("{setup},{run},{role:?},{at:.3},{len}\n");
                if role == Role::Client {
                    times.push(at);
                    bins[at as usize / 10] = 1.0;
                } else {
                    sizes.push(len);
                }
            }
            busy.push(100.0 * bins.iter().sum::<f64>() / bins.len() as f64);
        }
        let [low, median, high] = quantiles(times, [0.1, 0.5, 0.9]);
        let [busy] = quantiles(busy, [0.5]);
        println!(
            "  {setup:7} the client's packets: 10% by {low:.0} ms, 50% by {median:.0}, 90% by {high:.0}; \
             in {busy:.0}% of the 10 ms bins"
        );
        let share = |size| {
            100.0 * sizes.iter().filter(|&&len| len == size).count() as f64 / sizes.len() as f64
        };
        let (full, initial) = (share(1350), share(1200));
        let others = sizes
            .iter()
            .filter(|len| ![1200, 1350].contains(len))
            .count();
        println!(
            "  {setup:7} the server's: {full:.1}% of 1350 bytes, {initial:.1}% of 1200, and {others} others"
        );
    }
    save("figures-3-4", csv)
}

pub(crate) fn bdp() -> Result {
    println!("Figure 5: a repeated download of 20 MB at 50 Mbit/s and 500 ms, with its handshake");
    let mut csv = String::from("setup,run,seconds\n");
    for (setup, plugins) in [("plain", None), ("bdp", Some(load(&["bdp"])?))] {
        let mut times = Vec::new();
        for run in 0..20 {
            let builder = pair(plugins.clone(), plugins.clone()).seed(run);
            let mut pair = builder.link(Link::bottleneck(50, ms(500))).connect();
            pair.transfer(Role::Server, 20_000_000);
            pair.run_for(secs(2));
            let start = pair.now();
            pair.reconnect(None);
            pair.handshake();
            pair.transfer(Role::Server, 20_000_000);
            let seconds = (pair.now() - start).as_secs_f64();
            csv += &format!("{setup},{run},{seconds:.3}\n");
            times.push(seconds);
        }
        let [least, median, most] = quantiles(times, [0.0, 0.5, 1.0]);
        println!("  {setup:7}{median:.2} s, from {least:.2} to {most:.2}");
    }
    save("figure-5", csv)
}

pub(crate) fn toggling() -> Result {
    println!("Figure 6: the client's packets in a download of 20 MB at 50 Mbit/s and 100 ms");
    let builder = pair(Some(load(&["padding", "dummy"])?), Some(load(&["dummy"])?));
    let mut datagrams = download(
        builder.link(Link::bottleneck(50, ms(100))).start(),
        20_000_000,
    );
    datagrams.retain(|datagram| datagram.0 == Role::Client);
    for phase in datagrams.chunk_by(|a, b| (a.2 >= 1200) == (b.2 >= 1200)) {
        let sizes = phase.iter().map(|datagram| datagram.2 as f64).collect();
        let ([least, most], from) = (quantiles(sizes, [0.0, 1.0]), phase[0].1);
        println!(
            "  from {from:5.0} ms: {:4} of {least} to {most} bytes",
            phase.len()
        );
    }
    let rows = datagrams
        .iter()
        .map(|(_, at, len)| format!("{at:.3},{len}\n"));
    save(
        "figure-6",
        format!("ms,bytes\n{}", rows.collect::<String>()),
    )
}
