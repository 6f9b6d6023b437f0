//! The heap that an idle server connection holds.

use anyhow::{Result, ensure};

use crate::Contender::{self, Quiceh, Quiche, Quinn, Reverso, V1};
use crate::bench::{self, Bench};
use crate::link::Link;
use crate::report::Results;
use crate::scenario::{BULK, SMALL_WINDOWS};
use crate::sys;

/// A power of two, so that tables that grow by doubling are full.
const CONNECTIONS: usize = 512;

/// Measures every stack after a handshake, by how much malloc gets back when its server is dropped.
pub fn measure(bench: &Bench, results: &mut Results) -> Result<()> {
    for contender in [Reverso, V1, Quiche, Quinn, Quiceh] {
        if contender.is_built() {
            let fixed = server_heap(bench, contender, 1)?;
            let each =
                (server_heap(bench, contender, CONNECTIONS)? - fixed) / (CONNECTIONS - 1) as f64;
            results.set("idle", &contender.name(), "bytes", each.round());
        }
    }
    Ok(())
}

fn server_heap(bench: &Bench, contender: Contender, connections: usize) -> Result<f64> {
    let stack = bench::stack(bench.folder(), contender, SMALL_WINDOWS, BULK.batch)?;
    let mut link = Link::new(stack)?;
    (0..connections).try_for_each(|_| link.connect())?;
    ensure!(
        link.server.peer.established() == connections,
        "a handshake did not end"
    );
    let before = sys::heap_in_use();
    drop(link.server);
    Ok(before as f64 - sys::heap_in_use() as f64)
}
