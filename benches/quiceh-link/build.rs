//! quiceh 2.0.7 asks for `libssl.a` and `libcrypto.a`, though its TLS library, aws-lc, is linked
//! under other names. Empty archives satisfy it. They must be on the search path of quiceh alone,
//! or they would hide BoringSSL's, and only the build script of a dependency can arrange that.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in ["libssl.a", "libcrypto.a"] {
        fs::write(out.join(name), "!<arch>\n")?;
    }
    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
