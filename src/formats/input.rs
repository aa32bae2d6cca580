//! The uncompressed bytes of an input, hashed on their way through.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::Scope;

use flate2::bufread::GzDecoder;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Budget, HEAD_BYTES, ReadError};
use crate::stopwatch::{Stage, timed};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const COMPRESSED_BUFFER: usize = 1 << 16;
/// What the inflating thread hands over at a time. Each handover can wake a thread, so they are few.
const PIECE: usize = 1 << 20;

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
struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let rest = member.get_mut();
            while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
                rest.consume(zeros);
            }
            let more = !rest.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// Inflates and hashes. Damage in the compressed stream ends the bytes early, and is remembered.
struct Inflater<'a> {
    bytes: Box<dyn Read + Send + 'a>,
    compression: Option<&'static str>,
    hasher: Box<Xxh3Default>,
    ending: Option<Ending>,
}

#[derive(Clone)]
struct Ending {
    hash: u64,
    damage: Option<String>,
}

impl<'a> Inflater<'a> {
    fn new(mut source: impl Read + Send + 'a) -> io::Result<Self> {
        let mut magic = Vec::new();
        source.by_ref().take(4).read_to_end(&mut magic)?;
        let is_gzip = magic.starts_with(&GZIP_MAGIC);
        // A frame, or a skippable frame as parallel compressors write one first.
        let is_zstd = matches!(magic[..], [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]);
        let source = Marked(Cursor::new(magic).chain(source));
        let buffered = |source| BufReader::with_capacity(COMPRESSED_BUFFER, source);
        let (bytes, compression): (Box<dyn Read + Send>, _) = if is_gzip {
            (Box::new(Members(Some(GzDecoder::new(buffered(source))))), Some("gzip"))
        } else if is_zstd {
            let mut decoder = zstd::Decoder::with_buffer(buffered(source))?;
            decoder.window_log_max(28)?;
            (Box::new(decoder), Some("zstd"))
        } else {
            (Box::new(source), None)
        };
        Ok(Inflater { bytes, compression, hasher: Box::default(), ending: None })
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ending.is_some() || buffer.is_empty() {
            return Ok(0);
        }
        timed(Stage::Inflate, || self.inflate(buffer))
    }

    fn inflate(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damage = match self.bytes.read(buffer).map_err(io::Error::downcast::<SourceError>) {
            Ok(0) => None,
            Ok(count) => {
                self.hasher.update(&buffer[..count]);
                return Ok(count);
            }
            Err(Ok(SourceError(error))) => return Err(error),
            Err(Err(error)) => Some(format!("the {} stream is damaged ({error})", self.compression.unwrap_or("input"))),
        };
        self.ending = Some(Ending { hash: self.hasher.digest(), damage });
        Ok(0)
    }
}

enum Message {
    Piece(Vec<u8>, usize),
    End(Ending),
    Failed(io::Error),
}

enum Feed<'a> {
    Here(Inflater<'a>),
    /// The inflater runs on a thread of its own, and gets its buffers back.
    Beside {
        pieces: Receiver<Message>,
        used: Sender<Vec<u8>>,
        ending: Option<Ending>,
    },
}

pub struct Input<'a> {
    feed: Feed<'a>,
    /// Bytes that were inflated but not yet read: at first the head.
    held: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl<'a> Input<'a> {
    pub(super) fn open(source: impl Read + Send + 'a) -> io::Result<Self> {
        let mut inflater = Inflater::new(source)?;
        let (mut held, mut filled) = (vec![0; HEAD_BYTES], 0);
        while let count @ 1.. = inflater.read(&mut held[filled..])? {
            filled += count;
        }
        Ok(Input { feed: Feed::Here(inflater), held, unread: 0..filled })
    }

    /// The first [`HEAD_BYTES`], as long as nothing was read.
    pub(super) fn head(&self) -> &[u8] {
        &self.held[self.unread.clone()]
    }

    /// Moves inflating and hashing to a thread of `scope`, which ends when the input is dropped.
    pub(super) fn inflate_beside(self, scope: &'a Scope<'a, '_>) -> Self {
        let mut inflater = match self.feed {
            Feed::Here(inflater) if inflater.ending.is_none() => inflater,
            feed => return Input { feed, ..self },
        };
        let ((send, pieces), (used, empty)) = (sync_channel(4), channel::<Vec<u8>>());
        scope.spawn(move || {
            while inflater.ending.is_none() {
                let mut piece = empty.try_recv().unwrap_or_default();
                piece.resize(PIECE, 0);
                let message = match (inflater.read(&mut piece), &inflater.ending) {
                    (Err(error), _) => Message::Failed(error),
                    (Ok(_), Some(ending)) => Message::End(ending.clone()),
                    (Ok(count), None) => Message::Piece(piece, count),
                };
                let failed = matches!(message, Message::Failed(_));
                if send.send(message).is_err() || failed {
                    break;
                }
            }
        });
        Input { feed: Feed::Beside { pieces, used, ending: None }, ..self }
    }

    fn ending(&self) -> Option<&Ending> {
        match &self.feed {
            Feed::Here(inflater) => inflater.ending.as_ref(),
            Feed::Beside { ending, .. } => ending.as_ref(),
        }
    }

    /// Why the bytes ended early, once they have.
    pub fn damage(&self) -> Option<&str> {
        self.ending()?.damage.as_deref()
    }

    /// Reads what is left, and returns the hash of all.
    pub(super) fn finish(&mut self) -> io::Result<u64> {
        io::copy(self, &mut io::sink())?;
        self.ending().map(|ending| ending.hash).ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }

    /// All bytes at once, for a format that cannot be streamed.
    pub fn read_all(&mut self, budget: &dyn Budget) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        loop {
            let more = (bytes.len() / 2).max(1 << 20);
            // Growing can hold the old bytes and the new at once.
            budget.need((2 * bytes.len() + more) as u64)?;
            bytes.reserve_exact(more);
            if self.take(more as u64).read_to_end(&mut bytes)? < more {
                return Ok(bytes);
            }
        }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match &mut self.feed {
                Feed::Here(inflater) => return inflater.read(buffer),
                Feed::Beside { ending: Some(_), .. } => return Ok(0),
                Feed::Beside { pieces, used, ending } => match pieces.recv().map_err(io::Error::other)? {
                    Message::Piece(piece, count) => {
                        // The thread is gone once it has sent the end.
                        let _ = used.send(std::mem::replace(&mut self.held, piece));
                        self.unread = 0..count;
                    }
                    Message::End(end) => *ending = Some(end),
                    Message::Failed(error) => return Err(error),
                },
            }
        }
        let count = buffer.len().min(self.unread.len());
        buffer[..count].copy_from_slice(&self.held[self.unread.start..][..count]);
        self.unread.start += count;
        Ok(count)
    }
}
