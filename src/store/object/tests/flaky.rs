//! An in-memory store whose requests can be made to fail.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::memory::InMemory;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartId, MultipartUpload, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::*;

const PAGE: usize = 3;

#[derive(Debug, Default)]
pub struct Knobs {
    pub is_down: AtomicBool,
    /// Every second request fails.
    pub stutters: AtomicBool,
    /// So many of the next puts are made, but their answers are lost.
    pub lost_answers: AtomicUsize,
    /// A download breaks after so many bytes, unless it is 0.
    pub breaks_after: AtomicUsize,
    /// It breaks by going silent.
    pub stalls: AtomicBool,
    pub ignores_conditions: AtomicBool,
    pub cannot_copy: AtomicBool,
    pub requests: AtomicUsize,
    pub bytes_sent: AtomicUsize,
    pub open_uploads: AtomicUsize,
    /// `InMemory` takes parts only in their order.
    parts: Mutex<BTreeMap<(MultipartId, usize), PutPayload>>,
}

#[derive(Clone, Debug, Default)]
pub struct Flaky {
    memory: Arc<InMemory>,
    pub knobs: Arc<Knobs>,
}

fn failure(cause: Cause) -> object_store::Error {
    object_store::Error::Generic { store: "test", source: Box::new(Fault::new(cause, "connection reset")) }
}

impl Flaky {
    /// The same store, as another machine reaches it.
    pub fn other_machine(&self) -> Flaky {
        Flaky { memory: self.memory.clone(), knobs: Arc::default() }
    }

    fn reach(&self) -> Result<&InMemory> {
        let is_odd = self.knobs.requests.fetch_add(1, SeqCst) % 2 == 1;
        let fails = self.knobs.is_down.load(SeqCst) || (is_odd && self.knobs.stutters.load(SeqCst));
        if fails { Err(failure(Cause::Passing)) } else { Ok(&self.memory) }
    }
}

impl std::fmt::Display for Flaky {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Flaky")
    }
}

#[async_trait]
impl ObjectStore for Flaky {
    async fn put_opts(&self, key: &Key, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let options = if self.knobs.ignores_conditions.load(SeqCst) { PutOptions::default() } else { options };
        let written = self.reach()?.put_opts(key, payload, options).await?;
        match self.knobs.lost_answers.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => Err(failure(Cause::Passing)),
            Err(_) => Ok(written),
        }
    }

    async fn put_multipart_opts(&self, key: &Key, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.reach()?.put_multipart_opts(key, options).await
    }

    async fn get_opts(&self, key: &Key, mut options: GetOptions) -> Result<GetResult> {
        options.if_match.take_if(|_| self.knobs.ignores_conditions.load(SeqCst));
        let answer = self.reach()?.get_opts(key, options).await?;
        let (meta, range) = (answer.meta.clone(), answer.range.clone());
        let mut bytes = answer.bytes().await?;
        let limit = self.knobs.breaks_after.load(SeqCst);
        let ending = match limit > 0 && bytes.len() > limit {
            false => stream::empty().boxed(),
            true if self.knobs.stalls.load(SeqCst) => stream::pending().boxed(),
            true => stream::iter([Err(failure(Cause::Passing))]).boxed(),
        };
        bytes.truncate(if limit > 0 { limit } else { usize::MAX });
        self.knobs.bytes_sent.fetch_add(bytes.len(), SeqCst);
        let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).chain(ending).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Key>>) -> BoxStream<'static, Result<Key>> {
        self.reach().map_or_else(|error| stream::iter([Err(error)]).boxed(), |memory| memory.delete_stream(keys))
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.memory.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.memory.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        if self.knobs.cannot_copy.load(SeqCst) {
            return Err(failure(Cause::Other));
        }
        self.reach()?.copy_opts(from, to, options).await
    }
}

#[async_trait]
impl PaginatedListStore for Flaky {
    async fn list_paginated(&self, prefix: Option<&str>, options: PaginatedListOptions) -> Result<PaginatedListResult> {
        let (memory, prefix) = (self.reach()?, prefix.map(Key::parse).transpose()?);
        let mut result = match options.delimiter {
            Some(_) => memory.list_with_delimiter(prefix.as_ref()).await?,
            None => ListResult { common_prefixes: vec![], objects: memory.list(prefix.as_ref()).try_collect().await? },
        };
        if let Some(last) = &options.page_token {
            result.common_prefixes.clear();
            result.objects.retain(|meta| meta.location.as_ref() > last.as_str());
        }
        let page_token = (result.objects.len() > PAGE).then(|| result.objects[PAGE - 1].location.to_string());
        result.objects.truncate(PAGE);
        Ok(PaginatedListResult { result, page_token })
    }
}

#[async_trait]
impl MultipartStore for Flaky {
    async fn create_multipart(&self, key: &Key) -> Result<MultipartId> {
        let id = self.reach()?.create_multipart(key).await?;
        self.knobs.open_uploads.fetch_add(1, SeqCst);
        Ok(id)
    }

    async fn put_part(&self, _: &Key, id: &MultipartId, number: usize, part: PutPayload) -> Result<PartId> {
        self.reach()?;
        locked(&self.knobs.parts).insert((id.clone(), number), part);
        Ok(PartId { content_id: number.to_string() })
    }

    async fn complete_multipart(&self, key: &Key, id: &MultipartId, parts: Vec<PartId>) -> Result<PutResult> {
        let memory = self.reach()?;
        for (number, part) in parts.iter().enumerate() {
            let content = locked(&self.knobs.parts)[&(id.clone(), part.content_id.parse().unwrap())].clone();
            memory.put_part(key, id, number, content).await?;
        }
        let written = memory.complete_multipart(key, id, parts).await?;
        self.knobs.open_uploads.fetch_sub(1, SeqCst);
        Ok(written)
    }

    async fn abort_multipart(&self, key: &Key, id: &MultipartId) -> Result<()> {
        self.reach()?.abort_multipart(key, id).await?;
        self.knobs.open_uploads.fetch_sub(1, SeqCst);
        Ok(())
    }
}
