//! Checks QPACK against the offline interop data of the qpackers/qifs project.
//!
//! ```text
//! QPACK_DIR=path/to/data cargo run -p revquic-h3 --example qpack_interop -- OUT_DIR
//! ```
//!
//! The folder holds `NAME.qif` and `ENCODER/NAME.out.CAPACITY.BLOCKED.ACK`. Every encoded file must
//! decode to its `.qif`. Then our encoder writes the same files to `OUT_DIR`, for another decoder
//! to check. With a table of 4096 bytes, ours may be at most 10% larger than the best of theirs.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use revquic_h3::qpack::{Decoded, Decoder, Encoder};
use revquic_h3::{Field, Headers};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const RECORD_HEADER: usize = 12;

#[derive(Clone, Copy)]
struct Setup {
    capacity: u64,
    blocked: u64,
    acknowledged: bool,
}

fn main() -> Result<()> {
    let data =
        PathBuf::from(std::env::var_os("QPACK_DIR").ok_or("set QPACK_DIR to the data folder")?);
    let out = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .ok_or("name a folder for the output")?,
    );
    fs::create_dir_all(&out)?;

    let mut smallest = BTreeMap::new();
    for folder in list(&data)?.into_iter().filter(|path| path.is_dir()) {
        for path in list(&folder)? {
            let file = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            let Some((name, setup)) = parse_name(&file) else {
                continue;
            };
            let (sets, size) = decode(&fs::read(&path)?, setup)
                .map_err(|error| format!("{}: {error}", path.display()))?;
            if !same(&sets, &read_qif(&data, name)?) {
                return Err(format!("{} decodes to other fields", path.display()).into());
            }
            println!("decoded {} ({} sections)", path.display(), sets.len());
            smallest
                .entry(file)
                .and_modify(|least| *least = size.min(*least))
                .or_insert(size);
        }
    }
    if smallest.is_empty() {
        return Err(format!("no encoded files under {}", data.display()).into());
    }

    println!(
        "\n{:26} {:>8} {:>11} {:>6}",
        "QPACK bytes", "ours", "their best", "ratio"
    );
    let mut too_large = Vec::new();
    for (file, theirs) in &smallest {
        let (name, setup) = parse_name(file).ok_or("unreadable name")?;
        let sets = read_qif(&data, name)?;
        let encoded = encode(&sets, setup)?;
        let (decoded, ours) = decode(&encoded, setup)?;
        if !same(&decoded, &sets) {
            return Err(format!("our {file} decodes to other fields").into());
        }
        fs::write(out.join(file), encoded)?;
        let ratio = ours as f64 / *theirs as f64;
        println!("{file:26} {ours:8} {theirs:11} {ratio:6.3}");
        if setup.capacity == 4096 && setup.blocked > 0 && setup.acknowledged && ratio > 1.1 {
            too_large.push(file);
        }
    }
    if too_large.is_empty() {
        Ok(())
    } else {
        Err(format!("over 10% larger: {too_large:?}").into())
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut paths = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn parse_name(file: &str) -> Option<(&str, Setup)> {
    let (name, numbers) = file.split_once(".out.")?;
    let mut numbers = numbers.split('.').map(str::parse);
    let mut next = || numbers.next()?.ok();
    Some((
        name,
        Setup {
            capacity: next()?,
            blocked: next()?,
            acknowledged: next()? == 1,
        },
    ))
}

fn read_qif(data: &Path, name: &str) -> Result<Vec<Headers>> {
    let text = fs::read_to_string(data.join(format!("{name}.qif")))?;
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let sets = lines
        .split(|line| line.is_empty())
        .filter(|set| !set.is_empty());
    let pairs = sets.map(|set| {
        set.iter()
            .map(|line| line.split_once('\t').unwrap_or((line, "")))
    });
    Ok(pairs
        .map(|set| set.map(|(name, value)| Field::new(name, value)).collect())
        .collect())
}

/// The never-index marks are an encoder's own choice, so they are not compared.
fn same(left: &[Headers], right: &[Headers]) -> bool {
    fn pairs(headers: &Headers) -> Vec<(&[u8], &[u8])> {
        headers
            .iter()
            .map(|field| (field.name, field.value))
            .collect()
    }
    left.iter().map(pairs).eq(right.iter().map(pairs))
}

/// Returns the sections by stream, and the size of the file without its record headers.
fn decode(mut file: &[u8], setup: Setup) -> Result<(Vec<Headers>, usize)> {
    let mut decoder = Decoder::new(setup.capacity, setup.blocked, u64::MAX);
    decoder.read_encoder_stream(&set_capacity(setup.capacity))?;
    let (mut waiting, mut sets, mut updates, mut size) =
        (BTreeMap::new(), BTreeMap::new(), Vec::new(), 0);
    while !file.is_empty() {
        let header = file
            .split_off(..RECORD_HEADER)
            .ok_or("a record is cut short")?;
        let stream = u64::from_be_bytes(header[..8].try_into()?);
        let len = u32::from_be_bytes(header[8..].try_into()?) as usize;
        let bytes = file.split_off(..len).ok_or("a record is cut short")?;
        size += len;
        let mut ready = Vec::new();
        if stream == 0 {
            updates.extend_from_slice(bytes);
            updates.drain(..decoder.read_encoder_stream(&updates)?.used);
            decoder.feedback().clear();
            ready.extend(std::iter::from_fn(|| decoder.next_unblocked()));
        } else {
            waiting.insert(stream, bytes);
            ready.push(stream);
        }
        for stream in ready {
            if let Decoded::Fields(headers) = decoder.decode(stream, waiting[&stream])? {
                sets.insert(stream, headers);
            }
        }
    }
    Ok((sets.into_values().collect(), size))
}

/// The format takes the capacity as given, so some files never set it.
fn set_capacity(capacity: u64) -> Vec<u8> {
    let Some(mut rest) = capacity.checked_sub(31) else {
        return vec![0x20 | capacity as u8];
    };
    let mut instruction = vec![0x3f];
    while rest >= 0x80 {
        instruction.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    instruction.push(rest as u8);
    instruction
}

fn encode(sets: &[Headers], setup: Setup) -> Result<Vec<u8>> {
    let mut encoder = Encoder::default();
    encoder.configure(setup.capacity, setup.capacity, setup.blocked);
    let mut decoder = Decoder::new(setup.capacity, setup.blocked, u64::MAX);
    let mut file = Vec::new();
    for (stream, set) in (1u64..).zip(sets) {
        let (mut section, mut updates) = (Vec::new(), Vec::new());
        let fields: Vec<_> = set.iter().collect();
        encoder.encode(stream, &fields, &mut section, &mut updates, || usize::MAX);
        // The section goes first, so that the reader has to cope with blocking.
        for (stream, bytes) in [(stream, &section), (0, &updates)] {
            if !bytes.is_empty() {
                file.extend(stream.to_be_bytes());
                file.extend((bytes.len() as u32).to_be_bytes());
                file.extend(bytes);
            }
        }
        if setup.acknowledged {
            decoder.read_encoder_stream(&updates)?;
            decoder.decode(stream, &section)?;
            encoder.read_decoder_stream(&std::mem::take(decoder.feedback()))?;
        }
    }
    Ok(file)
}
