//! Sets contenders up for scenarios, and measures them in turn.

use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use revquic::Version;
use tempfile::TempDir;

use crate::link::Link;
use crate::report::Results;
use crate::scenario::{ALL_PHASES, BULK, Kind, MEASURES, SMALL_WINDOWS, Scenario};
use crate::stack::floor::{BoringSsl, Floor};
use crate::stack::revquic::Revquic;
use crate::stack::shape::{Capture, Shape};
use crate::stack::{Contender, Settings, Stack};
use crate::workload::{Handshakes, Transfer, Workload};
use crate::{Sample, identity, sys};

/// A temporary folder with the certificate that all contenders use.
pub struct Bench {
    folder: TempDir,
}

impl Bench {
    /// Prepares the folder and this process.
    pub fn new() -> Result<Self> {
        sys::keep_freed_memory();
        let folder = tempfile::Builder::new()
            .prefix("revquic-bench-")
            .tempdir()?;
        identity::generate(folder.path())?;
        Ok(Self { folder })
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Connects and warms up.
    pub fn start(&self, scenario: &Scenario, contender: Contender) -> Result<Box<dyn Workload>> {
        let stack = |settings, batch| stack(self.folder(), contender, settings, batch);
        Ok(match &scenario.kind {
            Kind::Transfer(transfer) => {
                Box::new(transfer.start(Link::new(stack(transfer.settings, transfer.batch)?)?)?)
            }
            Kind::Requests(requests) => {
                Box::new(requests.start(Link::new(stack(requests.settings, BULK.batch)?)?)?)
            }
            Kind::Handshakes => Box::new(Handshakes(stack(SMALL_WINDOWS, BULK.batch)?)),
        })
    }

    /// Takes one sample of every entry, `rounds` times over, and records the medians.
    pub fn interleave(
        &self,
        entries: &[(&Scenario, Contender)],
        rounds: usize,
        results: &mut Results,
    ) -> Result<()> {
        let label = |&(scenario, contender): &(&Scenario, Contender)| {
            format!("{} in {}", contender.name(), scenario.name)
        };
        let mut running = Vec::new();
        for entry in entries {
            let workload = self.start(entry.0, entry.1).with_context(|| label(entry))?;
            running.push((entry, workload, Vec::<Sample>::new()));
        }
        for _ in 0..rounds {
            for (entry, workload, samples) in &mut running {
                samples.push(workload.sample().with_context(|| label(entry))?);
            }
        }
        let drift = |name: &str| {
            let rivals = running.iter().filter(|(entry, ..)| entry.0.name == name);
            let total = |sample: &Sample| sample.ns(ALL_PHASES);
            let costs = rivals.map(|(_, _, samples)| samples.iter().map(total).collect());
            drift(&costs.collect::<Vec<_>>())
        };
        for &(&(scenario, contender), ref workload, ref samples) in &running {
            let drift = drift(scenario.name);
            let mut record =
                |measure, value| results.set(scenario.name, &contender.name(), measure, value);
            for (measure, phases) in MEASURES {
                let rounds = samples.iter().zip(&drift);
                record(
                    measure,
                    median(rounds.map(|(sample, drift)| sample.ns(phases) / drift)),
                );
            }
            record("batch", median(samples.iter().map(|sample| sample.batch)));
            if let Some(share) = workload.placed_share() {
                record("placed", share);
            }
        }
        Ok(())
    }
}

/// A floor takes the lengths of the packets that revquic sends in batches of `batch`.
pub(crate) fn stack(
    folder: &Path,
    contender: Contender,
    settings: Settings,
    batch: usize,
) -> Result<Rc<dyn Stack>> {
    #[cfg(feature = "peers")]
    use crate::stack::{floor::AwsLc, quiceh::Quiceh, quiche::Quiche, quinn::Quinn};

    let ours = |version, placement| Revquic::new(folder, settings, version, placement, None);
    let shape = |version| {
        shape(
            folder,
            version,
            Transfer {
                settings,
                batch,
                ..BULK
            },
        )
    };
    Ok(match contender {
        Contender::Floor => Rc::new(Floor::<BoringSsl>::new(settings, shape(Version::Reverso)?)),
        Contender::FloorV1 => Rc::new(Floor::<BoringSsl>::new(settings, shape(Version::V1)?)),
        Contender::Reverso => Rc::new(ours(Version::Reverso, true)?),
        Contender::V1 => Rc::new(ours(Version::V1, true)?),
        Contender::ReversoCopying => Rc::new(ours(Version::Reverso, false)?),
        Contender::V1Copying => Rc::new(ours(Version::V1, false)?),
        #[cfg(feature = "peers")]
        Contender::Quiche => Rc::new(Quiche::new(folder, settings)?),
        #[cfg(feature = "peers")]
        Contender::Quinn => Rc::new(Quinn::new(folder, settings)?),
        #[cfg(feature = "peers")]
        Contender::Quiceh => Rc::new(Quiceh::new(folder, settings)?),
        #[cfg(feature = "peers")]
        Contender::FloorAwsLc => Rc::new(Floor::<AwsLc>::new(settings, shape(Version::Reverso)?)),
        #[cfg(not(feature = "peers"))]
        _ => anyhow::bail!("{} needs --features peers", contender.name()),
    })
}

fn shape(folder: &Path, version: Version, transfer: Transfer) -> Result<Shape> {
    let key_log = Arc::new(Mutex::new(String::new()));
    let lines = Arc::clone(&key_log);
    let log = move |line: &str| *lines.lock().expect("no holder panics") += &format!("{line}\n");
    let stack = Revquic::new(
        folder,
        transfer.settings,
        version,
        true,
        Some(Arc::new(log)),
    )?;
    let mut link = Link::new(Rc::new(stack))?;
    link.tap = Some(Default::default());
    let mut running = transfer.start(link)?;
    let [from_client, _] = running
        .link
        .tap
        .replace(Default::default())
        .unwrap_or_default();
    let stream_bytes = running.transfer(16 << 20)?;
    let [_, datagrams] = running.link.tap.take().unwrap_or_default();
    let key_log = &key_log.lock().expect("no holder panics");
    Capture {
        version,
        hello: &from_client[0],
        key_log,
        datagrams: &datagrams,
        stream_bytes,
    }
    .shape()
}

/// How slow the machine was in each round, judged by what all contenders took; 1 is typical.
fn drift(costs: &[Vec<f64>]) -> Vec<f64> {
    let mean_log =
        |round| costs.iter().map(|costs| f64::ln(costs[round])).sum::<f64>() / costs.len() as f64;
    let levels: Vec<f64> = (0..costs[0].len()).map(mean_log).collect();
    let typical = median(levels.iter().copied());
    levels.iter().map(|level| (level - typical).exp()).collect()
}

/// The middle value; of an even number, the greater of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::SCENARIOS;
    use crate::stack::DATAGRAM_LEN;

    #[test]
    fn every_scenario_delivers_verified_data() {
        let bench = Bench::new().unwrap();
        for scenario in SCENARIOS {
            for contender in scenario.built_contenders() {
                let mut results = Results::default();
                bench
                    .interleave(&[(scenario, contender)], 1, &mut results)
                    .unwrap();
                let batch = results
                    .get(scenario.name, &contender.name(), "batch")
                    .unwrap();
                match scenario.name.strip_prefix("batch-") {
                    Some(wanted) => assert!(
                        batch > 0.95 * wanted.parse::<f64>().unwrap(),
                        "{contender:?}: {batch}"
                    ),
                    None => assert!(batch > 0.0),
                }
            }
        }
    }

    #[test]
    fn drift_is_what_all_contenders_share() {
        let found = drift(&[vec![10.0, 20.0, 10.0, 20.0], vec![30.0, 60.0, 30.0, 15.0]]);
        for (found, wanted) in found.iter().zip([1.0, 2.0, 1.0, 1.0]) {
            assert!((found - wanted).abs() < 1e-9, "{found} for {wanted}");
        }
    }

    #[test]
    fn the_floor_gets_the_lengths_of_full_packets() {
        let bench = Bench::new().unwrap();
        for version in [Version::Reverso, Version::V1] {
            let shape = shape(bench.folder(), version, BULK).unwrap();
            let len = shape.header_len + shape.framing_len + shape.data_len + 16;
            assert!(
                (DATAGRAM_LEN - 15..=DATAGRAM_LEN).contains(&len),
                "{shape:?}"
            );
            assert!((3..16).contains(&shape.framing_len), "{shape:?}");
        }
    }
}
