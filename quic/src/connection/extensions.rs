//! A connection's extensions: adding them, calling them, and their transport parameters.
//!
//! Their frames are in `send/extended.rs` and `recv/extended.rs`.

use std::any::Any;
use std::time::Instant;

use super::{Connection, Context};
use crate::base::error::Fault;
use crate::extension::{Batch, Error, Extension, Parameters};
use crate::recovery::Fate;
use crate::wire::frame::watched_as;
use crate::wire::order::{Forward, Reader};

#[derive(Default)]
pub(super) struct Extensions {
    list: Vec<Box<dyn Extension>>,
    /// Recovery reports these while it is borrowed, so they are passed on afterwards.
    pub(super) fates: Vec<(u32, u64, Fate)>,
    /// Buffers that are kept between packets.
    pub(super) batch: Batch,
    forward: Vec<u8>,
}

impl Extensions {
    pub(super) fn timeout_instant(&self) -> Option<Instant> {
        let deadlines = self.list.iter().map(|each| each.timeout_instant());
        deadlines.flatten().min()
    }
}

impl Connection {
    /// Adds an [extension](crate::extension) to a running connection, and starts it.
    ///
    /// It comes too late for transport parameters; [`extension`](crate::ConfigBuilder::extension)
    /// does not. If it fails to start, the connection goes on without it.
    pub fn add_extension(
        &mut self,
        mut extension: Box<dyn Extension>,
        now: Instant,
    ) -> Result<(), Error> {
        extension.start(&mut Context { conn: self, now })?;
        self.extensions.get_or_insert_default().list.push(extension);
        Ok(())
    }

    /// Runs `call` on the first extension of type `E`, if there is one. Call
    /// [`send`](Self::send) afterwards.
    pub fn with_extension<E: Extension, T>(
        &mut self,
        now: Instant,
        call: impl FnOnce(&mut E, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let mut extensions = self.extensions.take()?;
        let found = (extensions.list.iter_mut())
            .find_map(|each| (&mut **each as &mut dyn Any).downcast_mut());
        let result = found.map(|found| call(found, &mut Context { conn: self, now }));
        self.extensions = Some(extensions);
        result
    }

    /// Calls each extension with its number, until one fails.
    pub(super) fn each_extension(
        &mut self,
        now: Instant,
        mut call: impl FnMut(u32, &mut dyn Extension, &mut Context<'_>) -> Result<(), Error>,
    ) -> Result<(), Fault> {
        let Some(mut extensions) = self.extensions.take() else {
            return Ok(());
        };
        let mut cx = Context { conn: self, now };
        let result = (0..)
            .zip(&mut extensions.list)
            .try_for_each(|(index, each)| call(index, &mut **each, &mut cx));
        self.extensions = Some(extensions);
        result.map_err(|error| error.0)
    }

    /// Whether an extension wants to see built-in frames of this type.
    #[inline]
    pub(super) fn is_watched(&self, kind: u64) -> bool {
        self.extensions.as_ref().is_some_and(|extensions| {
            (extensions.list.iter()).any(|each| each.watches(watched_as(kind)))
        })
    }

    /// A buffer for the standard form of a reversed frame.
    pub(super) fn take_forward_buffer(&mut self) -> Vec<u8> {
        let extensions = self.extensions.as_mut();
        extensions.map_or_else(Vec::new, |all| std::mem::take(&mut all.forward))
    }

    pub(super) fn keep_forward_buffer(&mut self, buffer: Vec<u8>) {
        if let Some(extensions) = &mut self.extensions {
            extensions.forward = buffer;
        }
    }

    /// Makes the extensions of the configuration.
    pub(super) fn start_extensions(&mut self, now: Instant) -> Result<(), Fault> {
        for index in 0..self.config.settings().extensions.len() {
            if let Some(extension) = self.config.settings().extensions[index](self) {
                self.add_extension(extension, now)
                    .map_err(|error| error.0)?;
            }
        }
        Ok(())
    }

    /// Stores the extensions' transport parameters in the handshake.
    pub(super) fn collect_extension_params(&mut self, now: Instant) -> Result<(), Fault> {
        let mut out = Parameters::default();
        self.each_extension(now, |_, each, cx| each.write_parameters(cx, &mut out))?;
        if let Some(handshake) = &mut self.handshake {
            handshake.extension_params = out.encoded;
        }
        Ok(())
    }

    /// Shows the extensions the peer's transport parameters, which are known to be well formed.
    pub(super) fn show_peer_params(&mut self, params: &[u8], now: Instant) -> Result<(), Fault> {
        self.each_extension(now, |_, each, cx| {
            let mut reader = Reader::<Forward>::new(params);
            while let (Some(id), Some(value)) = (reader.varint(), reader.sized()) {
                each.on_parameter(cx, id, value)?;
            }
            Ok(())
        })
    }

    /// Tells the extensions of the fates of their frames, and of timers that have fired.
    pub(super) fn update_extensions(&mut self, with_timers: bool, now: Instant) {
        let is_open = self.is_open();
        let Some(extensions) = self.extensions.as_mut().filter(|_| is_open) else {
            return;
        };
        let mut fates = std::mem::take(&mut extensions.fates);
        let result = self.each_extension(now, |index, each, cx| {
            for &(_, token, fate) in fates.iter().filter(|fate| fate.0 == index) {
                each.on_fate(cx, token, fate == Fate::Lost)?;
            }
            match with_timers && each.timeout_instant().is_some_and(|at| at <= now) {
                true => each.on_timeout(cx),
                false => Ok(()),
            }
        });
        fates.clear();
        if let Some(extensions) = &mut self.extensions {
            extensions.fates = fates;
        }
        if let Err(fault) = result {
            self.fail(&fault, now);
        }
    }
}
