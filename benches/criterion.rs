//! Every scenario in memory under criterion, as SCENARIO/MEASURE/CONTENDER, in thread CPU time.
//!
//! One iteration is one unit of the scenario: 1300 stream bytes, a request or a handshake.
#![allow(missing_docs, reason = "criterion's macros define public functions")]

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use revquic_bench::scenario::{MEASURES, SCENARIOS};
use revquic_bench::{Bench, Phase, Workload};

/// Work comes in whole samples, so their time is scaled to the units that were asked for.
fn time(workload: &mut dyn Workload, phases: &[Phase], wanted: u64) -> Duration {
    let (mut cost, mut units) = (Duration::ZERO, 0.0);
    while units < wanted as f64 {
        let sample = workload.sample().expect("the scenario failed");
        cost += sample.cost.of(phases);
        units += sample.units;
    }
    cost.mul_f64(wanted as f64 / units)
}

fn scenarios(criterion: &mut Criterion) {
    let bench = Bench::new().expect("cannot prepare a certificate");
    for scenario in SCENARIOS {
        for (measure, phases) in MEASURES {
            if !scenario.measures.contains(&measure) {
                continue;
            }
            let mut group = criterion.benchmark_group(format!("{}/{measure}", scenario.name));
            group.sampling_mode(SamplingMode::Flat);
            group.throughput(
                scenario
                    .unit_bytes()
                    .map_or(Throughput::Elements(1), Throughput::Bytes),
            );
            for contender in scenario.built_contenders() {
                let mut workload = None;
                group.bench_function(contender.name(), |bencher| {
                    let start = || {
                        bench
                            .start(scenario, contender)
                            .expect("cannot start the scenario")
                    };
                    let workload = workload.get_or_insert_with(start);
                    bencher.iter_custom(|units| time(&mut **workload, phases, units));
                });
            }
            group.finish();
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(500));
    targets = scenarios
}
criterion_main!(benches);
