//! What all of the exporter's connections share.

use std::cell::RefCell;
use std::time::Duration;

use pmuscope_events::Problem;

use super::access::{Policy, Viewer};
use super::loads::Loads;
use super::log::Log;
use super::pages::Pages;
use super::sessions;
use super::system::System;
use super::text::Page;

pub(super) struct Exporter {
    pub(super) policy: Policy,
    pub(super) write_timeout: Duration,
    pub(super) per_thread: bool,
    pub(super) systems: RefCell<Vec<System>>,
    pub(super) loads: RefCell<Loads>,
    pub(super) pages: Pages,
    pub(super) log: RefCell<Log>,
}

impl Exporter {
    pub(super) fn read(&self, viewer: &Viewer) -> Result<Page, Problem> {
        let mut log = self.log.borrow_mut();
        let mut page = sessions::read(viewer, self.per_thread, &self.loads, &mut log)?;
        for system in self.systems.borrow_mut().iter_mut() {
            match viewer {
                Viewer::Trusted => system.add_to(&mut page),
                Viewer::User(user) => log.warn(&user.refusal("system bundles")),
            }
        }
        Ok(page)
    }
}
