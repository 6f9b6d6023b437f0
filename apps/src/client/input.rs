//! Request bodies from the command line, files and standard input.

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use mio::Interest;

use crate::body::{Body, Source};
use crate::failure::{Exit, Failure};
use crate::net::EventLoop;

/// Opens a file, or standard input for `-`.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let file = if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned()?.into()
    } else {
        File::open(path)?
    };
    if file.metadata()?.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else {
        Ok(file)
    }
}

pub(super) fn unreadable(path: &Path, error: io::Error) -> Failure {
    Exit::Read.because(format!("cannot read {}: {error}", path.display()))
}

/// The body for `-T`. What has no size is streamed.
pub(super) fn upload(path: &Path, net: &EventLoop) -> Result<Body, Failure> {
    let body = |file: File| match sized(&file)? {
        Some((start, len)) => Ok(Body::new(Source::File(Arc::new(file)), start, Some(len))),
        None => Ok(Body::new(
            Source::Pipe(Arc::new(unblock(file, net, Interest::READABLE))),
            0,
            None,
        )),
    };
    open(path)
        .and_then(body)
        .map_err(|error| unreadable(path, error))
}

/// The body for `--data-binary`, which has a length and can be sent any number of times.
pub(super) fn data(parts: &[OsString]) -> Result<Option<Body>, Failure> {
    let path_in = |part: &OsString| {
        part.as_bytes()
            .strip_prefix(b"@")
            .map(|path| Path::new(OsStr::from_bytes(path)).to_owned())
    };
    if parts.is_empty() {
        return Ok(None);
    }
    if parts.iter().all(|part| path_in(part).is_none()) {
        return Ok(Some(Body::memory(
            parts.join(OsStr::new("&")).into_encoded_bytes(),
        )));
    }
    let cannot_collect = |error| {
        Exit::Read.because(format!(
            "cannot collect the data in a temporary file: {error}"
        ))
    };
    let mut collected = None;
    for part in parts {
        let file = path_in(part)
            .map(|path| open(&path).map_err(|error| unreadable(&path, error)))
            .transpose()?;
        if let (Some(file), 1) = (&file, parts.len())
            && let (Ok(Some((start, len))), Ok(file)) = (sized(file), file.try_clone())
        {
            return Ok(Some(Body::new(
                Source::File(Arc::new(file)),
                start,
                Some(len),
            )));
        }
        let all = match &mut collected {
            None => collected.insert(tempfile::tempfile().map_err(cannot_collect)?),
            Some(all) => all.write_all(b"&").map(|()| all).map_err(cannot_collect)?,
        };
        match file {
            Some(mut file) => io::copy(&mut file, all).map(drop),
            None => all.write_all(part.as_bytes()),
        }
        .map_err(cannot_collect)?;
    }
    let body = |mut all: File| {
        Ok(Body::new(
            Source::File(Arc::new(all.try_clone()?)),
            0,
            Some(all.stream_position()?),
        ))
    };
    collected.map(body).transpose().map_err(cannot_collect)
}

/// The position and remaining length of a regular file. Those in /proc claim to be empty.
fn sized(mut file: &File) -> io::Result<Option<(u64, u64)>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() == 0 {
        return Ok(None);
    }
    let start = file.stream_position()?;
    Ok(Some((start, metadata.len().saturating_sub(start))))
}

/// Makes a pipe non-blocking, so that a slow program at its other end does not keep the
/// connection from being serviced. The flag would be shared with other processes, so the pipe is
/// opened anew, which only Linux can do. Anything else stays as it is.
pub(super) fn unblock(file: File, net: &EventLoop, interest: Interest) -> File {
    if !cfg!(target_os = "linux")
        || !file
            .metadata()
            .is_ok_and(|metadata| metadata.file_type().is_fifo())
    {
        return file;
    }
    let own = OpenOptions::new()
        .read(interest.is_readable())
        .write(interest.is_writable())
        .custom_flags(libc::O_NONBLOCK)
        .open(format!("/proc/self/fd/{}", file.as_raw_fd()));
    own.and_then(|own| net.watch(&own, interest).map(|()| own))
        .unwrap_or(file)
}
