//! Table III.

use std::hint::black_box;
use std::time::{Duration, Instant};

use revquic::extension::{self, Context, Extension, OutgoingFrame, Packet, Slot};
use revquic::{Addrs, Connection, Version};
use revquic_plugins::{Plugin, Plugins, Value, control};
use revquic_sim::{CLIENT_ADDR, Pair, SERVER_ADDR, SERVER_NAME, client_config};

use crate::{Result, load, module, pair, quantiles};

const ROUNDS: usize = 101;
const CALLS: u32 = 2_000;
const LIMIT: u64 = 1_000_000;

/// MAX_DATA from native code, which the transport receives by itself.
struct Native;

impl Extension for Native {
    fn write_frames(
        &mut self,
        _: &mut Context,
        packet: &mut Packet,
    ) -> std::result::Result<(), extension::Error> {
        let [a, b, c, d] = (black_box(LIMIT) as u32 | 0x8000_0000).to_be_bytes();
        match packet.slot() {
            Slot::AfterAck => packet
                .put(OutgoingFrame::new(&[0x10, a, b, c, d]))
                .map(drop),
            _ => Ok(()),
        }
    }
}

/// Nanoseconds for one call. Its time moves on, so that the plugins earn their fuel.
fn time(now: &mut Instant, mut call: impl FnMut(Instant)) -> f64 {
    let start = Instant::now();
    for _ in 0..CALLS {
        *now += Duration::from_millis(1);
        call(*now);
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

/// Sends one frame and receives it, without a header or a cipher.
fn round_trip(pair: &mut Pair, now: &mut Instant) -> f64 {
    let (side, mut payload) = (pair.client(), [0; 1200]);
    time(now, |now| {
        let len = side.conn.write_slot(Slot::AfterAck, &mut payload, now);
        assert!(len == 5 && side.conn.apply_payload(&payload[..len], side.bufs, now));
    })
}

fn bare_call() -> Result<impl FnMut(Instant)> {
    let engine = wasmtime::Engine::default();
    let text = r#"(module (func (export "f") (param i32) (result i64) (i64.const 0)))"#;
    let module = wasmtime::Module::new(&engine, wat::parse_str(text)?)?;
    let mut store = wasmtime::Store::new(&engine, ());
    let instance = wasmtime::Instance::new(&mut store, &module, &[])?;
    let function = instance.get_typed_func::<u32, i64>(&mut store, "f")?;
    Ok(move |_| _ = black_box(function.call(&mut store, 0)))
}

/// Microseconds to attach to a connection: a store, an instance, and `init`.
fn attach(plugins: &Plugins) -> Result<[f64; 2]> {
    let (config, now) = (client_config(Version::V1).build()?, Instant::now());
    let (mut times, mut kept) = (Vec::new(), Vec::<Connection>::new());
    for _ in 0..500 {
        let mut conn = revquic::connect(
            &config,
            SERVER_NAME,
            Addrs::new(CLIENT_ADDR, SERVER_ADDR),
            now,
        )?;
        let start = Instant::now();
        plugins.attach(&mut conn, now)?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
        kept.push(conn);
    }
    Ok(quantiles(times, [0.5, 0.9]))
}

pub(crate) fn table3() -> Result {
    let plugins = load(&["max_data"])?;
    let mut plugged = pair(Some(plugins.clone()), None).connect();
    let mut native = pair(None, None).connect();
    let now = &mut plugged.now();
    native.client().add_extension(Box::new(Native), *now)?;
    control(
        plugged.client().conn,
        1,
        &[LIMIT.into(), u64::MAX.into()],
        *now,
    )?;

    let (mut bare, mut rows) = (bare_call()?, [const { Vec::new() }; 7]);
    for _ in 0..ROUNDS {
        let conn = plugged.client().conn;
        let mut call = |id, inputs: &[Value], outputs, now| {
            assert!(control(conn, id, inputs, now).is_ok_and(|all| all.len() == outputs));
        };
        rows[0].push(time(now, &mut bare));
        rows[1].push(time(now, |now| call(2, &[], 0, now)));
        rows[2].push(time(now, |now| {
            call(3, &[], 0, now);
            call(4, &[], 4, now);
        }));
        rows[3].push(time(now, |now| {
            call(5, &[Value::I64(12), Value::I64(3)], 4, now)
        }));
        let (by_native, by_plugin) = (round_trip(&mut native, now), round_trip(&mut plugged, now));
        rows[4].push(by_native);
        rows[5].push(by_plugin);
        rows[6].push(by_plugin / by_native);
    }
    println!("Table III: medians of {ROUNDS} rounds, with the tenth and ninetieth percentiles");
    let names = [
        "A empty wasmtime call, ns",
        "B empty plugin call, ns",
        "C arithmetic in two calls, ns",
        "D with inputs and outputs, ns",
        "E native send and receive, ns",
        "F plugin send and receive, ns",
        "  F over E",
    ];
    for (name, row) in names.iter().zip(rows) {
        let [low, median, high] = quantiles(row, [0.1, 0.5, 0.9]);
        println!("  {name:32}{median:8.1}  ({low:.1} to {high:.1})");
    }

    let mut times = Vec::new();
    for _ in 0..11 {
        let start = Instant::now();
        Plugin::load_file(module("max_data"))?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    println!(
        "  {:32}{:8.1}",
        "G compiling, once, ms",
        quantiles(times, [0.5])[0]
    );
    for name in ["max_data", "padding", "probe", "bdp", "dummy"] {
        let [median, high] = attach(&load(&[name])?)?;
        println!(
            "  {:32}{median:8.1}  (up to {high:.1})",
            format!("  attaching {name}, us")
        );
    }
    Ok(())
}
