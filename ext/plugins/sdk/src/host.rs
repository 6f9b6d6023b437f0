//! What a routine can ask of the host.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::quic::{self, ConnectionField, FrameRegistration, RecoveryField, Registration};
use crate::value::{Datum, receive, send};
use crate::{Bytes, Error, Result, UnixInstant, Value, sys, varint_len};

/// A `SentPacket` is the longest.
const RECOVERY_BYTES: usize = 192;
const OUTPUTS_BYTES: usize = 1500;
/// revquic answers control calls from this number on.
const SERVICES: u64 = 0x7265_7671 << 32;

/// The host, while a routine runs. A plugin that uses a function is refused at load unless it has
/// the permission that the function names.
#[derive(Debug)]
pub struct Host(pub(crate) ());

/// Gives `call` the encoding of something short that is no [`Value`].
#[inline]
fn with_bare<T>(item: &impl Serialize, call: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let mut buffer = [0; 16];
    call(postcard::to_slice(item, &mut buffer).map_err(|_| Error::Malformed)?)
}

fn send_bare(item: &impl Serialize, call: impl FnOnce(&[u8]) -> i64) -> Result {
    with_bare(item, |bytes| Error::check(call(bytes)).map(drop))
}

#[inline]
fn fetch_bare<T: DeserializeOwned, const N: usize>(
    call: impl FnOnce(&mut [u8]) -> i64,
) -> Result<T> {
    let mut buffer = [0; N];
    Error::check(call(&mut buffer))?;
    postcard::from_bytes(&buffer).map_err(|_| Error::Malformed)
}

impl Host {
    /// One of the routine's inputs.
    #[inline]
    pub fn input<T: Datum>(&self, index: u32) -> Result<T> {
        receive(|out| sys::get_input(index, out))
    }

    /// The tag of the [`extension_frame`](crate::extension_frame) that is the first input.
    pub fn frame_tag(&self) -> Result<u64> {
        match self.input(0)? {
            quic::Frame::Extension(frame) => Ok(frame.tag),
            _ => Err(Error::Malformed),
        }
    }

    /// Adds to the routine's outputs.
    #[inline]
    pub fn output(&mut self, value: impl Datum) -> Result {
        send(&value, sys::save_output)
    }

    /// Fills `out` with the next bytes. What `parse_frame` reads is the frame.
    #[inline]
    pub fn read(&mut self, from: Bytes, out: &mut [u8]) -> Result {
        match Error::check(sys::get_bytes(from.tag, out))? == out.len() {
            true => Ok(()),
            false => Err(Error::Malformed),
        }
    }

    /// Reads a variable-length integer.
    pub fn read_varint(&mut self, from: Bytes) -> Result<u64> {
        let (mut first, mut word) = ([0], [0; 8]);
        self.read(from, &mut first)?;
        let start = 8 - (1 << (first[0] >> 6));
        word[start] = first[0] & 0x3f;
        if start < 7 {
            self.read(from, &mut word[start + 1..])?;
        }
        Ok(u64::from_be_bytes(word))
    }

    /// Appends all of `data`, or nothing.
    #[inline]
    pub fn write(&mut self, to: Bytes, data: &[u8]) -> Result {
        Error::check(sys::put_bytes(to.tag, data)).map(drop)
    }

    /// Appends up to eight variable-length integers, each below 2^62, or nothing.
    #[inline]
    pub fn write_varints(&mut self, to: Bytes, values: &[u64]) -> Result {
        let (mut bytes, mut end) = ([0; 64], 0);
        for &value in values {
            let word = bytes.get_mut(end..end + 8).filter(|_| value >> 62 == 0);
            let len = varint_len(value);
            let marked = value << (64 - 8 * len) | u64::from(len.ilog2()) << 62;
            (word.ok_or(Error::Malformed)?).copy_from_slice(&marked.to_be_bytes());
            end += len;
        }
        self.write(to, &bytes[..end])
    }

    /// Appends a whole transport parameter.
    pub fn write_parameter(&mut self, to: Bytes, id: u64, value: &[u8]) -> Result {
        self.write_varints(to, &[id, value.len() as u64])?;
        self.write(to, value)
    }

    /// Turns on the routines beyond `init` and those for transport parameters.
    pub fn enable(&mut self) {
        sys::enable();
    }

    /// Asks for a call of `write_transport_parameter`. Needs `frames`.
    pub fn register_parameter(&mut self, id: u64) -> Result {
        send_bare(&Registration::TransportParameter(id), sys::register)
    }

    /// Asks for a call of `should_send_frame` at that place of each packet, for one frame that the
    /// peer acknowledges. Needs `frames`.
    pub fn register_frame(&mut self, frame_type: u64, order: quic::FrameSendOrder) -> Result {
        let once = quic::FrameSendKind::OncePerPacket;
        self.register_frame_as(FrameRegistration::new(frame_type, order, once, true, true))
    }

    /// Like [`register_frame`](Self::register_frame), with every choice open.
    pub fn register_frame_as(&mut self, registration: FrameRegistration) -> Result {
        send_bare(&Registration::Frame(registration), sys::register)
    }

    /// A field of the connection. Needs `read`.
    pub fn connection<T: Datum>(&self, name: ConnectionField) -> Result<T> {
        with_bare(&name, |name| receive(|out| sys::get_connection(name, out)))
    }

    /// A field of loss recovery: a `Duration`, a count, or an `Option` of a [`UnixInstant`], a
    /// packet number or a [`SentPacket`](quic::SentPacket). Needs `read`.
    pub fn recovery<T: DeserializeOwned>(&self, name: RecoveryField) -> Result<T> {
        with_bare(&name, |name| {
            fetch_bare::<_, RECOVERY_BYTES>(|out| sys::get_recovery(name, out))
        })
    }

    /// Sets `MaxTxData`, or `AckEllicited` to true. Needs `write`.
    pub fn set_connection(&mut self, name: ConnectionField, value: impl Datum) -> Result {
        with_bare(&name, |name| {
            send(&value, |value| sys::set_connection(name, value))
        })
    }

    /// Sets `CongestionWindow`, which the host may lower, or `Ssthresh`. Needs `write`.
    pub fn set_recovery(&mut self, name: RecoveryField, value: impl Datum) -> Result {
        with_bare(&name, |name| {
            send(&value, |value| sys::set_recovery(name, value))
        })
    }

    /// The time of the event that this routine is for.
    pub fn now(&self) -> Result<UnixInstant> {
        fetch_bare::<_, 16>(sys::get_unix_instant)
    }

    /// Has `on_plugin_timeout_<routine>` called then, in place of any timer with this `id`. Needs
    /// `timers`.
    pub fn set_timer(&mut self, at: UnixInstant, id: u64, routine: u64) -> Result {
        send_bare(&at, |at| sys::set_timer(at, id, routine))
    }

    /// Stops a timer. Needs `timers`.
    pub fn cancel_timer(&mut self, id: u64) -> Result {
        Error::check(sys::cancel_timer(id)).map(drop)
    }

    /// Gives the application a line of up to 1,024 bytes, and up to 1,000 a second. Needs `print`.
    pub fn print(&self, line: &str) {
        sys::print(line);
    }

    /// Makes a new file in the plugin's folder. The host puts a prefix for the connection before
    /// its name. Needs `files`.
    pub fn create_file(&mut self, name: &str) -> Result<File> {
        Error::check(sys::create_file(name)).map(|file| File(file as i64))
    }

    /// Runs `plugin_control_<id>` of another plugin, and returns its outputs. A hook cannot.
    /// Needs `calls`, as do the four functions below, which only revquic answers.
    pub fn call(&mut self, id: u64, inputs: &[Value]) -> Result<Vec<Value>> {
        let inputs = postcard::to_allocvec(inputs).map_err(|_| Error::Malformed)?;
        fetch_bare::<_, OUTPUTS_BYTES>(|out| sys::poctl(id, &inputs, out))
    }

    fn service<const N: usize>(&mut self, number: u64, words: &[u64]) -> Result<[u64; N]> {
        let inputs: Vec<_> = words.iter().map(|&word| word.into()).collect();
        let outputs = self.call(SERVICES + number, &inputs)?;
        let words: Option<Vec<u64>> = outputs.into_iter().map(|it| it.try_into().ok()).collect();
        (words.and_then(|words| words.try_into().ok())).ok_or(Error::Malformed)
    }

    /// A number that nobody can predict.
    pub fn random(&mut self) -> Result<u64> {
        self.service(1, &[]).map(|[word]| word)
    }

    /// An authentication tag for these words and the peer's IP address. The key is the same for
    /// all connections of this plugin until it is loaded again, and the plugin never sees it.
    pub fn sign(&mut self, words: &[u64]) -> Result<[u64; 2]> {
        self.service(2, words)
    }

    /// Keeps up to 23 words for later connections with this peer, in place of any earlier ones. If
    /// the plugin has a folder they outlast the process.
    pub fn remember(&mut self, words: &[u64]) -> Result {
        self.service::<0>(3, words).map(drop)
    }

    /// What was last [remembered](Self::remember) for this peer.
    pub fn recall<const N: usize>(&mut self) -> Result<[u64; N]> {
        self.service(4, &[])
    }
}

/// A file that a plugin has created. It is closed with the connection.
#[derive(Debug)]
pub struct File(i64);

impl File {
    /// Appends all of `data`, unless that would pass the plugin's quota.
    pub fn write(&mut self, data: &[u8]) -> Result {
        Error::check(sys::write_file(self.0, data)).map(drop)
    }
}
