//! Measures what Dallmeier et al. did, with `revquic-server` on loopback. It needs Linux.
//!
//! ```text
//! make fs0rtt-figures FIGURES="table instructions failures load memory"
//! ```

mod client;
mod server;

use std::thread;
use std::time::{Duration, Instant};

use revquic::Identity;
use revquic::early_key::{Attempt, Encapsulator, KeyStore};
use revquic_fs0rtt::testing::Fixed;
use revquic_fs0rtt::{CIPHERTEXT_LEN, Size};

use self::client::{Client, Kind, Sample};
use self::server::{Program, Server};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PAPER_CAPACITY: u32 = 172_800;
/// A handshake's cost depends on the failure rate alone, so a key that is quicker to make will do.
const QUICK_CAPACITY: u32 = PAPER_CAPACITY / 16;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [path, figures @ ..] = &args[..] else {
        return Err("usage: paper SERVER_PROGRAM FIGURE...".into());
    };
    let program = Program::new(path, Identity::self_signed(&["localhost"])?)?;
    for figure in figures {
        match figure.as_str() {
            "table" => table(&program)?,
            "instructions" => instructions(&program)?,
            "failures" => failures()?,
            "load" => load(&program)?,
            "memory" => memory(&program)?,
            _ => return Err(format!("there is no figure called {figure}").into()),
        }
    }
    Ok(())
}

fn header(title: &str, columns: &[&str]) {
    println!(
        "\n{title}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The samples of `count` requests in a row, and the server's processor time for each.
fn series(server: &Server, kind: Kind, count: u32) -> Result<(Vec<Sample>, Duration)> {
    let mut client = Client::new(server, kind)?;
    let before = server.busy_time()?;
    let samples = (0..count)
        .map(|_| client.request())
        .collect::<Result<_>>()?;
    Ok((samples, (server.busy_time()? - before) / count))
}

fn table(program: &Program) -> Result<()> {
    header(
        &format!(
            "Table 1: medians of 500 requests for 100 bytes. A ciphertext has {CIPHERTEXT_LEN} bytes."
        ),
        &[
            "Handshake",
            "UDP bytes sent",
            "received",
            "ms to the handshake's end",
            "to the answer",
            "Server CPU ms",
        ],
    );
    let server = program.start(Some(QUICK_CAPACITY), &[])?;
    for kind in [Kind::Full, Kind::FetchingRecord, Kind::Ticket, Kind::Record] {
        let (samples, busy) = series(&server, kind, 500)?;
        let median = |value: fn(&Sample) -> f64| {
            let mut values: Vec<_> = samples.iter().map(value).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        println!(
            "| {kind} | {} | {} | {:.2} | {:.2} | {:.2} |",
            median(|it| it.sent as f64),
            median(|it| it.received as f64),
            median(|it| millis(it.handshake)),
            median(|it| millis(it.answer)),
            millis(busy),
        );
    }
    Ok(())
}

fn instructions(program: &Program) -> Result<()> {
    header(
        "Table 1: the server's instructions in all threads, without the kernel's.",
        &["Handshake", "Millions for each request"],
    );
    for (kind, has_adx) in [
        (Kind::Full, false),
        (Kind::Ticket, false),
        (Kind::Record, false),
        (Kind::Record, true),
    ] {
        // The difference leaves out the start and the key.
        let count = |requests| {
            let server = program.start_counted((kind == Kind::Record).then_some(200))?;
            if has_adx {
                server.reveal_adx()?;
            }
            series(&server, kind, requests)?;
            server.instructions()
        };
        println!(
            "| {kind}{} | {:.2} |",
            if has_adx { ", with ADX" } else { "" },
            (count(110)? - count(10)?) as f64 / 100e6
        );
    }
    Ok(())
}

fn failures() -> Result<()> {
    const CAPACITY: u64 = 1500;
    const STEP: u64 = CAPACITY / 2;
    const PROBES: u128 = 1_000_000;
    header(
        "Figure 3: n = 1,500. Fresh ciphertexts are decapsulated in turn. Rates are of a million probes.",
        &[
            "p",
            "Punctures",
            "Failures in the last 750",
            "by the formula",
            "Rate now",
            "by the formula",
        ],
    );
    let scheme = revquic_fs0rtt::Client::new();
    for rate in [0.1, 0.01, 0.001] {
        let (keys, size) = (
            Fixed::new(CAPACITY as u32, rate),
            Size::new(CAPACITY as u32, rate)?,
        );
        let key = keys.current().ok_or("no key")?;
        for end in (1..=4).map(|step| step * STEP) {
            let mut failed = 0;
            for _ in 0..STEP {
                let (mut sent, mut opened) = ([0; 32], [0; 32]);
                match keys.puncture(&Attempt::new(
                    key.id(),
                    &scheme.encapsulate(&key, &mut sent)?,
                )) {
                    Ok(mut claim) => assert!(claim.decapsulate(&mut opened) && opened == sent),
                    Err(_) => failed += 1,
                }
            }
            let expected: f64 = (end - STEP..end)
                .map(|count| size.failure_rate_after(count))
                .sum();
            let hits = (0..PROBES).filter(|tag| keys.would_fail(&tag.to_le_bytes()));
            println!(
                "| {rate} | {end} | {failed} | {expected:.1} | {:.6} | {:.6} |",
                hits.count() as f64 / PROBES as f64,
                size.failure_rate_after(end),
            );
        }
    }
    Ok(())
}

fn load(program: &Program) -> Result<()> {
    const CLIENTS: usize = 4;
    const LENGTH: Duration = Duration::from_secs(2);
    header(
        "Figures 4 and 5: four clients on the server's machine, which pause after each request.",
        &[
            "Handshake",
            "Pause ms",
            "Requests a second",
            "Server CPU, % of a core",
        ],
    );
    let server = program.start(Some(QUICK_CAPACITY), &[])?;
    for kind in [Kind::Full, Kind::Ticket, Kind::Record] {
        for pause in [1000, 100, 30, 10, 0] {
            let clients = (0..CLIENTS).map(|_| Client::new(&server, kind));
            let clients = clients.collect::<Result<Vec<_>>>()?;
            let (start, before) = (Instant::now(), server.busy_time()?);
            let run = |mut client: Client| {
                thread::spawn(move || -> Result<u32> {
                    let mut count = 0;
                    while start.elapsed() < LENGTH {
                        client.request()?;
                        count += 1;
                        thread::sleep(Duration::from_millis(pause));
                    }
                    Ok(count)
                })
            };
            let mut count = 0;
            for thread in clients.into_iter().map(run).collect::<Vec<_>>() {
                count += thread.join().or(Err("a client panicked"))??;
            }
            let (took, busy) = (start.elapsed(), server.busy_time()? - before);
            println!(
                "| {kind} | {pause} | {:.0} | {:.1} |",
                f64::from(count) / took.as_secs_f64(),
                100.0 * busy.div_duration_f64(took),
            );
        }
    }
    Ok(())
}

fn memory(program: &Program) -> Result<()> {
    header(
        "Figure 6: the server's resident memory at p = 0.001.",
        &[
            "n",
            "MB",
            "MB at the peak of a rotation",
            "CPU s to make the key",
            "Server CPU ms a request",
        ],
    );
    let server = program.start(None, &[])?;
    series(&server, Kind::Full, 200)?;
    println!("| off | {:.1} | | | |", server.megabytes("VmRSS")?);
    for capacity in [QUICK_CAPACITY, PAPER_CAPACITY / 4, PAPER_CAPACITY] {
        let mut server = program.start(Some(capacity), &["--fs0rtt-lifetime", "8"])?;
        let making = server.total_time()?;
        let (_, busy) = series(&server, Kind::Record, 200)?;
        let resident = server.megabytes("VmRSS")?;
        // The next key has all its memory from the start.
        server.wait_for(&format!("making a key for {capacity} handshakes: 0%"))?;
        server.wait_for("%")?;
        println!(
            "| {capacity} | {resident:.1} | {:.1} | {:.1} | {:.2} |",
            server.megabytes("VmHWM")?,
            making.as_secs_f64(),
            millis(busy),
        );
    }
    Ok(())
}
