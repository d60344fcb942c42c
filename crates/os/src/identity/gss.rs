//! The accepting side of Kerberos, through GSS-API (RFC 2744). MIT's library is loaded when it is
//! first needed, so that neither the build nor other users depend on it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

const LIBRARY: &CStr = c"libgssapi_krb5.so.2";

/// 1.2.840.113554.1.2.2, and 1.2.840.113554.1.2.1.4.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const HOST_BASED_SERVICE: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";

/// The bits of a status that mean failure. The others tell of tokens out of order, which RPC allows.
const ERRORS: u32 = 0xffff_0000;
const FAILURE: u32 = 13 << 16;
const ACCEPT_ONLY: c_int = 2;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;
const INDEFINITE: u32 = u32::MAX;
/// The kinds of [`Part`], and the flag for one that the library is to make.
const DATA: u32 = 1;
const CHECKSUM: u32 = 12;
const ALLOCATE: u32 = 1 << 16;

type Handle = *mut c_void;

#[repr(C)]
struct Buffer {
    len: usize,
    bytes: *const u8,
}

/// Of a message. A function that takes parts reads them in place, where the others make a copy.
#[repr(C)]
struct Part {
    kind: u32,
    buffer: Buffer,
}

#[repr(C)]
struct Oid {
    len: u32,
    bytes: *const u8,
}

#[repr(C)]
struct Set<T> {
    count: usize,
    items: *const T,
}

#[repr(C)]
struct Store {
    count: u32,
    /// Keys and their values.
    pairs: *const [*const c_char; 2],
}

macro_rules! library {
    ($($name:ident($($argument:ty),*);)*) => {
        /// Each function first takes the place for its minor status, and returns its major one.
        struct Library {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
        }

        impl Library {
            fn load() -> Option<Self> {
                // SAFETY: the name ends with a zero. The library is never unloaded.
                let library = unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW) };
                (!library.is_null()).then_some(())?;
                Some(Self { $($name: {
                    type Function = unsafe extern "C" fn(*mut u32, $($argument),*) -> u32;
                    let name = concat!(stringify!($name), "\0").as_ptr().cast();
                    // SAFETY: likewise, and this is the type that gssapi.h gives the function.
                    unsafe { std::mem::transmute::<Handle, Option<Function>>(libc::dlsym(library, name)) }?
                },)* })
            }
        }
    };
}

library! {
    gss_import_name(*const Buffer, *const Oid, *mut Handle);
    gss_acquire_cred_from(
        Handle, u32, *const Set<Oid>, c_int, *const Store, *mut Handle, *mut Handle, *mut u32
    );
    gss_accept_sec_context(
        *mut Handle, Handle, *const Buffer, Handle, *mut Handle, *mut Handle, *mut Buffer, *mut u32,
        *mut u32, *mut Handle
    );
    gss_display_name(Handle, *mut Buffer, *mut Handle);
    gss_localname(Handle, *const Oid, *mut Buffer);
    gss_display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_get_mic_iov(Handle, u32, *mut Part, c_int);
    gss_verify_mic(Handle, *const Buffer, *const Buffer, *mut u32);
    gss_wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32);
    gss_export_sec_context(*mut Handle, *mut Buffer);
    gss_import_sec_context(*const Buffer, *mut Handle);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Handle);
    gss_release_cred(*mut Handle);
    gss_delete_sec_context(*mut Handle, *mut Buffer);
}

impl Buffer {
    fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len(), bytes: bytes.as_ptr() }
    }
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self { len: bytes.len() as u32, bytes: bytes.as_ptr() }
    }
}

/// Bytes that the library has made.
pub struct Token(&'static Library, Buffer);

// SAFETY: it owns its bytes, which come from `malloc`.
unsafe impl Send for Token {}

impl AsRef<[u8]> for Token {
    fn as_ref(&self) -> &[u8] {
        match self.1 {
            Buffer { len, bytes } if len == 0 || bytes.is_null() => &[],
            // SAFETY: the library has filled that many, and they stay until the drop.
            Buffer { len, bytes } => unsafe { std::slice::from_raw_parts(bytes, len) },
        }
    }
}

impl Token {
    fn text(&self) -> String {
        String::from_utf8_lossy(self.as_ref()).trim_end_matches('\0').into()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        // SAFETY: the buffer is empty or the library's.
        unsafe { (self.0.gss_release_buffer)(&mut 0, &mut self.1) };
    }
}

/// A name or a credential, with the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(*mut u32, *mut Handle) -> u32);

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is of the kind that this function takes, and is not used again.
            unsafe { self.1(&mut 0, &mut self.0) };
        }
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub major: u32,
    /// One of the codes of krb5.h.
    pub minor: u32,
    /// It may quote a client.
    pub text: String,
}

impl Library {
    fn token(&'static self) -> Token {
        Token(self, Buffer { len: 0, bytes: null() })
    }

    /// Only a status of zero is success.
    fn check(&'static self, call: impl FnOnce(*mut u32) -> u32) -> Result<(), Error> {
        let mut minor = 0;
        let major @ 1.. = call(&mut minor) else { return Ok(()) };
        let (status, kind) = if minor == 0 { (major, MAJOR_STATUS) } else { (minor, MINOR_STATUS) };
        let mut text = self.token();
        // SAFETY: each pointer is to a live value of its type, or null where that is allowed.
        unsafe { (self.gss_display_status)(&mut 0, status, kind, null(), &mut 0, &mut text.1) };
        Err(Error {
            major: if major & ERRORS == 0 { FAILURE } else { major },
            minor,
            text: text.text(),
        })
    }
}

/// Accepts tickets for the `nfs` service. Its methods read files, and may block.
pub struct Acceptor {
    library: &'static Library,
    keytab: Option<CString>,
}

pub struct Accepted {
    pub context: Context,
    /// For the client.
    pub token: Token,
    pub principal: String,
    /// What the system's rules, such as `auth_to_local`, map the principal to.
    pub local_name: Option<String>,
    pub lifetime: Duration,
}

impl Acceptor {
    /// `None` if the library is not installed. Without a `keytab`, it uses the system's.
    pub fn new(keytab: Option<&Path>) -> Option<Self> {
        static LOADED: OnceLock<Option<Library>> = OnceLock::new();
        let name = |path: &Path| CString::new([b"FILE:", path.as_os_str().as_bytes()].concat());
        // A path with a zero in it names no file, and neither does this.
        let keytab = keytab.map(|path| name(path).unwrap_or_else(|_| c"FILE:".into()));
        Some(Self { library: LOADED.get_or_init(Library::load).as_ref()?, keytab })
    }

    /// Fails unless the keytab has a key for the service.
    pub fn check(&self) -> Result<(), Error> {
        self.credential().map(drop)
    }

    fn credential(&self) -> Result<Owned, Error> {
        let library = self.library;
        let mut name = Owned(null_mut(), library.gss_release_name);
        // Without a host, it stands for `nfs/` with any.
        let (service, kind) = (Buffer::of(b"nfs"), Oid::of(HOST_BASED_SERVICE));
        // SAFETY: each pointer is to a live value of its type.
        library.check(|minor| unsafe {
            (library.gss_import_name)(minor, &service, &kind, &mut name.0)
        })?;

        // A replayed ticket only makes a context that no one has the key to, under a new handle.
        let mut pairs = vec![[c"rcache".as_ptr(), c"none:".as_ptr()]];
        pairs.extend(self.keytab.iter().map(|keytab| [c"keytab".as_ptr(), keytab.as_ptr()]));
        let store = Store { count: pairs.len() as u32, pairs: pairs.as_ptr() };
        let kerberos = Oid::of(KERBEROS);
        let mechanisms = Set { count: 1, items: &raw const kerberos };
        let mut credential = Owned(null_mut(), library.gss_release_cred);
        // SAFETY: likewise, or null for a result that is not wanted.
        library.check(|minor| unsafe {
            (library.gss_acquire_cred_from)(
                minor,
                name.0,
                INDEFINITE,
                &mechanisms,
                ACCEPT_ONLY,
                &store,
                &mut credential.0,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(credential)
    }

    /// Kerberos takes one token from the client, so a context that needs another is refused.
    pub fn accept(&self, ticket: &[u8]) -> Result<Accepted, Error> {
        let (library, credential) = (self.library, self.credential()?);
        let mut context = Context(library, null_mut());
        let mut client = Owned(null_mut(), library.gss_release_name);
        let (mut token, mut seconds) = (library.token(), 0);
        // SAFETY: each pointer is to a live value of its type, or null for what is not wanted.
        library.check(|minor| unsafe {
            (library.gss_accept_sec_context)(
                minor,
                &mut context.1,
                credential.0,
                &Buffer::of(ticket),
                null_mut(),
                &mut client.0,
                null_mut(),
                &mut token.1,
                null_mut(),
                &mut seconds,
                null_mut(),
            )
        })?;
        let (mut principal, mut local) = (library.token(), library.token());
        // SAFETY: likewise.
        library.check(|minor| unsafe {
            (library.gss_display_name)(minor, client.0, &mut principal.1, null_mut())
        })?;
        // SAFETY: likewise.
        let mapped = unsafe { (library.gss_localname)(&mut 0, client.0, null(), &mut local.1) };
        Ok(Accepted {
            context,
            token,
            principal: principal.text(),
            local_name: (mapped == 0).then(|| local.text()),
            lifetime: Duration::from_secs(seconds.into()),
        })
    }
}

/// The keys that one client shares with the server.
pub struct Context(&'static Library, Handle);

// SAFETY: any thread may use a context, one at a time, which `&mut self` sees to.
unsafe impl Send for Context {}

impl Context {
    /// Two with the same keys, for two threads. Each numbers its tokens by itself, which is harmless
    /// to RPC: its clients ignore those numbers (RFC 2203, section 5.2.2), and no nonce comes from them.
    pub fn into_pair(mut self) -> Result<[Self; 2], Error> {
        let (library, mut exported) = (self.0, self.0.token());
        // SAFETY: the context is established. If this ends it, it also clears the handle.
        library.check(|minor| unsafe {
            (library.gss_export_sec_context)(minor, &mut self.1, &mut exported.1)
        })?;
        let import = || {
            let mut context = Self(library, null_mut());
            // SAFETY: each pointer is to a live value of its type.
            library.check(|minor| unsafe {
                (library.gss_import_sec_context)(minor, &exported.1, &mut context.1)
            })?;
            Ok(context)
        };
        Ok([import()?, import()?])
    }

    pub fn sign(&mut self, data: &[u8]) -> Option<Token> {
        let checksum = Part { kind: CHECKSUM | ALLOCATE, buffer: Buffer { len: 0, bytes: null() } };
        let mut parts = [Part { kind: DATA, buffer: Buffer::of(data) }, checksum];
        // SAFETY: the context is established, and each pointer is to a live value of its type. The
        // data is only read.
        let status = unsafe { (self.0.gss_get_mic_iov)(&mut 0, self.1, 0, parts.as_mut_ptr(), 2) };
        let [_, Part { buffer, .. }] = parts;
        let checksum = Token(self.0, buffer);
        (status & ERRORS == 0).then_some(checksum)
    }

    pub fn verify(&mut self, data: &[u8], checksum: &[u8]) -> bool {
        // Not in parts: given a checksum that ends after its header, that function aborts.
        let (data, checksum) = (Buffer::of(data), Buffer::of(checksum));
        // SAFETY: as in `sign`.
        unsafe {
            (self.0.gss_verify_mic)(&mut 0, self.1, &data, &checksum, null_mut()) & ERRORS == 0
        }
    }

    pub fn encrypt(&mut self, data: &[u8]) -> Option<Token> {
        let (mut token, mut is_secret) = (self.0.token(), 0);
        // SAFETY: as in `sign`.
        let status = unsafe {
            (self.0.gss_wrap)(&mut 0, self.1, 1, 0, &Buffer::of(data), &mut is_secret, &mut token.1)
        };
        (status & ERRORS == 0 && is_secret != 0).then_some(token)
    }

    /// Refuses a token that is only signed. The library may rotate `token` in place.
    pub fn decrypt(&mut self, token: &mut [u8]) -> Option<Token> {
        let (mut data, mut was_secret) = (self.0.token(), 0);
        let token = Buffer { len: token.len(), bytes: token.as_mut_ptr() };
        // SAFETY: as in `sign`.
        let status = unsafe {
            (self.0.gss_unwrap)(&mut 0, self.1, &token, &mut data.1, &mut was_secret, null_mut())
        };
        (status & ERRORS == 0 && was_secret != 0).then_some(data)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.1.is_null() {
            // SAFETY: the handle is the library's, and is not used again.
            unsafe { (self.0.gss_delete_sec_context)(&mut 0, &mut self.1, null_mut()) };
        }
    }
}
