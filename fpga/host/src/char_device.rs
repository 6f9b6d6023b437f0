//! The Linux driver's character device, as `fpga/driver/revquic.h` defines it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::Offload;
use crate::device::{Control, PacketKeys, Ring, Route, Slot, address_bytes};
use crate::map::ENTRY_BYTES;

const ABI_VERSION: u32 = 1;
const IOCTL_TYPE: u32 = 0xd7;
const MAX_ID_LEN: usize = 20;

/// 1,024 entries, or as few as 64 if the kernel has no contiguous memory for more.
const RING_ORDERS: std::ops::RangeInclusive<u32> = 6..=10;

// The calls, by their numbers.
const SETUP: u32 = 2;
const INSTALL: u32 = 3;
const UPDATE: u32 = 4;
const RAISE: u32 = 5;
const REMOVE: u32 = 6;
const ADD_ID: u32 = 7;
const REMOVE_ID: u32 = 8;
const SYNC: u32 = 9;

#[derive(Clone)]
struct CharDevice(Arc<File>);

impl CharDevice {
    /// Makes a call whose argument is a structure of `N` bytes with these fields.
    fn call<const N: usize>(&self, number: u32, fields: &[&[u8]]) -> io::Result<u32> {
        let (mut argument, mut len) = (Zeroizing::new([0u8; N]), 0);
        for field in fields {
            argument[len..][..field.len()].copy_from_slice(field);
            len += field.len();
        }
        debug_assert_eq!(len, N);
        let request = libc::_IOW::<[u8; N]>(IOCTL_TYPE, number);
        // SAFETY: the request tells the kernel to read N bytes and to write none.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument.as_ptr()) };
        u32::try_from(result).map_err(|_| io::Error::last_os_error())
    }

    fn call_with_word(&self, number: u32, word: u32) -> io::Result<u32> {
        self.call::<4>(number, &[&word.to_ne_bytes()])
    }

    /// Starts the largest ring that there is memory for, and returns its number of entries.
    fn set_up(&self) -> io::Result<usize> {
        for order in RING_ORDERS.rev() {
            let Err(error) =
                self.call::<8>(SETUP, &[&ABI_VERSION.to_ne_bytes(), &order.to_ne_bytes()])
            else {
                return Ok(1 << order);
            };
            let why = match error.raw_os_error() {
                Some(libc::ENOMEM) => continue,
                Some(libc::ENOTTY | libc::EINVAL) => return Err(not_ours()),
                Some(libc::EPROTO) => "its driver has another version of the interface",
                Some(libc::EBUSY) => "all its queues are in use",
                _ => return Err(error),
            };
            return Err(io::Error::new(error.kind(), why));
        }
        Err(io::ErrorKind::OutOfMemory.into())
    }
}

fn not_ours() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        "it is not a revquic offload device",
    )
}

impl Control for CharDevice {
    fn install(&self, contents: &Slot<'_>) -> io::Result<u32> {
        self.call::<96>(
            INSTALL,
            &[
                &contents.expected_number.to_ne_bytes(),
                &contents.cookie.to_ne_bytes(),
                &u32::from(contents.reverso).to_ne_bytes(),
                contents.header_key,
                &contents.keys.generation.to_ne_bytes(),
                contents.keys.keys.as_flattened(),
                contents.keys.ivs.as_flattened(),
                &[0; 4],
            ],
        )
    }

    fn update(&self, slot: u32, keys: &PacketKeys) -> io::Result<()> {
        let fields: [&[u8]; 4] = [
            &slot.to_ne_bytes(),
            &keys.generation.to_ne_bytes(),
            keys.keys.as_flattened(),
            keys.ivs.as_flattened(),
        ];
        self.call::<64>(UPDATE, &fields).map(drop)
    }

    fn raise(&self, slot: u32, expected_number: u64) -> io::Result<()> {
        let fields: [&[u8]; 3] = [&expected_number.to_ne_bytes(), &slot.to_ne_bytes(), &[0; 4]];
        self.call::<16>(RAISE, &fields).map(drop)
    }

    fn remove(&self, slot: u32) -> io::Result<()> {
        self.call_with_word(REMOVE, slot).map(drop)
    }

    fn add_route(&self, slot: u32, route: &Route) -> io::Result<u32> {
        let padding =
            (MAX_ID_LEN.checked_sub(route.id.len())).ok_or(io::ErrorKind::InvalidInput)?;
        self.call::<64>(
            ADD_ID,
            &[
                &slot.to_ne_bytes(),
                &(route.id.len() as u32).to_ne_bytes(),
                &route.id,
                &[0; MAX_ID_LEN][..padding],
                &route.local.port().to_ne_bytes(),
                &route.remote.map_or(0, |remote| remote.port()).to_ne_bytes(),
                &address_bytes(route.local),
                &route.remote.map_or([0; 16], address_bytes),
            ],
        )
    }

    fn remove_route(&self, route: u32) -> io::Result<()> {
        self.call_with_word(REMOVE_ID, route).map(drop)
    }
}

/// The ring of the Linux driver, mapped into this process.
pub struct MappedRing {
    device: CharDevice,
    start: NonNull<[u8; ENTRY_BYTES]>,
    entries: usize,
    /// The entries from `tail` up to `head` are ours. Both wrap as the device's do.
    tail: u16,
    head: u16,
}

// SAFETY: the mapping belongs to this value alone, and not to a thread.
unsafe impl Send for MappedRing {}

impl Ring for MappedRing {
    fn advance(&mut self) -> io::Result<usize> {
        self.tail = self.head;
        self.head = self.device.call_with_word(SYNC, self.tail.into())? as u16;
        Ok(self.head.wrapping_sub(self.tail).into())
    }

    fn entry(&self, index: usize) -> &[u8; ENTRY_BYTES] {
        assert!(index < self.head.wrapping_sub(self.tail).into());
        let place = (usize::from(self.tail) + index) % self.entries;
        // SAFETY: the place is in the mapping, which outlives even the device's removal. The device
        // leaves this entry alone until `advance`, which cannot be called while it is borrowed.
        unsafe { self.start.add(place).as_ref() }
    }
}

impl Drop for MappedRing {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no entry is borrowed any more.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.entries * ENTRY_BYTES) };
    }
}

impl Offload<MappedRing> {
    /// Takes one queue of the device at `path`, such as `/dev/revquic0`.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        // Opening anything else could block, as with a FIFO.
        if !path.as_ref().metadata()?.file_type().is_char_device() {
            return Err(not_ours());
        }
        let device = CharDevice(Arc::new(File::open(path)?));
        let entries = device.set_up()?;
        let (len, fd) = (entries * ENTRY_BYTES, device.0.as_raw_fd());
        // SAFETY: the kernel chooses the address, so no existing memory is affected.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                len,
                libc::PROT_READ,
                libc::MAP_SHARED,
                fd,
                0,
            )
        };
        let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
        let ring = MappedRing {
            start: start.ok_or_else(io::Error::last_os_error)?.cast(),
            device: device.clone(),
            entries,
            tail: 0,
            head: 0,
        };
        Ok(Self::with_driver(device, ring))
    }
}

/// It polls as readable when packets are waiting, and with an error once the device has failed.
impl AsFd for Offload<MappedRing> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.device.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_files_are_refused_by_name() {
        let error = |path: &str| Offload::open(path).unwrap_err();
        assert_eq!(error("/no/such/device").kind(), io::ErrorKind::NotFound);
        for path in [
            "/dev/null",
            "/",
            concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"),
        ] {
            assert_eq!(error(path).to_string(), not_ours().to_string());
        }
    }
}
