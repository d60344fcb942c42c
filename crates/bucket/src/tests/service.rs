//! A bucket in memory, and each server's own way to it, on which requests are counted and spoiled.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use parking_lot::Mutex;
use tokio::time::sleep;

/// Half on the way there, and half on the way back.
pub const LATENCY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    List,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub path: String,
}

impl Request {
    pub fn is(&self, verb: Verb, folder: &str) -> bool {
        self.verb == verb && self.path.split('/').any(|part| part == folder)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It waits until the rule says otherwise.
    Hold,
    Refuse,
    /// It is carried out, and its reply is lost or breaks off.
    LoseReply,
    /// Status 409, as for writes that overlap.
    Conflict,
    IgnoreCondition,
    /// The condition is checked a while before the write.
    CheckEarly,
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    requests: Vec<Request>,
    is_cut: bool,
}

#[derive(Clone)]
pub struct Link {
    objects: Arc<InMemory>,
    state: Arc<Mutex<State>>,
}

fn failure() -> Error {
    Error::Generic { store: "test", source: "an injected fault".into() }
}

impl Link {
    pub fn new(objects: &Arc<InMemory>) -> Self {
        Self { objects: Arc::clone(objects), state: Arc::default() }
    }

    pub fn spoil(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    pub fn hold(&self, verb: Verb, folder: &'static str) {
        self.spoil(move |request| request.is(verb, folder).then_some(Fault::Hold));
    }

    pub fn mend(&self) {
        self.state.lock().rule = None;
    }

    /// As if its machine had died.
    pub fn cut(&self) {
        self.state.lock().is_cut = true;
    }

    /// Those since it was last asked.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }

    pub fn count(&self, verb: Verb, folder: &str) -> usize {
        self.state.lock().requests.iter().filter(|request| request.is(verb, folder)).count()
    }

    async fn arrive(&self, verb: Verb, path: &Path) -> Result<Option<Fault>> {
        let request = Request { verb, path: path.to_string() };
        self.state.lock().requests.push(request.clone());
        loop {
            sleep(LATENCY / 2).await;
            let (is_cut, fault) = {
                let mut state = self.state.lock();
                (state.is_cut, state.rule.as_mut().and_then(|rule| rule(&request)))
            };
            match fault {
                _ if is_cut => std::future::pending().await,
                Some(Fault::Hold) => sleep(Duration::from_secs(1)).await,
                Some(Fault::Refuse) => return Err(failure()),
                fault => return Ok(fault),
            }
        }
    }

    async fn reply<T>(fault: Option<Fault>, result: Result<T>) -> Result<T> {
        sleep(LATENCY / 2).await;
        if fault == Some(Fault::LoseReply) { Err(failure()) } else { result }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("link")
    }
}

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[async_trait]
impl ObjectStore for Link {
    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        mut how: PutOptions,
    ) -> Result<PutResult> {
        let fault = self.arrive(Verb::Put, path).await?;
        match fault {
            Some(Fault::Conflict) => {
                let source = "Server returned non-2xx status code: 409 Conflict: ".into();
                return Err(Error::AlreadyExists { path: path.to_string(), source });
            }
            Some(Fault::IgnoreCondition) => how.mode = PutMode::Overwrite,
            Some(Fault::CheckEarly) => {
                let found = self.objects.head(path).await.ok();
                let holds = match std::mem::take(&mut how.mode) {
                    PutMode::Create => found.is_none(),
                    PutMode::Update(expected) => found.and_then(|it| it.e_tag) == expected.e_tag,
                    PutMode::Overwrite => true,
                };
                sleep(LATENCY).await;
                if !holds {
                    return Err(Error::Precondition {
                        path: path.to_string(),
                        source: "no".into(),
                    });
                }
            }
            _ => {}
        }
        Self::reply(fault, self.objects.put_opts(path, data, how).await).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.arrive(Verb::Put, path).await?;
        self.objects.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        let fault = self.arrive(Verb::Get, path).await?;
        let mut found = Self::reply(None, self.objects.get_opts(path, how).await).await?;
        if fault == Some(Fault::LoseReply) && path.as_ref().contains("/data/") {
            let length = (found.range.end - found.range.start) * 2 / 3;
            let part =
                self.objects.get_range(path, found.range.start..found.range.start + length.max(1));
            found.payload =
                GetResultPayload::Stream(stream::iter([part.await, Err(failure())]).boxed());
        }
        Ok(found)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let link = self.clone();
        let delete = move |path: Path| {
            let link = link.clone();
            async move {
                let fault = link.arrive(Verb::Delete, &path).await?;
                Self::reply(fault, link.objects.delete(&path).await.map(|()| path)).await
            }
        };
        paths.map_ok(delete).try_buffered(1000).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (link, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            link.arrive(Verb::List, &prefix).await.map(|_| link.objects.list(Some(&prefix)))
        };
        listing.into_stream().try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.arrive(Verb::List, &prefix.cloned().unwrap_or_default()).await?;
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.arrive(Verb::Put, to).await?;
        self.objects.copy_opts(from, to, how).await
    }
}
