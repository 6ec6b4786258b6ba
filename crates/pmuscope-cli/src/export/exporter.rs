//! What all of the exporter's connections share.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use pmuscope_events::Problem;

use super::access::{Policy, Viewer};
use super::loads::Loads;
use super::log::Log;
use super::pages::Pages;
use super::system::System;
use super::text::Page;
use super::{receive_path, sessions};
use crate::xdp::PathTotals;

pub(super) struct Exporter {
    pub(super) policy: Policy,
    pub(super) write_timeout: Duration,
    pub(super) per_thread: bool,
    pub(super) systems: RefCell<Vec<System>>,
    pub(super) receive_path: Option<RefCell<PathTotals>>,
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
        match (&self.receive_path, viewer) {
            (Some(path), Viewer::Trusted) => {
                receive_path::add_to(&mut page, &mut path.borrow_mut(), self.per_thread, &mut log)
            }
            (Some(_), Viewer::User(user)) => log.warn(&user.refusal("the receive path")),
            (None, _) => {}
        }
        Ok(page)
    }

    /// Keeps reading the receive path's samples, whose rings would fill between two scrapes.
    pub(super) async fn read_samples(self: Rc<Self>) {
        while let Some(path) = &self.receive_path {
            let pause = path.borrow_mut().poll();
            tokio::time::sleep(pause).await;
        }
    }
}
