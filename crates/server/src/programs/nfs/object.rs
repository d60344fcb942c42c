//! The file behind a handle, and the attributes that ride on replies about it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use pacenfs_xdr::Encode;
use pacenfs_xdr::nfs::{Attr, Handle, Wcc};

use super::convert;
use super::error::{Error, Failure};
use super::intent::{At, Intent};
use super::judge;
use crate::export::handle::claimed_file;
use crate::export::journal;
use crate::export::{Grant, HandleBytes, HandleVersion, Refusal, Refused, Visitor, Watch};
use crate::rpc::{Remembered, Request};
use crate::store::{self, Attributes, Caller, Change, Changed, FileId, Name, Store};

/// A file that the caller's export rule lets it name, as it was when the call began.
pub(super) struct Object<'a> {
    pub grant: Grant<'a>,
    pub attributes: Attributes,
    pub visitor: Visitor<'a>,
    /// That of the handle that named it.
    pub version: HandleVersion,
    /// The volume in that handle. It is an outer export's if the file's mount has become an export.
    named_volume: u32,
}

impl<'a> Object<'a> {
    pub async fn open(request: &Request<'a>, handle: Handle<'_>) -> Result<Self, Error> {
        let (grant, id) = grant(request, handle).await?;
        let attributes = attributes_of(&grant, id).await?;
        Ok(Self::new(request, handle, grant, attributes))
    }

    fn new(request: &Request<'a>, by: Handle<'_>, grant: Grant<'a>, file: Attributes) -> Self {
        Self {
            grant,
            attributes: file,
            visitor: request.visitor(),
            version: HandleVersion::of(by.0),
            named_volume: claimed_file(by.0).unwrap_or(file.id).volume,
        }
    }

    pub fn id(&self) -> FileId {
        self.attributes.id
    }

    pub fn store(&self) -> &'a dyn Store {
        self.grant.export.store_of(self.id())
    }

    pub fn caller(&self) -> &Caller {
        &self.grant.caller
    }

    /// The wire form of this or another file of the same export.
    pub fn describe(&self, file: &Attributes) -> Attr {
        self.describe_in(&self.grant, file)
    }

    /// The same for a file of any export.
    pub fn describe_in(&self, grant: &Grant<'_>, file: &Attributes) -> Attr {
        let ((uid, gid), fsid) = (grant.shown_owner(file), grant.export.fsid(file.id));
        Attr { uid, gid, ..convert::attr(file, fsid, self.file_id(grant, file.id)) }
    }

    pub fn file_id(&self, grant: &Grant<'_>, id: FileId) -> u64 {
        // Linux takes a handle whose file id changes for stale.
        let is_named = id == self.id() && std::ptr::eq(grant.export, self.grant.export);
        let volume = if is_named { self.named_volume } else { id.volume };
        let long = self.version.file_id(volume, id.inode);
        if grant.rule.short_ids { convert::short_id(long) } else { long }
    }

    /// The handle of this or another file of the same export.
    pub fn handle(&self, id: FileId) -> HandleBytes {
        self.grant.export.handle(self.version, id)
    }

    pub fn attr(&self) -> Option<Attr> {
        Some(self.describe(&self.attributes))
    }

    pub async fn attr_now(&self) -> Option<Attr> {
        attributes_of(&self.grant, self.id()).await.ok().map(|now| self.describe(&now))
    }

    pub fn fail(&self, error: impl Into<Error>) -> Failure<Option<Attr>> {
        Failure { error: error.into(), body: self.attr() }
    }

    pub fn name(&self, bytes: &[u8]) -> store::Result<Name> {
        if bytes.len() > self.grant.export.capabilities.max_name_len as usize {
            return Err(store::Error::NameTooLong);
        }
        Name::new(bytes)
    }

    pub async fn child(&self, name: &Name) -> store::Result<Attributes> {
        self.visitor.entry(&self.grant, self.id(), name).await
    }

    pub fn is_in_export_of(&self, other: &Object<'_>) -> bool {
        std::ptr::eq(self.grant.export, other.grant.export)
    }
}

async fn grant<'a>(
    request: &Request<'a>,
    handle: Handle<'_>,
) -> Result<(Grant<'a>, FileId), Refused> {
    let found = request.visitor().open(handle.0).await;
    // A mount that outlives a change of rules sends no MNT, whose refusal would name the remedy.
    if let Err(Refused::ByRule(refusal)) = &found
        && !matches!(refusal, Refusal::NotExported | Refusal::TryLater)
    {
        let Request { client, exports, .. } = *request;
        let hint =
            if *refusal == Refusal::NotAllowed { exports.local_rule_hint(client) } else { "" };
        let certificate = client.names().first().map(tracing::field::debug);
        tracing::warn!(client = %client.address, certificate, "refused a call: {refusal}{hint}");
    }
    found
}

async fn attributes_of(grant: &Grant<'_>, id: FileId) -> Result<Attributes, Error> {
    match grant.export.store_of(id).attributes(&grant.caller, id).await {
        // To a client, a handle whose file is gone is stale, whatever the store calls it.
        Err(store::Error::NotFound) => Err(Error::Stale),
        found => Ok(found?),
    }
}

/// A file that the call is about to change.
#[derive(derive_more::Deref)]
pub(super) struct Changing<'a> {
    #[deref]
    object: Object<'a>,
    watch: Watch<'a>,
    /// Set if the store has synced the change along with making it.
    changed: OnceLock<Changed>,
    remembered: Option<&'a Remembered<'a>>,
}

impl<'a> Changing<'a> {
    pub async fn open(request: &Request<'a>, handle: Handle<'_>) -> Result<Self, Error> {
        let (grant, id) = grant(request, handle).await?;
        judge::settle_doubts(grant.export).await;
        let watch = grant.export.watch(id);
        let attributes = attributes_of(&grant, id).await?;
        let object = Object::new(request, handle, grant, attributes);
        Ok(Self { object, watch, changed: OnceLock::new(), remembered: request.remembered })
    }

    pub fn at<'n>(&self, name: &'n Name) -> At<'n> {
        At { dir: self.id(), name: name.as_bytes() }
    }

    /// Comes just before the store is called, and returns the caller to give it.
    pub async fn intend<'i>(&self, intent: impl FnOnce() -> Intent<'i>) -> Cow<'_, Caller> {
        if let Some(change) = self.recorded() {
            let intent = intent().to_bytes();
            change.intend(&intent).await;
        }
        self.changing_caller()
    }

    /// The same, for a change that adds `name` here. If that is taken, the store will refuse, and
    /// after a crash the file must not pass for this call's work.
    pub async fn intend_to_add<'i>(
        &self,
        name: &Name,
        intent: impl FnOnce() -> Intent<'i>,
    ) -> Cow<'_, Caller> {
        if let Some(change) = self.recorded() {
            let intent = intent().to_bytes();
            let is_plain = self.grant.export.is_plain_directory();
            if let Err(intent) = if is_plain { change.defer(intent) } else { Err(intent) } {
                let found = self.store().lookup(self.caller(), self.id(), name).await;
                if found == Err(store::Error::NotFound) {
                    change.intend(&intent).await;
                }
            }
        }
        self.changing_caller()
    }

    /// Comes as soon as the store has made the change, and perhaps a new file.
    pub fn applied(&self, made: Option<FileId>) {
        self.recorded().into_iter().for_each(|change| change.note_applied(made));
    }

    fn recorded(&self) -> Option<&'a Arc<journal::Change>> {
        let Remembered::ByJournal(change) = *self.remembered? else { return None };
        change.is_recorded().then_some(change)
    }

    fn changing_caller(&self) -> Cow<'_, Caller> {
        match (self.remembered, self.recorded()) {
            (Some(Remembered::ByStore(id)), _) => Cow::Owned(self.caller().clone().with_call(*id)),
            (_, Some(change)) if self.grant.export.is_plain_directory() => {
                let witness = Arc::downgrade(change);
                Cow::Owned(self.caller().clone().with_witness(witness))
            }
            _ => Cow::Borrowed(self.caller()),
        }
    }

    /// Makes the call's last change to this file or directory, and returns the file that it made.
    /// [`sync`](Self::sync) must follow.
    pub async fn change(
        &self,
        caller: &Caller,
        change: Change<'_>,
    ) -> store::Result<Option<Attributes>> {
        let (store, writer) = (self.store(), &self.grant.export.writer);
        if self.grant.rule.sync
            && self.watch.is_alone()
            && let Some(pending) = store.change_durably(caller, change)
            && let Some(changed) = writer.change_alone(caller, self.id(), pending).await
        {
            return changed.map(|changed| self.changed.get_or_init(|| changed).made);
        }
        match change {
            Change::SetAttributes { id, change } => {
                store.set_attributes(caller, id, change).await?;
                writer.note_attributes_changed(id);
            }
            Change::Create { dir, name, file, initial } => {
                return store.create(caller, dir, name, file, initial).await.map(Some);
            }
            Change::Remove { dir, name } => store.remove(caller, dir, name).await?,
            Change::RemoveDir { dir, name } => store.remove_dir(caller, dir, name).await?,
            _ => return Err(store::Error::Unsupported),
        }
        Ok(None)
    }

    /// Makes the changes to `files` durable, unless the export's rule waives that.
    pub async fn sync(&self, files: &[FileId]) -> Result<(), Error> {
        let writer = &self.grant.export.writer;
        if !self.grant.rule.sync {
            return Ok(());
        }
        let synced = match self.changed.get() {
            Some(changed) => changed.synced,
            None => writer.sync_changes(self.caller(), files).await,
        };
        match synced {
            // Another call has removed it since, so it has nothing left to lose.
            Err(store::Error::Stale) => Ok(()),
            // The change is made, so the client must not be told to send it again.
            Err(store::Error::TryLater) => Err(Error::Io),
            synced => Ok(synced?),
        }
    }

    pub async fn wcc(&self) -> Wcc {
        let after = match self.changed.get().and_then(|changed| changed.after) {
            Some(after) => Some(self.describe(&after)),
            None => self.attr_now().await,
        };
        Wcc { before: self.watch.is_alone().then(|| convert::wcc_attr(&self.attributes)), after }
    }

    /// Puts the wcc data beside the result of the change, whichever way it went.
    pub async fn finish<T>(&self, result: Result<T, Error>) -> Result<(T, Wcc), Failure<Wcc>> {
        let wcc = self.wcc().await;
        result.map(|value| (value, wcc)).map_err(|error| Failure { error, body: wcc })
    }
}
