//! A service's error replies can quote the request, with its key id and session token. This cuts
//! each error down to a status and a code before anything, SlateDB included, can log it.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

/// Whether failures are logged: at the start they end in a message of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failures {
    Returned,
    Logged,
}

impl Failures {
    fn redact(self, mut error: Error) -> Error {
        let is_an_answer = matches!(
            error,
            Error::NotFound { .. }
                | Error::AlreadyExists { .. }
                | Error::Precondition { .. }
                | Error::NotModified { .. }
        );
        if let Some(source) = source_of(&mut error) {
            let cause = summarize(&**source);
            if self == Self::Logged && !is_an_answer {
                tracing::warn!(?cause, "a request to the bucket failed; calls wait until it works");
            }
            *source = cause.into();
        }
        error
    }
}

fn source_of(error: &mut Error) -> Option<&mut Box<dyn StdError + Send + Sync>> {
    match error {
        Error::Generic { source, .. }
        | Error::NotFound { source, .. }
        | Error::NotSupported { source }
        | Error::AlreadyExists { source, .. }
        | Error::Precondition { source, .. }
        | Error::NotModified { source, .. }
        | Error::PermissionDenied { source, .. }
        | Error::Unauthenticated { source, .. } => Some(source),
        _ => None,
    }
}

/// What went wrong with a request that was made through [`Redacted`].
pub(super) fn cause_of(error: &Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// The words after which `object_store` quotes a reply, and what is said instead. `None` stands
/// for the status that follows them.
const QUOTES: [(&str, Option<&str>); 7] = [
    ("status code: ", None),
    ("error response: ", Some("an error reply")),
    ("request failed for key ", Some("an error reply")),
    ("Got invalid ", Some("a malformed reply")),
    ("Invalid CreateSessionOutput ", Some("a malformed reply")),
    ("Invalid AssumeRoleWithWebIdentity ", Some("a malformed reply")),
    ("<", Some("an error reply")),
];

/// What may be logged of `error`.
pub fn summarize(error: &(dyn StdError + 'static)) -> String {
    let text = error.to_string();
    // Only the first counts: any other is part of the reply.
    let quotes =
        QUOTES.iter().filter_map(|&(words, summary)| Some((text.split_once(words)?, summary)));
    let Some(((_, reply), summary)) = quotes.min_by_key(|((before, _), _)| before.len()) else {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        return causes.last().map_or(text, ToString::to_string);
    };
    let summary = summary.or(reply.split(':').next()).unwrap_or_default();
    code_in(&text).map_or_else(|| summary.into(), |code| format!("{summary} ({code:.64})"))
}

fn code_in(reply: &str) -> Option<&str> {
    let between = |(start, end)| Some(reply.split_once(start)?.1.split_once(end)?.0);
    let code = [("<Code>", "</Code>"), ("(code: ", ")")].into_iter().find_map(between);
    code.filter(|code| code.chars().all(char::is_alphanumeric))
}

pub(super) struct Redacted<T>(pub T, pub Failures);

impl<T> fmt::Debug for Redacted<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("bucket")
    }
}

impl<T> fmt::Display for Redacted<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl<T> Redacted<T> {
    fn redactor(&self) -> impl Fn(Error) -> Error + Send + use<T> {
        let failures = self.1;
        move |error| failures.redact(error)
    }
}

#[async_trait]
impl ObjectStore for Redacted<Arc<dyn ObjectStore>> {
    async fn put_opts(&self, path: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        match self.0.put_opts(path, data, how).await.map_err(self.redactor()) {
            // Amazon's answer to a write that overlaps another, such as our own first try. SlateDB
            // would take it for a fence, where it is meant to try again.
            Err(Error::AlreadyExists { source, .. })
                if self.1 == Failures::Logged && source.to_string().starts_with("409") =>
            {
                Err(Error::Generic { store: "S3", source })
            }
            outcome => outcome,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.0.put_multipart_opts(path, how).await.map_err(self.redactor())?;
        Ok(Box::new(Redacted(upload, self.1)))
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, how).await.map_err(self.redactor())
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths).map_err(self.redactor()).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix).map_err(self.redactor()).boxed()
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset).map_err(self.redactor()).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await.map_err(self.redactor())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, how).await.map_err(self.redactor())
    }
}

#[async_trait]
impl MultipartUpload for Redacted<Box<dyn MultipartUpload>> {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.0.put_part(data).map_err(self.redactor()).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.0.complete().await.map_err(self.redactor())
    }

    async fn abort(&mut self) -> Result<()> {
        self.0.abort().await.map_err(self.redactor())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_status_and_code_and_loses_the_rest_of_the_reply() {
        let body =
            "<Error><Code>SignatureDoesNotMatch</Code><AWSAccessKeyId>AKIA1</AWSAccessKeyId>";
        for (reply, kept) in [
            (
                format!("non-2xx status code: 403 Forbidden: {body}"),
                "403 Forbidden (SignatureDoesNotMatch)",
            ),
            ("non-2xx status code: 400 Bad Request: token AKIA1".into(), "400 Bad Request"),
            (format!("error response: {body}"), "an error reply (SignatureDoesNotMatch)"),
        ] {
            let source = format!("Error performing GET - Server returned {reply}").into();
            let error =
                Failures::Returned.redact(Error::PermissionDenied { path: "p".into(), source });
            assert_eq!(cause_of(&error), kept);
            assert!(!format!("{error} {error:?}").contains("AKIA1"));
        }
    }

    #[test]
    fn no_kind_of_reply_is_quoted_whatever_it_says() {
        for (error, kept) in [
            ("Server returned error response: status code: 500, token AKIA1", "an error reply"),
            ("Invalid AssumeRoleWithWebIdentity response: AKIA1", "a malformed reply"),
            ("Got invalid list response: unknown variant `AKIA1`", "a malformed reply"),
            (
                "DeleteObjects request failed for key a: AKIA1 may not (code: AccessDenied)",
                "an error reply (AccessDenied)",
            ),
        ] {
            assert_eq!(summarize(&std::io::Error::other(error)), kept);
        }
    }
}
