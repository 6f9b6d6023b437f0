//! How an endpoint takes a peer that breaks the rules, in both roles and every wire format.

mod random;
