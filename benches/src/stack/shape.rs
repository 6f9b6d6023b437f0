//! The lengths in revquic's packets, read off the wire so that the floor can use the same.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use revquic::Version;
use ring::hkdf;

use super::cipher::{BoringSsl, Cipher, TAG_LEN};

/// How a full packet divides, apart from its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub header_len: usize,
    /// The payload that is not stream data.
    pub framing_len: usize,
    pub data_len: usize,
}

/// What was seen of a steady download.
pub struct Capture<'a> {
    pub version: Version,
    /// The client's first datagram.
    pub hello: &'a [u8],
    pub key_log: &'a str,
    pub datagrams: &'a [Vec<u8>],
    pub stream_bytes: u64,
}

impl Capture<'_> {
    /// The most common shape.
    pub fn shape(&self) -> Result<Shape> {
        let cipher = BoringSsl::new(&self.header_key()?);
        let client_id_len = self.hello[6 + usize::from(self.hello[5])];
        let number_at = 1 + usize::from(client_id_len);
        let mut counts = HashMap::<_, usize>::new();
        for datagram in self.datagrams {
            let header_len = header_len(self.version, &cipher, datagram, number_at);
            let header_len = header_len.context("a packet is too short")?;
            *counts.entry((header_len, datagram.len())).or_default() += 1;
        }
        let most_common = counts.into_iter().max_by_key(|&(_, count)| count);
        let ((header_len, len), count) = most_common.context("no packets were seen")?;
        // With a wrong key, the header lengths would be spread evenly.
        ensure!(
            3 * count > self.datagrams.len(),
            "the packets have no usual shape"
        );
        let payload_len = len - header_len - TAG_LEN;
        let data_len = (self.stream_bytes as f64 / self.datagrams.len() as f64).round() as usize;
        let framing_len = payload_len
            .checked_sub(data_len)
            .context("more data than payload")?;
        Ok(Shape {
            header_len,
            framing_len,
            data_len,
        })
    }

    /// RFC 9001, section 5.1.
    fn header_key(&self) -> Result<[u8; 16]> {
        let line = self
            .key_log
            .lines()
            .find(|line| line.starts_with("SERVER_TRAFFIC_SECRET_0"));
        let hex = line
            .and_then(|line| line.rsplit(' ').next())
            .context("no secret was logged")?;
        let secret = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16));
        let secret = secret.collect::<Result<Vec<u8>, _>>()?;
        let mut block = [0; 32];
        hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, &secret)
            .expand(&[b"\x00\x10\x0dtls13 quic hp\x00"], hkdf::HKDF_SHA256)
            .and_then(|output| output.fill(&mut block))
            .ok()
            .context("cannot derive the header key")?;
        Ok(block[..16].try_into()?)
    }
}

fn header_len(
    version: Version,
    cipher: &BoringSsl,
    packet: &[u8],
    number_at: usize,
) -> Option<usize> {
    let (sample_at, later_fields) = if version == Version::Reverso {
        (12, 2)
    } else {
        (4, 0)
    };
    let mask = cipher.mask(packet.get(number_at + sample_at..)?.first_chunk()?);
    // In VReverso the packet number and the stream ID each begin with the next field's length.
    let mut field_at = 0;
    let mut field_len = 1 + usize::from((packet[0] ^ mask[0]) & 3);
    for _ in 0..later_fields {
        let first = packet[number_at + field_at] ^ mask[1 + field_at];
        field_at += field_len;
        field_len = 1 + usize::from(first >> 6);
    }
    Some(number_at + field_at + field_len)
}
