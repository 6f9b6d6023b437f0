//! The tables and figures of the Core QUIC paper: `make plugin-figures`.
//!
//! The figures come from the simulator, and their data goes to `target/plugins/*.csv`.

mod figures;
mod timing;

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use revquic::Version;
use revquic_plugins::{LoadError, Plugin, Plugins};
use revquic_sim::{Pair, PairBuilder};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../..")
        .join(path)
}

fn module(name: &str) -> PathBuf {
    in_checkout(&format!("target/plugins/{name}.wasm"))
}

fn load(names: &[&str]) -> std::result::Result<Plugins, LoadError> {
    let each = names.iter().map(|name| Plugin::load_file(module(name)));
    Plugins::new(each.collect::<std::result::Result<Vec<_>, _>>()?)
}

fn pair(client: Option<Plugins>, server: Option<Plugins>) -> PairBuilder {
    Pair::builder(Version::V1)
        .both(|config| config.mtu(1350, 1350))
        .client(|config| config.extension(move |_| client.as_ref().map(Plugins::extension)))
        .server(|config| config.extension(move |_| server.as_ref().map(Plugins::extension)))
}

/// The value at each of these fractions of the sorted `values`.
fn quantiles<const N: usize>(mut values: Vec<f64>, fractions: [f64; N]) -> [f64; N] {
    values.sort_by(f64::total_cmp);
    fractions.map(|fraction| values[((values.len() - 1) as f64 * fraction).round() as usize])
}

fn table4() -> Result {
    println!("Table IV: lines of Rust without blanks and comments, and bytecode");
    for name in ["ack-logger", "padding", "probe", "bdp", "dummy"] {
        let source =
            fs::read_to_string(in_checkout(&format!("ext/plugins/wasm/{name}/src/lib.rs")))?;
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with("//");
        let lines = source.lines().map(str::trim).filter(is_code).count();
        let bytes = fs::metadata(module(&name.replace('-', "_")))?.len();
        println!(
            "  {name:12}{lines:5} lines {:6.1} kB",
            bytes as f64 / 1000.0
        );
    }
    Ok(())
}

fn main() -> Result {
    for name in std::env::args().skip(1) {
        match name.as_str() {
            "table3" => timing::table3()?,
            "table4" => table4()?,
            "figure3" | "figure4" => figures::padding()?,
            "figure5" => figures::bdp()?,
            "figure6" => figures::toggling()?,
            _ => return Err(format!("{name} is not table3, table4, or figure3 to figure6").into()),
        }
    }
    Ok(())
}
