//! Decompresses gzip and zstd, and hashes the bytes on their way through.

use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::sync::{Arc, OnceLock};

use flate2::bufread::{DeflateDecoder, GzDecoder};
use twox_hash::XxHash3_64;

use crate::stopwatch::{Stage, timed};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const COMPRESSED_BUFFER: usize = 1 << 16;

/// Marks an error as the source's own, so that it is not taken for damage in a compressed stream.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct SourceError(io::Error);

struct Marked<R>(R);

impl<R: Read> Read for Marked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                other => return other.map_err(|error| io::Error::other(SourceError(error))),
            }
        }
    }
}

/// Any number of gzip members. Zeros after the last are padding, as tapes and some copies leave it.
///
/// It checks their sums itself: flate2's way of doing so takes a fifth of the time of inflating.
struct Members<R> {
    inflater: DeflateDecoder<R>,
    /// Of the member that is being read.
    sum: Option<(crc32fast::Hasher, u32)>,
}

impl<R: BufRead> Members<R> {
    fn new(source: R) -> Self {
        Members { inflater: DeflateDecoder::new(source), sum: None }
    }

    /// Reads the header of the next member, if there is one.
    fn begin(&mut self) -> io::Result<bool> {
        let rest = self.inflater.get_mut();
        while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            rest.consume(zeros);
        }
        if rest.fill_buf()?.is_empty() {
            return Ok(false);
        }
        // An empty read takes in the header, and tells what is wrong with it.
        let _ = GzDecoder::new(rest).read(&mut [])?;
        self.inflater.reset_data();
        self.sum = Some(Default::default());
        Ok(true)
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && (self.sum.is_some() || self.begin()?) {
            let count = self.inflater.read(buffer)?;
            let (mut crc, size) = self.sum.take().unwrap_or_default();
            if count > 0 {
                crc.update(&buffer[..count]);
                self.sum = Some((crc, size.wrapping_add(count as u32)));
                return Ok(count);
            }
            let mut trailer = [[0; 4]; 2];
            self.inflater.get_mut().read_exact(trailer.as_flattened_mut()).map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => ErrorKind::UnexpectedEof.into(),
                _ => error,
            })?;
            if trailer.map(u32::from_le_bytes) != [crc.finalize(), size] {
                return Err(io::Error::new(ErrorKind::InvalidData, "it does not match its checksum"));
            }
        }
        Ok(0)
    }
}

/// Inflates and hashes. Damage in the compressed stream ends the bytes early, and is remembered.
pub struct Inflater<'a> {
    bytes: Box<dyn Read + Send + 'a>,
    pub compression: Option<&'static str>,
    hasher: Box<XxHash3_64>,
    pub ending: Arc<OnceLock<Ending>>,
}

/// What is known once the last byte was read.
pub struct Ending {
    pub hash: u64,
    pub damage: Option<String>,
}

impl<'a> Inflater<'a> {
    pub fn new(mut source: impl Read + Send + 'a) -> io::Result<Self> {
        let mut magic = Vec::new();
        source.by_ref().take(4).read_to_end(&mut magic)?;
        let is_gzip = magic.starts_with(&GZIP_MAGIC);
        // A frame, or a skippable frame as parallel compressors write one first.
        let is_zstd = matches!(magic[..], [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]);
        let source = Marked(Cursor::new(magic).chain(source));
        let buffered = |source| BufReader::with_capacity(COMPRESSED_BUFFER, source);
        let (bytes, compression): (Box<dyn Read + Send>, _) = if is_gzip {
            (Box::new(Members::new(buffered(source))), Some("gzip"))
        } else if is_zstd {
            let mut decoder = zstd::Decoder::with_buffer(buffered(source))?;
            decoder.window_log_max(28)?;
            (Box::new(decoder), Some("zstd"))
        } else {
            (Box::new(source), None)
        };
        Ok(Inflater { bytes, compression, hasher: Box::default(), ending: Arc::default() })
    }

    fn inflate(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damage = match self.bytes.read(buffer).map_err(io::Error::downcast::<SourceError>) {
            Ok(0) => None,
            Ok(count) => {
                self.hasher.write(&buffer[..count]);
                return Ok(count);
            }
            Err(Ok(SourceError(error))) => return Err(error),
            Err(Err(error)) => Some(format!("the {} stream is damaged ({error})", self.compression.unwrap_or("input"))),
        };
        self.ending.get_or_init(|| Ending { hash: self.hasher.finish(), damage });
        Ok(0)
    }
}

impl Read for Inflater<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ending.get().is_some() || buffer.is_empty() {
            return Ok(0);
        }
        timed(Stage::Inflate, || self.inflate(buffer))
    }
}
