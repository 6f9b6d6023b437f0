//! A folder that no path or symbolic link can lead out of.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Without `NONBLOCK`, opening a named pipe would wait for a writer.
const READ: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);

/// An open folder. Symbolic links in it are followed as long as they end inside it.
#[derive(Debug)]
pub struct Root {
    dir: OwnedFd,
    path: PathBuf,
}

impl Root {
    /// Opens the folder at `path`.
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let dir = rustix::fs::open(&path, READ | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Self { dir, path })
    }

    /// Opens a file or folder for reading. Whatever lies outside is reported as not found.
    pub fn open(&self, relative: &Path) -> io::Result<File> {
        let relative = if relative.as_os_str().is_empty() {
            Path::new(".")
        } else {
            relative
        };
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{ResolveFlags, openat2};
            use rustix::io::Errno;
            let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
            match openat2(&self.dir, relative, READ, Mode::empty(), resolve) {
                // An absolute link, a race with a rename, an old kernel or a system call filter.
                Err(Errno::XDEV | Errno::AGAIN | Errno::NOSYS | Errno::PERM) => {}
                result => return Ok(result?.into()),
            }
        }
        self.open_by_walking(relative)
    }

    /// Resolves the links, then walks the result without following any, so that swapping a
    /// link in between the two steps gains nothing.
    fn open_by_walking(&self, relative: &Path) -> io::Result<File> {
        // The cause is dropped because it would tell what exists outside.
        let resolved = self
            .path
            .join(relative)
            .canonicalize()
            .or(Err(io::ErrorKind::NotFound))?;
        let inside = resolved
            .strip_prefix(&self.path)
            .or(Err(io::ErrorKind::NotFound))?;
        let mut current = self.dir.as_fd().try_clone_to_owned()?;
        for name in inside {
            current = rustix::fs::openat(&current, name, READ | OFlags::NOFOLLOW, Mode::empty())?;
        }
        Ok(current.into())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn both_ways_of_opening_stay_inside() {
        let top = tempfile::tempdir().unwrap();
        let www = top.path().join("www");
        fs::create_dir_all(www.join("sub")).unwrap();
        fs::write(www.join("sub/file"), "inside").unwrap();
        let secret = top.path().join("www-secret");
        fs::write(&secret, "outside").unwrap();
        symlink("sub/file", www.join("relative")).unwrap();
        symlink(www.join("sub/file"), www.join("absolute")).unwrap();
        symlink(&secret, www.join("out")).unwrap();
        symlink("..", www.join("up")).unwrap();

        let root = Root::new(&www).unwrap();
        for open in [Root::open, Root::open_by_walking] {
            for path in ["sub/file", "relative", "absolute"] {
                let file = open(&root, Path::new(path)).unwrap();
                assert_eq!(io::read_to_string(file).unwrap(), "inside");
            }
            for path in [
                "out",
                "up",
                "up/www-secret",
                "../www-secret",
                secret.to_str().unwrap(),
            ] {
                let error = open(&root, Path::new(path)).unwrap_err();
                assert_eq!(error.kind(), io::ErrorKind::NotFound, "{path}");
            }
        }
    }
}
