//! The environment variables that QUIC programs honour by convention.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use revquic::ConfigBuilder;

use crate::failure::{Exit, Failure};

/// Appends TLS secrets to the file that `SSLKEYLOGFILE` names, and writes a trace of each
/// connection into the folder that `QLOGDIR` names. The latter needs the `qlog` feature.
pub fn apply(mut builder: ConfigBuilder) -> Result<ConfigBuilder, Failure> {
    if let Some(path) = path_in("SSLKEYLOGFILE") {
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path);
        let file = file.map_err(|error| {
            Exit::Write.because(format!(
                "cannot open SSLKEYLOGFILE {}: {error}",
                path.display()
            ))
        })?;
        builder = builder.key_log(move |line: &str| {
            // One write per line, because a client and a server often share the file.
            let _ = (&file).write_all(format!("{}\n", line.trim_end()).as_bytes());
        });
    }
    #[cfg(feature = "qlog")]
    if let Some(folder) = path_in("QLOGDIR") {
        std::fs::create_dir_all(&folder).map_err(|error| {
            Exit::Write.because(format!("cannot use QLOGDIR {}: {error}", folder.display()))
        })?;
        builder = builder.qlog(move |name: &str| {
            // A client chooses the ID in the name, so it must not be able to replace a trace.
            let file = std::fs::File::create_new(folder.join(name)).ok()?;
            Some(Box::new(std::io::BufWriter::new(file)))
        });
    }
    Ok(builder)
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
