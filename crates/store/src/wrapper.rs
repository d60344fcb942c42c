//! Stores that pass calls on to another.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use super::*;

/// Writes the trait and both of its uses from one list of the methods of [`Store`].
///
/// The signatures are what `async_trait` makes, spelled out so that the inner store's future is
/// returned as it is: passing a call on allocates nothing. Each borrowed argument needs a lifetime.
macro_rules! forward {
    (
        at_once { $(fn $plain:ident($($plain_arg:ident: $plain_type:ty),*) $(-> $value:ty)?;)* }
        awaited { $(fn $name:ident<$($life:lifetime),*>($($arg:ident: $type:ty),*) -> $output:ty;)* }
    ) => {
        /// A store that changes some of another's methods, and passes on the rest.
        ///
        /// Every `Wrapper` is a [`Store`], so wrappers stack. Methods that later releases add to
        /// `Store` are passed on too, but never one that would get round a method that you have
        /// overridden, such as [`Store::change_durably`]. Where both traits are in scope, call a wrapper's methods as
        /// `Store::read(&wrapper, ..)`.
        ///
        /// ```
        /// # mod pacenfs { pub mod store { pub use pacenfs_store::*; } }
        /// use pacenfs::store::*;
        ///
        /// /// Lets no file be removed.
        /// struct Keep<S>(S);
        ///
        /// #[async_trait]
        /// impl<S: Store> Wrapper for Keep<S> {
        ///     fn inner(&self) -> &dyn Store {
        ///         &self.0
        ///     }
        ///
        ///     async fn remove(&self, _: &Caller, _: FileId, _: &Name) -> Result<()> {
        ///         Err(Error::NotPermitted)
        ///     }
        /// }
        ///
        /// let store: Box<dyn Store> = Box::new(Keep(MemoryStore::new(1 << 20)));
        /// ```
        pub trait Wrapper: Send + Sync + 'static {
            /// The store that calls are passed on to.
            fn inner(&self) -> &dyn Store;

            /// No, unless you override it: [`Store::set_acl`] changes modes too, and so would get
            /// round your `set_attributes`. Answer as the inner store does once you have seen to that.
            fn has_acls(&self) -> bool {
                false
            }

            $(#[doc = concat!("Passes on [`Store::", stringify!($plain), "`].")]
            fn $plain(&self, $($plain_arg: $plain_type),*) $(-> $value)? {
                self.inner().$plain($($plain_arg),*)
            })*

            $(#[doc = concat!("Passes on [`Store::", stringify!($name), "`].")]
            fn $name<'s, $($life,)* 'f>(&'s self, $($arg: $type),*)
                -> Pin<Box<dyn Future<Output = $output> + Send + 'f>>
            where 's: 'f, $($life: 'f,)* Self: 'f {
                self.inner().$name($($arg),*)
            })*
        }

        #[diagnostic::do_not_recommend]
        impl<W: Wrapper> Store for W {
            fn has_acls(&self) -> bool {
                Wrapper::has_acls(self)
            }

            $(fn $plain(&self, $($plain_arg: $plain_type),*) $(-> $value)? {
                Wrapper::$plain(self, $($plain_arg),*)
            })*

            $(fn $name<'s, $($life,)* 'f>(&'s self, $($arg: $type),*)
                -> Pin<Box<dyn Future<Output = $output> + Send + 'f>>
            where 's: 'f, $($life: 'f,)* Self: 'f {
                Wrapper::$name(self, $($arg),*)
            })*
        }

        impl<S: Store + ?Sized> Store for Arc<S> {
            fn view(&self) -> view::View {
                S::view(self)
            }

            fn has_acls(&self) -> bool {
                S::has_acls(self)
            }

            fn change_durably<'a>(&'a self, caller: &'a Caller, change: Change<'a>)
                -> Option<PendingChange<'a>> {
                S::change_durably(self, caller, change)
            }

            $(fn $plain(&self, $($plain_arg: $plain_type),*) $(-> $value)? {
                S::$plain(self, $($plain_arg),*)
            })*

            $(fn $name<'s, $($life,)* 'f>(&'s self, $($arg: $type),*)
                -> Pin<Box<dyn Future<Output = $output> + Send + 'f>>
            where 's: 'f, $($life: 'f,)* Self: 'f {
                S::$name(self, $($arg),*)
            })*
        }

        #[cfg(test)]
        const FORWARDED: &[&str] = &[$(stringify!($plain),)* $(stringify!($name),)*];
    };
}

forward! {
    at_once {
        fn root() -> FileId;
        fn capabilities() -> Capabilities;
        fn as_local() -> Option<&dyn Any>;
        fn open_state(dir: &Path) -> io::Result<()>;
        fn lock_holders(export: u64) -> Option<Bytes>;
        fn has_ended() -> bool;
        fn read_ahead(id: FileId, range: ByteRange);
        fn write_behind(id: FileId, range: ByteRange);
    }
    awaited {
        fn attributes<'a>(caller: &'a Caller, id: FileId) -> Result<Attributes>;
        fn lookup<'a, 'b>(caller: &'a Caller, dir: FileId, name: &'b Name) -> Result<Attributes>;
        fn parent<'a>(caller: &'a Caller, dir: FileId) -> Result<FileId>;
        fn read_dir<'a>(caller: &'a Caller, dir: FileId, listing: Listing) -> Result<DirPage>;
        fn read<'a>(caller: &'a Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes>;
        fn read_link<'a>(caller: &'a Caller, id: FileId) -> Result<Vec<u8>>;
        fn permissions<'a, 'b>(caller: &'a Caller, file: &'b Attributes) -> Result<Permissions>;
        fn access_limit<'a, 'b>(caller: &'a Caller, file: &'b Attributes) -> Result<Permissions>;
        fn acl<'a>(caller: &'a Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>>;
        fn set_acl<'a, 'b>(
            caller: &'a Caller, id: FileId, kind: AclKind, acl: Option<&'b Acl>
        ) -> Result<()>;
        fn space<'a>(caller: &'a Caller, id: FileId) -> Result<Space>;
        fn quota<'a>(caller: &'a Caller, id: FileId, owner: QuotaOwner) -> Result<Option<Quota>>;
        fn set_attributes<'a, 'b>(
            caller: &'a Caller, id: FileId, change: &'b SetAttributes
        ) -> Result<()>;
        fn write<'a, 'b>(
            caller: &'a Caller, id: FileId, offset: u64, data: &'b [Bytes], stability: Stability
        ) -> Result<Written>;
        fn commit<'a>(caller: &'a Caller, id: FileId, range: ByteRange) -> Result<()>;
        fn create<'a, 'b, 'c, 'd>(
            caller: &'a Caller, dir: FileId, name: &'b Name, file: NewFile<'c>,
            initial: &'d SetAttributes
        ) -> Result<Attributes>;
        fn remove<'a, 'b>(caller: &'a Caller, dir: FileId, name: &'b Name) -> Result<()>;
        fn remove_dir<'a, 'b>(caller: &'a Caller, dir: FileId, name: &'b Name) -> Result<()>;
        fn rename<'a, 'b, 'c>(
            caller: &'a Caller, from_dir: FileId, from_name: &'b Name, to_dir: FileId,
            to_name: &'c Name
        ) -> Result<()>;
        fn link<'a, 'b>(caller: &'a Caller, id: FileId, dir: FileId, name: &'b Name) -> Result<()>;
        fn recall<'a>(caller: &'a Caller, call: CallId) -> Result<Option<Recalled>>;
        fn move_call<'a>(caller: &'a Caller, from: CallId, to: CallId) -> Result<()>;
        fn keep_lock_holders<>(export: u64, list: Bytes) -> Result<()>;
        fn open_locks<>(id: FileId, strongest: LockKind) -> Result<Option<Box<dyn FileLocks>>>;
        fn idle<>(id: FileId) -> ();
        fn try_idle<>(id: FileId, notice: Idle) -> Result<()>;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    /// One that is left out would compile, and run its default in place of the inner store's.
    #[test]
    fn every_method_of_the_store_trait_is_forwarded() {
        let (_, from_trait) = include_str!("lib.rs").split_once("\npub trait Store").unwrap();
        let declared: BTreeSet<_> = from_trait
            .lines()
            .take_while(|&line| line != "}")
            .filter_map(|line| line.strip_prefix("    fn ").or(line.strip_prefix("    async fn ")))
            .filter_map(|signature| signature.split(['(', '<']).next())
            .filter(|&name| !matches!(name, "view" | "change_durably" | "has_acls"))
            .collect();
        assert_eq!(declared, super::FORWARDED.iter().copied().collect());
    }
}
