//! READ, READLINK, WRITE and COMMIT.

use pacenfs_xdr::Payload;
use pacenfs_xdr::nfs::{
    Attr, CommitArgs, CommitOk, ReadArgs, ReadLinkArgs, ReadLinkOk, ReadOk, Wcc, WriteArgs, WriteOk,
};

use super::error::{Error, Failure, Outcome};
use super::object::{Changing, Object};
use super::{attributes, convert};
use crate::rpc::{Protocol, Request, Results};
use crate::store::{ByteRange, Bytes, FileKind, Stability, Written};
use crate::writeback::Source;

pub(super) async fn read(request: &Request<'_>, args: ReadArgs<'_>) -> Outcome<Option<Attr>> {
    let file = Object::open(request, args.file).await?;
    let size = file.attributes.size;
    let left = size.saturating_sub(args.offset);
    let wanted = left.min(args.count.min(request.max_transfer).into()) as u32;
    let result = async {
        file.require_regular()?;
        file.require_read().await?;
        if wanted == 0 {
            return Ok(Bytes::new());
        }
        file.grant.export.writer.note_read(
            file.id(),
            ByteRange::at(args.offset, wanted.into()),
            size,
        );
        Ok(file.store().read(file.caller(), file.id(), args.offset, wanted).await?)
    };
    let mut data = result.await.map_err(|error: Error| file.fail(error))?;
    data.truncate(wanted as usize);

    let count = data.len() as u32;
    let eof = u64::from(count) == left || (count == 0 && wanted > 0);
    let results = Results::ok(ReadOk { attr: file.attr(), count, eof, data: Payload(&data) });
    Ok(results.with_payload(data))
}

pub(super) async fn read_link(
    request: &Request<'_>,
    args: ReadLinkArgs<'_>,
) -> Outcome<Option<Attr>> {
    let link = Object::open(request, args.link).await?;
    if link.attributes.kind != FileKind::Symlink {
        return Err(link.fail(Error::Inval));
    }
    let target =
        link.store().read_link(link.caller(), link.id()).await.map_err(|error| link.fail(error))?;
    Ok(Results::ok(ReadLinkOk { attr: link.attr(), target: &target }))
}

pub(super) async fn write(request: &Request<'_>, args: WriteArgs<'_>) -> Outcome<Wcc> {
    let file = Changing::open(request, args.file).await?;
    let export = file.grant.export;
    let result = async {
        file.require_writable_export()?;
        file.require_regular()?;
        file.require_write(&file.attributes).await?;
        let data = args.data.0.get(..args.count as usize).ok_or(Error::Inval)?;
        let asked = convert::stability(args.stable);
        if data.is_empty() {
            return Ok((Written::new(0, asked), export.writer.verifier()));
        }
        if ByteRange::at(args.offset, args.count.into()).end > export.capabilities.max_file_size {
            return Err(Error::FBig);
        }
        attributes::clear_set_ids(&file, &file.attributes).await?;

        let needed = if file.grant.rule.sync { asked } else { Stability::Unstable };
        let has_short_timeout = request.protocol == Protocol::Udp && file.grant.rule.sync;
        let source = Source { address: request.client.address.ip(), has_short_timeout };
        let data = request.message.slice_ref(data);
        let (written, verifier) = export
            .writer
            .write(file.caller(), source, file.id(), args.offset, data, needed)
            .await?;
        // Only where the rule waives durability is this more than was done.
        Ok((Written::new(written.count, written.stability.max(asked)), verifier))
    };
    let ((written, verifier), wcc) = file.finish(result.await).await?;
    let (count, committed) = (written.count as u32, convert::stable(written.stability));
    Ok(Results::ok(WriteOk { wcc, count, committed, verifier }).with_bytes_written(count))
}

/// Needs no permission: a client must be able to commit what it wrote before a change of mode.
pub(super) async fn commit(request: &Request<'_>, args: CommitArgs<'_>) -> Outcome<Wcc> {
    let file = Object::open(request, args.file).await?;
    let writer = &file.grant.export.writer;
    let length = if args.count == 0 { u64::MAX } else { args.count.into() };
    let result = async {
        file.require_regular()?;
        if !file.grant.rule.sync {
            return Ok(writer.verifier());
        }
        Ok(writer.commit(file.caller(), file.id(), ByteRange::at(args.offset, length)).await?)
    };
    let result = result.await;
    let wcc = Wcc { before: None, after: file.attr_now().await };
    let verifier = result.map_err(|error| Failure { error, body: wcc })?;
    Ok(Results::ok(CommitOk { wcc, verifier }))
}
