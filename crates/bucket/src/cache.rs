//! Blocks of objects that were read lately or are on their way.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use pacenfs_store::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::checksums::CHECKED_LEN;
use super::chunk::{Extent, ObjectId};
use super::objects::Objects;
use super::spans::Spans;

/// The most that a client reads at once, so that a stream's replies are whole blocks and no copies.
const BLOCK_LEN: u32 = 16 * CHECKED_LEN;
/// What a block takes beside its bytes.
const BLOCK_OVERHEAD: u64 = 1024;
const MAX_REQUESTS: usize = 64;
/// Leaves requests for those who wait.
const MAX_REQUESTS_AHEAD: usize = 16;

type Sender = watch::Sender<Option<Bytes>>;
/// Its sender goes away without a value if the object cannot be had.
type Block = watch::Receiver<Option<Bytes>>;

struct Blocks {
    /// By object and offset, each with its cost.
    recent: LruCache<(ObjectId, u32), (Block, u64)>,
    bytes: u64,
}

/// Consecutive blocks that one request will bring.
struct Request {
    start: u32,
    blocks: VecDeque<Sender>,
}

pub(super) struct Cache {
    objects: Arc<Objects>,
    limit: u64,
    blocks: Mutex<Blocks>,
    requests: Arc<Semaphore>,
    requests_ahead: Arc<Semaphore>,
    ended: CancellationToken,
}

impl Cache {
    pub fn new(objects: Arc<Objects>, limit: u64, ended: CancellationToken) -> Self {
        Self {
            objects,
            limit,
            blocks: Mutex::new(Blocks { recent: LruCache::unbounded(), bytes: 0 }),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            requests_ahead: Arc::new(Semaphore::new(MAX_REQUESTS_AHEAD)),
            ended,
        }
    }

    /// How far ahead one reader may be served, so that several do not push out each other's blocks.
    pub fn reach(&self) -> u64 {
        self.limit / 4
    }

    /// The bytes of `extents`, in their places.
    pub async fn read(&self, extents: &Spans<Extent>) -> Result<Spans<Bytes>> {
        let asked: Vec<_> = extents
            .iter()
            .map(|(place, &extent)| (place.start, extent, self.ask(extent, None)))
            .collect();
        let mut data = Spans::default();
        for (start, extent, blocks) in asked {
            for (offset, mut block) in blocks {
                let bytes = block.wait_for(Option::is_some).await.map_err(|_| Error::Io)?.clone();
                let bytes = bytes.ok_or(Error::Io)?;
                let from = offset.max(extent.offset);
                let to = (extent.offset + extent.len).min(offset + bytes.len() as u32);
                let wanted = bytes.slice((from - offset) as usize..(to - offset) as usize);
                data.insert(start + (from - extent.offset), wanted);
            }
        }
        Ok(data)
    }

    /// Starts to fetch `extent`, once few enough such requests are under way.
    pub async fn fetch_ahead(&self, extent: Extent) {
        let turn = Arc::clone(&self.requests_ahead).acquire_owned().await.ok();
        self.ask(extent, turn.map(Arc::new));
    }

    /// The blocks of `extent` with their offsets. Those that nobody has asked for yet are requested.
    fn ask(&self, extent: Extent, turn: Option<Arc<OwnedSemaphorePermit>>) -> Vec<(u32, Block)> {
        let offsets = (extent.offset / BLOCK_LEN * BLOCK_LEN..extent.offset + extent.len)
            .step_by(BLOCK_LEN as usize);
        let (mut asked, mut requests) = (Vec::new(), Vec::<Request>::new());
        let mut blocks = self.blocks.lock();
        for offset in offsets {
            let known = blocks.recent.get(&(extent.object, offset)).map(|(block, _)| block);
            if let Some(block) = known.filter(|block| !has_failed(block)) {
                asked.push((offset, block.clone()));
                continue;
            }
            let (sender, block) = watch::channel(None);
            let cost = u64::from(BLOCK_LEN.min(extent.object_len - offset)) + BLOCK_OVERHEAD;
            blocks.insert((extent.object, offset), block.clone(), cost, self.limit);
            asked.push((offset, block));
            match requests.last_mut().filter(|request| request.end() == offset) {
                Some(request) => request.blocks.push_back(sender),
                None => requests.push(Request { start: offset, blocks: [sender].into() }),
            }
        }
        drop(blocks);
        requests.into_iter().for_each(|request| self.send(extent, request, turn.clone()));
        asked
    }

    fn send(&self, extent: Extent, mut request: Request, turn: Option<Arc<OwnedSemaphorePermit>>) {
        let (objects, requests) = (Arc::clone(&self.objects), Arc::clone(&self.requests));
        let range = request.start..request.end().min(extent.object_len);
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
            let _turns = (turn, requests.acquire().await);
            let mut is_damaged = false;
            let receive = |bytes: Option<Bytes>| match (request.blocks.pop_front(), bytes) {
                (Some(block), Some(bytes)) => drop(block.send_replace(Some(bytes))),
                _ => is_damaged = true,
            };
            if objects.get(extent, range, BLOCK_LEN, receive).await.is_err() || is_damaged {
                tracing::warn!(
                    object = extent.object.name(),
                    "a data object is missing or damaged"
                );
            }
        }));
    }
}

impl Request {
    fn end(&self) -> u32 {
        self.start + self.blocks.len() as u32 * BLOCK_LEN
    }
}

impl Blocks {
    fn insert(&mut self, key: (ObjectId, u32), block: Block, cost: u64, limit: u64) {
        self.bytes += cost;
        self.bytes -= self.recent.put(key, (block, cost)).map_or(0, |(_, cost)| cost);
        while self.bytes > limit
            && let Some((_, (_, cost))) = self.recent.pop_lru()
        {
            self.bytes -= cost;
        }
    }
}

fn has_failed(block: &Block) -> bool {
    block.has_changed().is_err() && block.borrow().is_none()
}
