//! HTTP/3 and QPACK for revquic.
