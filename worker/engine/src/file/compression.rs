//! gzip and zstd, around any format.

use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use futures::{StreamExt, TryStreamExt, stream};
use phaseline_values::{Failure, Result};

use super::{Chunk, Chunks, Compression};
use phaseline_values::offload::offload;

/// A file may unpack to this much, or to `MAX_RATIO` times its size. Real data stays far below that ratio.
const ALWAYS_ALLOWED_BYTES: u64 = 256 << 20;
const MAX_RATIO: u64 = 500;
/// 128 MiB, which is also the most that the `zstd` command takes unasked.
const MAX_WINDOW_LOG: u32 = 27;
/// Enough of a bomb to pass the limit.
const TRIAL_BYTES: u64 = 1 << 20;

pub(super) const MAGIC_BYTES: u64 = 4;

pub(super) type Stream = Box<dyn Read + Send>;

pub(super) fn compression_of(head: &[u8]) -> Option<Compression> {
    match head {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        // The second is a frame of notes, as parallel compressors write first.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Compression::Zstd),
        _ => None,
    }
}

/// The content of a file, whether or not it is compressed.
pub(super) fn unpacked(mut file: Stream) -> io::Result<Stream> {
    let mut head = Vec::new();
    (&mut file).take(MAGIC_BYTES).read_to_end(&mut head)?;
    let Some(compression) = compression_of(&head) else { return Ok(Box::new(Cursor::new(head).chain(file))) };
    // Unpacking is far quicker than reading rows, so a trial finds a bomb or damage before any work is spent on it.
    let is_whole = (&mut file).take(TRIAL_BYTES).read_to_end(&mut head)? < TRIAL_BYTES as usize;
    match io::copy(&mut Unpacker::new(compression, Box::new(Cursor::new(head.clone())))?, &mut io::sink()) {
        Err(error) if is_whole || error.kind() != ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(Box::new(Unpacker::new(compression, Box::new(Cursor::new(head).chain(file)))?)),
    }
}

/// What is left of its limit tells how much was read.
type Packed = BufReader<io::Take<Stream>>;

enum Decoder {
    Gzip(Box<MultiGzDecoder<Packed>>),
    Zstd(zstd::Decoder<'static, Packed>),
}

struct Unpacker {
    decoder: Decoder,
    unpacked: u64,
}

impl Unpacker {
    fn new(compression: Compression, packed: Stream) -> io::Result<Self> {
        let packed = BufReader::with_capacity(64 << 10, packed.take(u64::MAX));
        let decoder = match compression {
            Compression::Gzip => Decoder::Gzip(Box::new(MultiGzDecoder::new(packed))),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Decoder::Zstd(decoder)
            }
        };
        Ok(Self { decoder, unpacked: 0 })
    }
}

impl Read for Unpacker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (outcome, packed, name) = match &mut self.decoder {
            Decoder::Gzip(decoder) => (decoder.read(buffer), decoder.get_ref(), "gzip"),
            Decoder::Zstd(decoder) => (decoder.read(buffer), decoder.get_ref(), "zstd"),
        };
        let length = outcome.map_err(|error| explained(error, name))?;
        self.unpacked += length as u64;
        let packed = u64::MAX - packed.get_ref().limit();
        if self.unpacked > ALWAYS_ALLOWED_BYTES.max(packed.saturating_mul(MAX_RATIO)) {
            return Err(io::Error::other(format!(
                "it unpacks to more than {} MiB and more than {MAX_RATIO} times its size, which is the limit; \
                 if the file is sound, unpack it first",
                ALWAYS_ALLOWED_BYTES >> 20
            )));
        }
        Ok(length)
    }
}

fn explained(error: io::Error, compression: &str) -> io::Error {
    if error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Failure>()) {
        return error;
    }
    let message = if error.to_string().contains("too much memory") {
        format!("its window is over {} MiB, which is the limit; compress it without --long", 1 << (MAX_WINDOW_LOG - 20))
    } else {
        format!("its {compression} data is cut short or damaged ({error}); get a whole copy of the file")
    };
    io::Error::new(error.kind(), message)
}

enum Packer {
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Packer {
    fn new(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(Box::new(GzEncoder::new(Vec::new(), flate2::Compression::default()))),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Returns what is ready so far.
    fn write(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(bytes).map(|()| std::mem::take(encoder.get_mut())),
            Self::Zstd(encoder) => encoder.write_all(bytes).map(|()| std::mem::take(encoder.get_mut())),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

/// One member or frame, since some programs read no more than the first.
pub(super) fn packed(chunks: Chunks, compression: Compression) -> Result<Chunks> {
    let failure = |error| Failure::internal(format!("cannot compress the file: {error}"));
    let start = Some((Packer::new(compression).map_err(failure)?, chunks));
    let packed = stream::try_unfold(start, move |state| async move {
        let Some((mut packer, mut chunks)) = state else { return Ok(None) };
        let next = chunks.try_next().await?;
        let step = offload(move || match next {
            Some(Chunk { bytes, rows }) => {
                Ok((Chunk { bytes: packer.write(&bytes).map_err(failure)?, rows }, Some((packer, chunks))))
            }
            None => Ok((Chunk { bytes: packer.finish().map_err(failure)?, rows: 0 }, None)),
        });
        step.await.map(Some)
    });
    Ok(packed.boxed())
}
