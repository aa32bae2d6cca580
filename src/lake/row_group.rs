//! Decodes the fetched columns of one row group.
//!
//! The `parquet` crate would set zstd up for each column, which takes longer than decoding a small one. So it is given
//! our own pages decompressed. A file that another program has written again can have pages of other kinds.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::bulk::Decompressor;

const BATCH_ROWS: usize = 4096;

pub struct RowGroup<'a> {
    pub file: &'a ParquetMetaData,
    pub number: usize,
    pub fetched: Arc<Fetched>,
}

impl RowGroup<'_> {
    pub fn batches(&self, columns: Vec<usize>, rows: Option<RowSelection>) -> Result<ParquetRecordBatchReader> {
        let schema = self.file.file_metadata().schema_descr();
        let levels = parquet_to_arrow_field_levels(schema, ProjectionMask::leaves(schema, columns), None)?;
        let count = rows.as_ref().map_or(self.num_rows(), RowSelection::row_count);
        ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, count.clamp(1, BATCH_ROWS), rows)
    }
}

impl RowGroups for RowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.file.row_group(self.number).num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        let chunk = self.file.row_group(self.number).column(column);
        let pages = |chunk| SerializedPageReader::new(self.fetched.clone(), chunk, self.num_rows(), None);
        let is_ours = self.file.file_metadata().created_by().is_some_and(|name| name.starts_with("tracemill"));
        let pages: Box<dyn PageReader> = match chunk.compression() {
            Compression::ZSTD(_) if is_ours => {
                let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
                Box::new(ZstdPages(pages(&as_stored)?))
            }
            _ => Box::new(pages(chunk)?),
        };
        Ok(Box::new(OneChunk(Some(pages))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.file.row_group(self.number)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

struct ZstdPages(SerializedPageReader<Fetched>);

impl Iterator for ZstdPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for ZstdPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.0.get_next_page()?;
        match &mut page {
            Some(Page::DictionaryPage { buf, .. } | Page::DataPage { buf, .. }) => *buf = decompress(buf)?.into(),
            Some(Page::DataPageV2 { .. }) => return Err(ParquetError::General("tracemill did not write it".into())),
            None => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }
}

fn decompress(frame: &[u8]) -> std::io::Result<Vec<u8>> {
    thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    match size.filter(|&size| size <= i32::MAX as u64) {
        Some(size) => DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, size as usize)),
        None => zstd::decode_all(frame),
    }
}

/// The pieces of a file that one row group's columns need, each with its offset.
pub struct Fetched {
    pub size: u64,
    pub pieces: Vec<(u64, Bytes)>,
}

impl Fetched {
    fn from(&self, start: u64, length: usize) -> Result<Bytes> {
        let rest = self.pieces.iter().find_map(|(offset, bytes)| {
            let skipped = usize::try_from(start.checked_sub(*offset)?).ok()?;
            (skipped.checked_add(length)? <= bytes.len()).then(|| bytes.slice(skipped..))
        });
        rest.ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.from(start, 1)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
