//! An HTTP/3 client and server built on revquic.
