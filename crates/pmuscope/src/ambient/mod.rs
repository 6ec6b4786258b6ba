//! The ambient probe: scopes that are opened by name, from any code on any thread.
//!
//! Each `scope!` has a `site`, a static that remembers its node. A `future` has no static, and looks its name up in
//! `names`. Either then opens a `scope` on the probe that its `thread` has been given by the `installed` session.

mod future;
mod installed;
mod macros;
mod names;
mod no_await;
mod scope;
mod site;
mod thread;

use pmuscope_events::Problem;

pub use self::future::{Measurable, MeasuredFuture};
pub use self::scope::AmbientScope;
#[doc(hidden)]
pub use self::{macros::call_once, macros::never_called, no_await::TooBigForFuture, site::Site};
use crate::error::Error;
use crate::session::Session;

impl Session {
    /// Makes this the session of [`scope!`](crate::scope!), `#[node]` and [`Measurable::measured`], on every thread.
    ///
    /// The session then lasts until [`Session::close`] or the process's exit. A process can install one session. A second
    /// is closed and gives an error, and the first counts on.
    pub fn install(self) -> Result<&'static Self, Error> {
        let Some(session) = installed::set(self) else {
            let problem = Problem::new("a session has been installed already, and a process can install only one");
            return Err(Error::invalid(problem.fix("install it once, in `main`, and share what `install` returns")));
        };
        if installed::IS_COMPILED_IN {
            site::wake_all();
        } else {
            let problem = Problem::new("`scope!`, `#[node]` and `measured` have been compiled out, and count nothing");
            installed::add_note(session, problem.fix("build without pmuscope's feature `off`"));
        }
        Ok(session)
    }
}
