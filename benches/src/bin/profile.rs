//! One scenario in a loop, to run under perf or callgrind. It builds without the other stacks.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use revquic_bench::report::Results;
use revquic_bench::scenario::SCENARIOS;
use revquic_bench::{Bench, Contender};

/// Runs one scenario in memory and prints its medians.
///
/// All receiving happens under the function `receive_path`, all sending under `send_path`, and the
/// measured rounds under `Workload::sample`.
#[derive(Parser)]
struct Options {
    /// A scenario, such as batch-157, http3, lossy, requests or handshakes
    #[arg(default_value = "batch-157")]
    scenario: String,
    /// Whom to run; all that are built by default
    contenders: Vec<Contender>,
    /// Samples of each contender; one is a few milliseconds
    #[arg(long, default_value_t = 101, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    let scenario = SCENARIOS
        .iter()
        .find(|scenario| scenario.name == options.scenario)
        .with_context(|| {
            let names: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.name).collect();
            format!("the scenarios are {}", names.join(", "))
        })?;
    if options.contenders.is_empty() {
        options.contenders.extend(scenario.built_contenders());
    }
    let mut entries = Vec::new();
    for contender in options.contenders {
        let takes_part = scenario.contenders.contains(&contender);
        ensure!(
            takes_part,
            "{} takes no part in {}",
            contender.name(),
            scenario.name
        );
        entries.push((scenario, contender));
    }
    let mut results = Results::default();
    Bench::new()?.interleave(&entries, options.rounds as usize, &mut results)?;
    Ok(writeln!(std::io::stdout(), "{}", results.to_text())?)
}
