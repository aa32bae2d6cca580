//! Encodes one column of one row group, from cells to compressed pages.

use std::cell::RefCell;

use anyhow::{Context, Result};
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::encodings::{Deltas, write_bits, write_keys, write_packed_header, write_run};
use crate::cpu::vectorised;
use crate::schema::Type;
use crate::tables::packed::NULL;
use crate::trace::{Id, Sym};

/// Below this many bytes, zstd's frame costs more than it saves.
const WORTH_COMPRESSING: usize = 96;
/// The keys of a part's traces are within these, and few other columns are.
const MOST_BOUNDED_TEXTS: usize = 256;
const LONGEST_BOUND: usize = 128;

pub struct Chunk {
    pub pages: Bytes,
    pub description: ColumnCloseResult,
}

/// The distinct cells of a column, and each row's place among them.
#[derive(Default)]
struct Dictionary {
    cells: Vec<i64>,
    keys: Vec<u32>,
    /// For text, by symbol: the key plus one, or 0 for one not met.
    symbols: Vec<u32>,
    numbers: foldhash::HashMap<i64, u32>,
}

impl Dictionary {
    #[inline(always)]
    fn push_symbols(&mut self, cells: &[i64]) {
        let Dictionary { cells: distinct, keys, symbols, .. } = self;
        keys.extend(cells.iter().map(|&cell| match symbols.get(cell as usize) {
            Some(&key @ 1..) => key - 1,
            _ => Self::add_symbol(distinct, symbols, cell),
        }));
    }

    #[cold]
    fn add_symbol(distinct: &mut Vec<i64>, symbols: &mut Vec<u32>, cell: i64) -> u32 {
        symbols.resize(symbols.len().max(cell as usize + 1), 0);
        distinct.push(cell);
        symbols[cell as usize] = distinct.len() as u32;
        distinct.len() as u32 - 1
    }

    fn push_numbers(&mut self, cells: &[i64]) {
        let Dictionary { cells: distinct, keys, numbers, .. } = self;
        keys.extend(cells.iter().map(|&cell| {
            *numbers.entry(cell).or_insert_with(|| {
                distinct.push(cell);
                distinct.len() as u32 - 1
            })
        }));
    }
}

/// Takes cells in blocks whose length, but for the last, is a multiple of eight.
pub struct ChunkEncoder {
    ty: Type,
    rows: usize,
    nulls: usize,
    /// The encoded definition levels: which rows are not null.
    levels: Vec<u8>,
    /// While all values are alike, they are only counted.
    constant: Option<(i64, usize)>,
    varies: bool,
    range: Option<(i64, i64)>,
    deltas: Deltas,
    dictionary: Dictionary,
    booleans: Vec<i64>,
}

impl ChunkEncoder {
    pub fn new(ty: Type) -> Self {
        ChunkEncoder {
            ty,
            rows: 0,
            nulls: 0,
            levels: Vec::new(),
            constant: None,
            varies: false,
            range: None,
            deltas: Deltas::default(),
            dictionary: Dictionary::default(),
            booleans: Vec::new(),
        }
    }

    /// A column with the same text in every row.
    pub fn constant_text(rows: usize) -> Self {
        ChunkEncoder { rows, constant: Some((0, rows)), ..Self::new(Type::Text) }
    }

    #[inline(always)]
    pub fn push(&mut self, cells: &mut Vec<i64>) {
        let Some(&first) = cells.first() else { return };
        let rows = cells.len();
        let mut alike = all_are(cells, first);
        if alike {
            write_run(&mut self.levels, rows, u32::from(first != NULL), 1);
            cells.truncate(if first == NULL { 0 } else { rows });
        } else if cells.iter().fold(false, |any, &cell| any | (cell == NULL)) {
            write_packed_header(&mut self.levels, rows);
            write_bits(&mut self.levels, cells, |cell| cell != NULL);
            drop_nulls(cells);
            alike = !self.varies && all_are(cells, cells[0]);
        } else {
            write_run(&mut self.levels, rows, 1, 1);
        }
        self.rows += rows;
        self.nulls += rows - cells.len();
        self.push_present(cells, alike);
    }

    /// A whole column: the cells that are not null, which can be any number, and a bit for each row that is not.
    pub fn whole(ty: Type, cells: &[i64], is_present: &BooleanBuffer) -> Self {
        let rows = is_present.len();
        let mut encoder = ChunkEncoder { rows, nulls: rows - cells.len(), ..Self::new(ty) };
        write_packed_header(&mut encoder.levels, rows);
        encoder.levels.extend_from_slice(&is_present.sliced());
        let alike = cells.first().is_some_and(|&first| all_are(cells, first));
        vectorised(
            #[inline(always)]
            || encoder.push_present(cells, alike),
        );
        encoder
    }

    #[inline(always)]
    fn push_present(&mut self, cells: &[i64], alike: bool) {
        let Some(&first) = cells.first() else { return };
        if !self.varies {
            let (value, count) = self.constant.get_or_insert((first, 0));
            if alike && *value == first {
                *count += cells.len();
                return;
            }
            self.varies = true;
            self.flush_constant();
        }
        self.push_values(cells);
    }

    fn flush_constant(&mut self) {
        if let Some((value, count)) = self.constant.take() {
            let block = [value; 512];
            (0..count).step_by(block.len()).for_each(|done| self.push_values(&block[..block.len().min(count - done)]));
        }
    }

    #[inline(always)]
    fn push_values(&mut self, values: &[i64]) {
        match self.ty {
            Type::Int | Type::Timestamp => {
                let widen = |(low, high): (i64, i64), &value: &i64| (low.min(value), high.max(value));
                self.range = Some(values.iter().fold(self.range.unwrap_or((i64::MAX, i64::MIN)), widen));
                self.deltas.push(values);
            }
            Type::Bool => self.booleans.extend_from_slice(values),
            Type::Float => self.dictionary.push_numbers(values),
            Type::Text => self.dictionary.push_symbols(values),
        }
    }

    pub fn finish<'a>(mut self, column: ColumnDescPtr, text: &dyn Fn(Sym) -> &'a [u8]) -> Result<Chunk> {
        if self.nulls == 0 || self.nulls == self.rows {
            self.levels.clear();
            write_run(&mut self.levels, self.rows, u32::from(self.nulls == 0), 1);
        }
        let mut data = (self.levels.len() as u32).to_le_bytes().to_vec();
        data.append(&mut self.levels);
        let encoding = self.write_values(&mut data);

        let distinct = &self.dictionary.cells;
        let mut dictionary = Vec::new();
        for &cell in distinct {
            if self.ty == Type::Text {
                let bytes = text(Sym::new(cell as usize));
                dictionary.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
                dictionary.extend_from_slice(bytes);
            } else {
                dictionary.extend_from_slice(&cell.to_le_bytes());
            }
        }
        i32::try_from(dictionary.len()).ok().with_context(|| format!("{} holds over 2 GiB of text", column.name()))?;

        let nulls = Some(self.nulls as u64);
        let statistics = match self.ty {
            Type::Int | Type::Timestamp => {
                let (low, high) = self.range.unzip();
                Statistics::int64(low, high, None, nulls, false)
            }
            // This lets a reader skip the rows of other traces and jobs.
            Type::Text => {
                let few = if distinct.len() <= MOST_BOUNDED_TEXTS { &distinct[..] } else { &[] };
                let texts = || few.iter().map(|&cell| text(Sym::new(cell as usize)));
                let bounds = texts().min().zip(texts().max());
                let (low, high) = bounds.filter(|(low, high)| low.len().max(high.len()) <= LONGEST_BOUND).unzip();
                Statistics::byte_array(low.map(Into::into), high.map(Into::into), None, nulls, false)
            }
            Type::Float => Statistics::double(None, None, None, nulls, false),
            Type::Bool => Statistics::boolean(None, None, None, nulls, false),
        };
        let pages = Pages { rows: self.rows, encoding, data, dictionary, dictionary_entries: distinct.len() };
        pages.write(column, statistics)
    }

    fn write_values(&mut self, data: &mut Vec<u8>) -> Encoding {
        if self.ty == Type::Bool {
            self.flush_constant();
            write_bits(data, &self.booleans, |value| value != 0);
            return Encoding::PLAIN;
        }
        if let Some((value, count)) = self.constant {
            self.range = Some((value, value));
            self.dictionary.cells.push(value);
            data.push(1);
            write_run(data, count, 0, 1);
            return Encoding::RLE_DICTIONARY;
        }
        if !self.varies {
            return Encoding::PLAIN;
        }
        if self.dictionary.cells.is_empty() {
            std::mem::take(&mut self.deltas).finish(data);
            return Encoding::DELTA_BINARY_PACKED;
        }
        let bytes_per_key = ((self.dictionary.cells.len() - 1).max(1).ilog2() / 8 + 1) as usize;
        data.push(8 * bytes_per_key as u8);
        write_keys(data, &self.dictionary.keys, bytes_per_key);
        Encoding::RLE_DICTIONARY
    }
}

/// Reads every cell, which is faster than stopping early because it runs on vectors.
#[inline(always)]
fn all_are(cells: &[i64], value: i64) -> bool {
    cells.last() == Some(&value) && cells.iter().fold(0, |differences, cell| differences | (cell ^ value)) == 0
}

/// `retain` without a branch, which nulls at irregular places would mispredict.
#[inline(always)]
fn drop_nulls(cells: &mut Vec<i64>) {
    let slice = cells.as_mut_slice();
    let mut kept = 0;
    for index in 0..slice.len() {
        let cell = slice[index];
        slice[kept] = cell;
        kept += usize::from(cell != NULL);
    }
    cells.truncate(kept);
}

struct Pages {
    rows: usize,
    encoding: Encoding,
    data: Vec<u8>,
    dictionary: Vec<u8>,
    dictionary_entries: usize,
}

impl Pages {
    fn write(self, column: ColumnDescPtr, statistics: Statistics) -> Result<Chunk> {
        let compressed = self.data.len() + self.dictionary.len() >= WORTH_COMPRESSING;
        let is_packed = self.encoding == Encoding::DELTA_BINARY_PACKED;
        let store =
            |bytes: Vec<u8>| anyhow::Ok(Bytes::from(if compressed { compress(&bytes, is_packed)? } else { bytes }));
        let mut sink = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut uncompressed_size = 0;
        let mut encodings = vec![Encoding::RLE, self.encoding];
        if self.dictionary_entries > 0 {
            let (size, num_values) = (self.dictionary.len(), self.dictionary_entries as u32);
            let buf = store(self.dictionary)?;
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            uncompressed_size += writer.write_page(CompressedPage::new(page, size))?.uncompressed_size;
            encodings.push(Encoding::PLAIN);
        }
        let size = self.data.len();
        let page = Page::DataPage {
            buf: store(self.data)?,
            num_values: self.rows as u32,
            encoding: self.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let data_page = writer.write_page(CompressedPage::new(page, size))?;
        let pages = Bytes::from(sink.into_inner()?);

        let codec = if compressed { Compression::ZSTD(ZstdLevel::default()) } else { Compression::UNCOMPRESSED };
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(codec)
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(pages.len() as i64)
            .set_total_uncompressed_size((uncompressed_size + data_page.uncompressed_size) as i64)
            .set_dictionary_page_offset((self.dictionary_entries > 0).then_some(0))
            .set_data_page_offset(data_page.offset as i64)
            .set_statistics(statistics);
        let description = ColumnCloseResult {
            bytes_written: pages.len() as u64,
            rows_written: self.rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(Chunk { pages, description })
    }
}

fn compress(bytes: &[u8], is_packed: bool) -> std::io::Result<Vec<u8>> {
    thread_local! {
        /// Setting a compressor up costs more than most pages do.
        static COMPRESSOR: RefCell<Option<zstd::bulk::Compressor<'static>>> = const { RefCell::new(None) };
    }
    // Level -1 leaves out the Huffman codes. Packed numbers gain little from them, and a small page less than they cost.
    let level = if is_packed || bytes.len() < 4000 { -1 } else { 1 };
    COMPRESSOR.with_borrow_mut(|compressor| {
        let compressor = match compressor {
            Some(compressor) => compressor,
            None => compressor.insert(zstd::bulk::Compressor::new(level)?),
        };
        compressor.set_parameter(zstd::zstd_safe::CParameter::CompressionLevel(level))?;
        // Every reader then notices a damaged page.
        compressor.include_checksum(true)?;
        compressor.compress(bytes)
    })
}
