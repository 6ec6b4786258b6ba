//! What every call has in common: arguments from C, and failures as an errno and a message.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pmuscope::ErrorKind;
use pmuscope_events::Problem;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    errno: c_int,
    message: Cow<'static, CStr>,
}

thread_local! {
    static LAST_ERROR: RefCell<Cow<'static, CStr>> = const { RefCell::new(Cow::Borrowed(c"")) };
}

impl Failure {
    pub(crate) fn new(errno: c_int, message: impl Display) -> Self {
        Self { errno, message: c_string(message).into() }
    }

    /// A failure that a worker can make without allocating.
    pub(crate) const fn fixed(errno: c_int, message: &'static CStr) -> Self {
        Self { errno, message: Cow::Borrowed(message) }
    }

    /// Makes this the thread's last error, and returns the negative errno.
    #[cold]
    pub(crate) fn report(self) -> c_int {
        // A thread that is ending may have lost its thread-local variables.
        let _ = LAST_ERROR.try_with(|last| last.replace(self.message));
        -self.errno
    }
}

impl From<pmuscope::Error> for Failure {
    fn from(error: pmuscope::Error) -> Self {
        let errno = match error.kind() {
            ErrorKind::Invalid => libc::EINVAL,
            ErrorKind::Limit => libc::ENOSPC,
            _ => libc::ENODEV,
        };
        Self::new(errno, error)
    }
}

/// A problem that is no [`pmuscope::Error`] lies in the caller's arguments.
impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(libc::EINVAL, problem)
    }
}

/// Registers the destructor of the calling thread's last error, which is otherwise done at its first failure.
pub(crate) fn register_destructor() {
    let _ = LAST_ERROR.try_with(|_| ());
}

/// Reports a failure from a worker's path, which then needs no stack frame for it.
#[cold]
#[inline(never)]
pub(crate) extern "C" fn refuse(errno: c_int, message: &'static &'static CStr) -> c_int {
    Failure::fixed(errno, message).report()
}

/// Runs a call that may fail or panic. A failure becomes the thread's last error, and a negative errno.
pub(crate) fn attempt<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, c_int> {
    let panicked = |_| Err(Failure::fixed(libc::ENOTRECOVERABLE, c"pmuscope has a bug, and the call was abandoned"));
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(panicked).map_err(Failure::report)
}

/// As [`attempt`], for a call that returns either a number or the errno.
pub(crate) fn guarded(call: impl FnOnce() -> Result<c_int, Failure>) -> c_int {
    attempt(call).unwrap_or_else(|errno| errno)
}

/// A `const char *` as an argument: null, or a string that lasts for the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text<'call>(*const c_char, PhantomData<&'call CStr>);

impl<'call> Text<'call> {
    pub(crate) fn get(self) -> Option<&'call CStr> {
        // SAFETY: a `Text` that is not null points to a string that lasts for the call.
        if self.0.is_null() { None } else { Some(unsafe { CStr::from_ptr(self.0) }) }
    }

    /// The string. A failure calls it `what`.
    pub(crate) fn to_str(self, what: &str) -> Result<&'call str, Failure> {
        let text = self.get().ok_or_else(|| null(what))?;
        text.to_str().map_err(|_| Failure::new(libc::EINVAL, format!("{what} is not UTF-8")))
    }

    /// The string, for an argument whose null means an empty one.
    pub(crate) fn or_empty(self, what: &str) -> Result<&'call str, Failure> {
        if self.0.is_null() { Ok("") } else { self.to_str(what) }
    }
}

// SAFETY: the string is only ever read.
unsafe impl Sync for Text<'_> {}

impl<'call> From<&'call CStr> for Text<'call> {
    fn from(text: &'call CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }
}

/// An argument that is null, or the place for a new object's pointer or handle.
pub(crate) type Out<'call, T> = Option<&'call mut MaybeUninit<T>>;

/// The place for a new object, which holds null until the object is there.
pub(crate) fn place_for<T: Default>(out: Out<'_, T>) -> Result<&mut T, Failure> {
    Ok(out.ok_or_else(|| null("the place for the result"))?.write(T::default()))
}

/// Gives the caller a copy of a text, which it frees with `free`.
pub(crate) fn give_text(out: &mut *mut c_char, text: impl Display) -> Result<c_int, Failure> {
    // SAFETY: a `CString` ends in a NUL.
    *out = unsafe { libc::strdup(c_string(text).as_ptr()) };
    if out.is_null() { Err(Failure::fixed(libc::ENOMEM, c"there is no memory for the text")) } else { Ok(0) }
}

pub(crate) fn null(what: &str) -> Failure {
    Failure::new(libc::EINVAL, format!("{what} is NULL"))
}

/// Our texts have their control characters escaped, NUL among them.
pub(crate) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string()).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[test]
fn a_panic_becomes_an_errno_and_a_message() {
    assert_eq!(guarded(|| panic!("a bug")), -libc::ENOTRECOVERABLE);
    assert!(LAST_ERROR.with_borrow(|last| last.to_string_lossy().contains("has a bug")));
}
