//! Links the Verilated RTL that `make fpga-test` builds. Checking the crate does not need it.

fn main() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/fpga/model");
    println!("cargo::rerun-if-changed={folder}/libmodel.a");
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::rustc-link-lib=static:-bundle=model");
    println!("cargo::rustc-link-lib=stdc++");
}
