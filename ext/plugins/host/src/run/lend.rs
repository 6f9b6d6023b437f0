//! Lends the connection to the host's functions while a plugin runs.
//!
//! A wasmtime store holds only `'static` data, and a [`Context`] is a borrow.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use revquic::extension::Context;
use wasmtime::Store;

use super::Host;

/// Neither `Clone` nor `Default`, and made only with its [`Host`], so a loan cannot be moved out.
pub(crate) struct Loan(Option<NonNull<()>>);

// SAFETY: it stands for a `&mut Context`, which is `Send` and `Sync` as asserted below.
unsafe impl Send for Loan {}
// SAFETY: as above, and a shared `Loan` gives no access.
unsafe impl Sync for Loan {}
const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<Context<'_>>();
};

impl Loan {
    pub(super) fn none() -> Self {
        Self(None)
    }

    /// Runs `visit` on the connection. There is none while a module is tried out at load.
    #[inline]
    pub(crate) fn with<T>(&mut self, visit: impl FnOnce(&mut Context<'_>) -> T) -> Option<T> {
        // SAFETY: the pointer is set only inside `during`, which holds the unique borrow behind it
        // and does not use it. `&mut self` makes this the only reference made from it, and `visit`
        // must work for any lifetimes, so it can neither keep the context nor put another there.
        self.0.map(|cx| visit(unsafe { cx.cast().as_mut() }))
    }
}

#[inline]
pub(super) fn during<T>(
    store: &mut Store<Host>,
    cx: &mut Context<'_>,
    body: impl FnOnce(&mut Store<Host>) -> T,
) -> T {
    struct Recall<'a>(&'a mut Store<Host>);

    impl Drop for Recall<'_> {
        fn drop(&mut self) {
            self.0.data_mut().connection.0 = None;
        }
    }

    store.data_mut().connection.0 = Some(NonNull::from(cx).cast());
    let guard = Recall(store);
    body(guard.0)
}
