//! NFSACL version 3. It is a program of its own, with the handles, rules and errors of NFS.

mod entries;
pub(super) mod lists;

use std::borrow::Cow;

use pacenfs_xdr::acl::{
    Entries, GetAclArgs, GetAclOk, Lists, MAX_ENTRIES, PROGRAM, Procedure, RawEntry, SetAclArgs,
    VERSION, mask,
};
use pacenfs_xdr::nfs::{Attr, Handle};

use self::lists::Digest;
use super::error::{ERRORS, Error, Failure};
use super::intent::Intent;
use super::object::{Changing, Object};
use super::once::{self, Once};
use crate::export::Undecided;
use crate::rpc::{
    self, Access, Class, Description, Fault, Plan, Program, Request, Results, Subject, Topic,
};
use crate::store::{Acl, AclKind, Caller, Change, FileKind, SetAttributes};

const LONGEST_LIST: u32 = MAX_ENTRIES * size_of::<RawEntry>() as u32;

pub(crate) struct NfsAcl;

impl Program for NfsAcl {
    fn describe(&self) -> Description {
        let named = |&it: &Procedure| rpc::Procedure::new("nfsacl", it as u32, it.name());
        let procedures = Procedure::ALL.iter().map(named).collect();
        Description { errors: ERRORS, ..Description::new(PROGRAM, VERSION..=VERSION, procedures) }
    }

    fn admit(&self, request: &Request<'_>) -> Result<Plan, Undecided> {
        let (class, reply_data) = match request.procedure() {
            Ok(Procedure::Null) | Err(_) => return Ok(Plan::query(Access::Open)),
            Ok(Procedure::GetAcl) => {
                let asked = request.decode().map_or(0, |args: GetAclArgs<'_>| args.mask);
                (Class::Query, (asked & (mask::ACCESS | mask::DEFAULT)).count_ones() * LONGEST_LIST)
            }
            Ok(Procedure::SetAcl) => (Class::Change, 0),
        };
        let handle: Handle<'_> = request.decode().unwrap_or_default();
        Ok(Plan {
            topic: Some(Topic::of(handle.0).and((PROGRAM, class as u32))),
            class,
            reply_data,
            ..Plan::placed(request.exports.place(handle.0, request.client)?)
        })
    }

    async fn serve(&self, request: &Request<'_>) -> Result<Results, Fault> {
        Ok(match request.procedure()? {
            Procedure::Null => Results::new(&()),
            Procedure::GetAcl => get(request, request.decode()?).await?,
            Procedure::SetAcl => Box::pin(once::serve(request, Once::SetAcl)).await?,
        })
    }

    fn inherit(&self, request: &Request<'_>, from_port: u16, results: &Results) -> bool {
        once::inherit(request, Once::SetAcl, from_port, results)
    }

    fn try_later(&self, request: &Request<'_>) -> Result<Results, Fault> {
        match request.procedure()? {
            Procedure::SetAcl => once::try_later(request, Once::SetAcl),
            _ => Ok(failure(Error::Jukebox, None)),
        }
    }

    fn subject<'a>(&self, request: &Request<'a>) -> Subject<'a> {
        let handle = request.decode::<Handle<'_>>().ok().map(|handle| handle.0);
        Subject { handle, ..Subject::default() }
    }
}

pub(super) fn failure(error: Error, body: Option<Attr>) -> Results {
    Failure { error, body }.into()
}

/// After NOTSUPP, Linux would ask again before each create and for each file of `ls -l`. Told that
/// the program is missing, it stops for that mount.
fn require_offered(object: &Object<'_>) -> Result<(), Fault> {
    let is_offered = object.grant.rule.acls && object.grant.export.has_acls();
    if is_offered { Ok(()) } else { Err(Fault::ProgramUnavailable) }
}

async fn list_of(object: &Object<'_>, kind: AclKind) -> Result<Option<Acl>, Error> {
    Ok(lists::of(object.store(), object.caller(), &object.attributes, kind).await?)
}

async fn get(request: &Request<'_>, args: GetAclArgs<'_>) -> Result<Results, Fault> {
    let object = match Object::open(request, args.object).await {
        Ok(object) => object,
        Err(error) => return Ok(failure(error, None)),
    };
    require_offered(&object)?;
    let described = describe(&object, args.mask, request.max_transfer).await;
    Ok(described.unwrap_or_else(|error| failure(error, object.attr())))
}

async fn describe(object: &Object<'_>, asked: u32, room: u32) -> Result<Results, Error> {
    if asked & !mask::ALL != 0 {
        return Err(Error::Inval);
    }
    let attr = object.describe(&object.attributes);
    let (mut access, mut default) = (Vec::new(), Vec::new());
    for (kind, bits, encoded) in [
        (AclKind::Access, mask::ACCESS | mask::ACCESS_COUNT, &mut access),
        (AclKind::Default, mask::DEFAULT | mask::DEFAULT_COUNT, &mut default),
    ] {
        if asked & bits != 0
            && let Some(acl) = list_of(object, kind).await?
        {
            *encoded = entries::encode(&acl, kind, &attr);
        }
    }
    let lists = Lists {
        mask: asked,
        access_count: access.len() as u32,
        access: Entries(if asked & mask::ACCESS == 0 { &[] } else { &access }),
        default_count: default.len() as u32,
        default: Entries(if asked & mask::DEFAULT == 0 { &[] } else { &default }),
    };
    let length = size_of_val(lists.access.0) + size_of_val(lists.default.0);
    if lists.access_count.max(lists.default_count) > MAX_ENTRIES || length > room as usize {
        return Err(Error::NoSpc);
    }
    Ok(Results::ok(GetAclOk { attr: Some(attr), lists }))
}

pub(super) async fn set(request: &Request<'_>, args: SetAclArgs<'_>) -> Result<Results, Fault> {
    let object = match Changing::open(request, args.object).await {
        Ok(object) => object,
        Err(error) => return Ok(failure(error, None)),
    };
    require_offered(&object)?;
    let done = replace_lists(&object, args.lists).await;
    let attr = object.attr_now().await;
    Ok(done.map_or_else(|error| failure(error, attr), |()| Results::ok(attr)))
}

/// A list that stays as it is never reaches the store. Linux sends both of a directory's lists to
/// change one, and sends each new file the lists that it has just inherited. Setting those again
/// could cost a directory its set-group-id bit.
async fn replace_lists(object: &Changing<'_>, lists: Lists<'_>) -> Result<(), Error> {
    object.require_writable_export()?;
    let file = &object.attributes;
    let asked = |bit, count, entries| {
        (lists.mask & bit != 0).then(|| entries::decode(count, entries)).transpose()
    };
    let access = asked(mask::ACCESS, lists.access_count, lists.access)?;
    let access = access.map(|acl| acl.unwrap_or_else(|| Acl::from_mode(file.mode)));
    let default = asked(mask::DEFAULT, lists.default_count, lists.default)?;
    if lists.mask & !mask::ALL != 0 || matches!(default, Some(Some(_))) && !file.is_dir() {
        return Err(Error::Inval);
    }
    // Whoever may not change the mode may change no list.
    let as_chmod =
        object.permit_change(file, SetAttributes::default().with_mode(file.mode)).await?;
    if file.kind == FileKind::Symlink {
        return Err(Error::NotSupp);
    }
    let old_access = list_of(object, AclKind::Access).await?;
    let old_default = list_of(object, AclKind::Default).await?;
    let default = default.filter(|new| *new != old_default);
    let access = access.filter(|new| Some(new) != old_access.as_ref());
    if let Some(default) = &default {
        let caller = match access {
            None => intend(object, AclKind::Default, old_default.as_ref()).await,
            Some(_) => Cow::Borrowed(object.caller()),
        };
        replace(object, &caller, AclKind::Default, default.as_ref()).await?;
    }
    if let Some(access) = access
        && let Err(error) = replace_access(object, old_access.as_ref(), &access, as_chmod).await
    {
        if default.is_some() {
            // A call that fails should change nothing. Its own error is the one to report.
            let _ = replace(object, object.caller(), AclKind::Default, old_default.as_ref()).await;
        }
        return Err(error);
    }
    object.applied(None);
    // Also when nothing changed: the call that made the change may have died before its sync.
    object.sync(&[file.id]).await
}

/// Comes before the call's last step alone. A resend may repeat the others.
async fn intend<'a>(object: &'a Changing<'_>, kind: AclKind, old: Option<&Acl>) -> Cow<'a, Caller> {
    object.intend(|| Intent::SetAcl { file: object.id(), kind, found: Digest::of(old) }).await
}

/// `as_chmod` has the file's mode, without the set-id bits that the caller's `chmod` would drop.
async fn replace_access(
    object: &Changing<'_>,
    old: Option<&Acl>,
    new: &Acl,
    as_chmod: SetAttributes,
) -> Result<(), Error> {
    let id = object.id();
    // This is how `cp -p` sets a mode, which must work on a file system without lists too.
    if new.is_minimal() && old.is_none_or(Acl::is_minimal) {
        let change = &as_chmod.with_mode(as_chmod.mode.map(|mode| mode & !0o777 | new.mode()));
        let caller = intend(object, AclKind::Access, old).await;
        object.change(&caller, Change::SetAttributes { id, change }).await?;
        return Ok(());
    }
    if as_chmod.mode != Some(object.attributes.mode) {
        object.store().set_attributes(object.caller(), id, &as_chmod).await?;
    }
    let caller = intend(object, AclKind::Access, old).await;
    replace(object, &caller, AclKind::Access, Some(new)).await
}

async fn replace(
    object: &Changing<'_>,
    caller: &Caller,
    kind: AclKind,
    acl: Option<&Acl>,
) -> Result<(), Error> {
    let done = object.store().set_acl(caller, object.id(), kind, acl).await;
    object.grant.export.writer.note_attributes_changed(object.id());
    Ok(done?)
}
